#pragma once

#include <cudrive/core/immovable.hpp>

#include <atomic>

namespace cudrive::inline v2::detail {

/// Something to do at a turning point of the process. A hook that has been added is never
/// destroyed.
class hook : immovable {
public:
    virtual void fire() noexcept = 0;

protected:
    ~hook() = default;

private:
    friend class hook_stack;

    hook* next_ = nullptr;
    std::atomic<bool> fired_{false};
};

/// Hooks that fire once each, newest first. It needs no lock, constructor or destructor.
class hook_stack {
public:
    void add(hook& added) noexcept {
        added.next_ = top_.load();
        while (!top_.compare_exchange_weak(added.next_, &added)) {
        }
    }

    void fire() noexcept {
        for (hook* each = top_.load(); each != nullptr; each = each->next_) {
            if (!each->fired_.exchange(true)) each->fire();
        }
    }

private:
    std::atomic<hook*> top_{nullptr};
};

}  // namespace cudrive::inline v2::detail
