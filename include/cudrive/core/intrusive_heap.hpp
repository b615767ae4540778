#pragma once

#include <cudrive/core/immovable.hpp>

#include <utility>

namespace cudrive::inline v2::detail {

template <class T>
class intrusive_heap;

/// The base that lets a `T` be in one `intrusive_heap<T>` at a time. `T` has `precedes(const T&)`.
template <class T>
class heap_hook : immovable {
public:
    [[nodiscard]] bool in_heap() const noexcept { return place_ != nullptr; }

    /// Leaves its heap, if it is in one. Its children take its place.
    void leave_heap() noexcept {
        if (!in_heap()) return;
        heap_hook*& place = *std::exchange(place_, nullptr);
        place = nullptr;
        if (next_ != nullptr) std::exchange(next_, nullptr)->insert_at(place);
        if (child_ != nullptr) merge_siblings(std::exchange(child_, nullptr))->insert_before(place);
    }

private:
    friend intrusive_heap<T>;

    void insert_at(heap_hook*& place) noexcept {
        place_ = &place;
        place = this;
    }

    void insert_before(heap_hook*& place) noexcept {
        next_ = nullptr;
        if (place != nullptr) place->insert_at(next_);
        insert_at(place);
    }

    // Of two equals, `a` stays on top. The result's own links are left to the caller.
    static heap_hook* merge(heap_hook* a, heap_hook* b) noexcept {
        if (a == nullptr || b == nullptr) return a != nullptr ? a : b;
        if (static_cast<const T*>(b)->precedes(*static_cast<const T*>(a))) std::swap(a, b);
        b->insert_before(a->child_);
        return a;
    }

    // In pairs first, which is what keeps the heap shallow.
    [[gnu::noinline]] static heap_hook* merge_siblings(heap_hook* first) noexcept {
        heap_hook* pairs = nullptr;
        while (first != nullptr) {
            heap_hook* second = first->next_;
            heap_hook* rest = second != nullptr ? second->next_ : nullptr;
            heap_hook* pair = merge(std::exchange(first, rest), second);
            pair->next_ = std::exchange(pairs, pair);
        }
        heap_hook* whole = nullptr;
        while (pairs != nullptr) whole = merge(whole, std::exchange(pairs, pairs->next_));
        return whole;
    }

    heap_hook** place_ = nullptr;  // what points to it
    heap_hook* child_ = nullptr;
    heap_hook* next_ = nullptr;
};

/// A pairing heap, which neither owns nor allocates. Adding takes constant time, and removing any
/// item logarithmic time on average.
template <class T>
class intrusive_heap : immovable {
public:
    /// The item that precedes the others, or null.
    [[nodiscard]] T* top() const noexcept { return static_cast<T*>(top_); }

    void push(heap_hook<T>& added) noexcept {
        heap_hook<T>::merge(std::exchange(top_, nullptr), &added)->insert_before(top_);
    }

private:
    heap_hook<T>* top_ = nullptr;
};

}  // namespace cudrive::inline v2::detail
