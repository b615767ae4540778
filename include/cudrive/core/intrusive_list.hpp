#pragma once

#include <cudrive/core/immovable.hpp>

namespace cudrive::inline v2::detail {

template <class T>
class intrusive_list;

/// The base that lets a `T` be in one `intrusive_list<T>` at a time.
template <class T>
class list_hook : immovable {
public:
    [[nodiscard]] bool linked() const noexcept { return next_ != this; }

    /// Leaves its list, if it is in one.
    void unlink() noexcept {
        previous_->next_ = next_;
        next_->previous_ = previous_;
        previous_ = next_ = this;
    }

private:
    friend intrusive_list<T>;

    list_hook* previous_ = this;
    list_hook* next_ = this;
};

/// A list that neither owns nor allocates. Every operation takes constant time.
template <class T>
class intrusive_list {
public:
    [[nodiscard]] bool empty() const noexcept { return !head_.linked(); }

    /// The first item, or null.
    [[nodiscard]] T* front() const noexcept { return item(head_.next_); }

    /// The item behind `current`, or null.
    [[nodiscard]] T* after(const list_hook<T>& current) const noexcept {
        return item(current.next_);
    }

    void push_back(list_hook<T>& added) noexcept {
        added.previous_ = head_.previous_;
        added.next_ = &head_;
        head_.previous_->next_ = &added;
        head_.previous_ = &added;
    }

    /// Removes and returns the first item, or null.
    T* pop_front() noexcept {
        T* first = front();
        if (first != nullptr) head_.next_->unlink();
        return first;
    }

    /// Moves all of `other` to the end of this list.
    void splice_back(intrusive_list& other) noexcept {
        if (other.empty()) return;
        other.head_.next_->previous_ = head_.previous_;
        other.head_.previous_->next_ = &head_;
        head_.previous_->next_ = other.head_.next_;
        head_.previous_ = other.head_.previous_;
        other.head_.previous_ = other.head_.next_ = &other.head_;
    }

    /// Visits each item. `visit` may unlink the one it is given, and no other.
    template <class Visit>
    void for_each(Visit visit) const {
        for (T* current = front(); current != nullptr;) {
            T* next = after(*current);
            visit(*current);
            current = next;
        }
    }

private:
    T* item(list_hook<T>* hook) const noexcept {
        return hook == &head_ ? nullptr : static_cast<T*>(hook);
    }

    list_hook<T> head_;
};

}  // namespace cudrive::inline v2::detail
