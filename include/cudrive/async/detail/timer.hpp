#pragma once

#include <cudrive/core/intrusive_heap.hpp>

#include <chrono>

namespace cudrive::inline v2::detail {

/// Something that is due at some time.
class timer : public heap_hook<timer> {
public:
    explicit timer(std::chrono::steady_clock::time_point when) noexcept : due{when} {}

    /// On the loop's thread, once it has left the heap.
    virtual void expire() noexcept = 0;

    [[nodiscard]] bool precedes(const timer& other) const noexcept { return due < other.due; }

    std::chrono::steady_clock::time_point due;

protected:
    ~timer() = default;
};

}  // namespace cudrive::inline v2::detail
