/// Counted objects, and the two kinds of reference to them.
#pragma once

#include <cudrive/core/scope_guard.hpp>
#include <cudrive/lifetime/record.hpp>

#include <compare>
#include <concepts>
#include <cstdint>
#include <utility>

namespace cudrive::inline v2::detail {

/// The base of what `make_ref` makes.
class counted {
public:
    counted(const counted&) = delete;
    counted& operator=(const counted&) = delete;

    /// Whether the caller's is the only reference.
    [[nodiscard]] bool unique() const noexcept {
        return record::references(record_->state.load(std::memory_order_acquire)) == 1;
    }

protected:
    counted() = default;
    virtual ~counted() = default;

    /// Follows the last reference, on whichever thread drops that. It must lead to `destroy`.
    virtual void dispose() noexcept { destroy(); }

    void destroy() noexcept {
        record& place = *record_;
        this->~counted();
        place.give_back(place);
    }

private:
    template <class>
    friend class ref;
    template <class>
    friend class weak_ref;
    friend class disposal_list;

    // Whoever disposes of it sees all that the other owners did, their views included.
    void drop_share() noexcept {
        std::uint64_t before = record_->state.load(std::memory_order_acquire);
        if (record::references(before) == 1 && !record_->viewed.load(std::memory_order_relaxed)) {
            record_->state.store(before - 1, std::memory_order_relaxed);
        } else {
            before = record_->state.fetch_sub(1, std::memory_order_acq_rel);
        }
        if (record::references(before) == 1) dispose();
    }

    record* record_ = nullptr;
};

/// Objects whose `dispose` has been put off. It allocates nothing.
class disposal_list {
public:
    [[nodiscard]] bool empty() const noexcept { return newest_ == nullptr; }

    void push(counted& dropped) noexcept {
        dropped.record_->next = std::exchange(newest_, dropped.record_);
    }

    void dispose_all() noexcept {
        while (newest_ != nullptr) std::exchange(newest_, newest_->next)->object->dispose();
    }

private:
    record* newest_ = nullptr;
};

/// Owns a share of a `counted`, or nothing.
template <class T>
class ref {
public:
    ref() = default;

    /// Shares an object of which the caller has a share.
    explicit ref(T* shared) noexcept : object_{shared} {
        if (shared != nullptr) base().record_->state.fetch_add(1, std::memory_order_relaxed);
    }

    /// Takes over a share that has been counted.
    [[nodiscard]] static ref adopt(T* share) noexcept {
        ref made;
        made.object_ = share;
        return made;
    }

    template <class... Args>
    [[nodiscard]] static ref make(Args&&... args) {
        static_assert(alignof(T) <= alignof(record));
        record& place = record_store<(sizeof(T) + 127) / 128 * 128>::take();
        ref made;
        const scope_exit undo{[&] {
            if (!made) place.give_back(place);
        }};
        made.object_ = ::new (static_cast<void*>(&place + 1)) T(std::forward<Args>(args)...);
        made.base().record_ = &place;
        place.object = made.object_;
        place.state.store(place.state.load(std::memory_order_relaxed) + 1,
                          std::memory_order_release);
        return made;
    }

    ref(const ref& other) noexcept : ref{other.object_} {}
    ref(ref&& other) noexcept : object_{other.release()} {}

    template <std::derived_from<T> Derived>
    ref(ref<Derived> other) noexcept : object_{other.release()} {}  // NOLINT(*-explicit-*)

    ref& operator=(ref other) noexcept {
        std::swap(object_, other.object_);
        return *this;
    }

    ~ref() {
        if (object_ != nullptr) base().drop_share();
    }

    [[nodiscard]] T* get() const noexcept { return object_; }
    T* operator->() const noexcept { return object_; }
    T& operator*() const noexcept { return *object_; }
    explicit operator bool() const noexcept { return object_ != nullptr; }

    /// Gives up its share without counting it off.
    T* release() noexcept { return std::exchange(object_, nullptr); }

private:
    [[nodiscard]] counted& base() const noexcept { return *object_; }

    T* object_ = nullptr;
};

template <class T, class... Args>
[[nodiscard]] ref<T> make_ref(Args&&... args) {
    return ref<T>::make(std::forward<Args>(args)...);
}

/// A `ref` that moving copies, so that no stream, event or kernel is ever empty.
template <class T>
struct shared_ref : ref<T> {
    shared_ref(ref<T> shared) noexcept : ref<T>{std::move(shared)} {}  // NOLINT(*-explicit-*)
    shared_ref(const shared_ref&) = default;
    shared_ref& operator=(const shared_ref&) = default;
    ~shared_ref() = default;
};

/// Names a `counted`, or nothing, and owns none of it. It is trivially copyable.
template <class T>
class weak_ref {
public:
    weak_ref() = default;

    /// For an object of which the caller has a share.
    explicit weak_ref(const T* named) noexcept {
        if (named == nullptr) return;
        record_ = static_cast<const counted*>(named)->record_;
        generation_ = record::generation(record_->state.load(std::memory_order_relaxed));
        if (!record_->viewed.load(std::memory_order_relaxed))
            record_->viewed.store(true, std::memory_order_relaxed);
    }

    /// Whether it was made from an object, which may be gone by now.
    explicit operator bool() const noexcept { return record_ != nullptr; }

    /// A share of the object; empty once its last reference has been dropped.
    [[nodiscard]] ref<T> lock() const noexcept {
        if (record_ == nullptr) return {};
        std::uint64_t now = record_->state.load(std::memory_order_relaxed);
        do {
            if (now == generation_ || record::generation(now) != generation_) return {};
        } while (!record_->state.compare_exchange_weak(now, now + 1, std::memory_order_acquire,
                                                       std::memory_order_relaxed));
        return ref<T>::adopt(static_cast<T*>(record_->object));
    }

    friend bool operator==(const weak_ref&, const weak_ref&) = default;
    friend auto operator<=>(const weak_ref&, const weak_ref&) = default;

private:
    record* record_ = nullptr;
    std::uint64_t generation_ = 0;
};

}  // namespace cudrive::inline v2::detail
