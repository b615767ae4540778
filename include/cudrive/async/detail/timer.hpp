#pragma once

#include <cudrive/async/detail/work_queue.hpp>
#include <cudrive/core/intrusive_heap.hpp>

#include <chrono>

namespace cudrive::inline v2::detail {

/// Work that is due at some time.
struct timer : heap_hook<timer> {
    timer(std::chrono::steady_clock::time_point when, work& what) noexcept
        : due{when}, item{&what} {}

    [[nodiscard]] bool precedes(const timer& other) const noexcept { return due < other.due; }

    std::chrono::steady_clock::time_point due;
    work* item;
};

}  // namespace cudrive::inline v2::detail
