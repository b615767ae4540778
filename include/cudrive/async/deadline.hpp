#pragma once

#include <chrono>

namespace cudrive::inline v2 {

/// When to give up: made from a duration, counted from now, or from a time on any clock.
class deadline {
public:
    using clock = std::chrono::steady_clock;  ///< the clock that it is kept on

    /// Never.
    constexpr deadline() = default;

    // NOLINTBEGIN(*-explicit-*)

    /// After `delay`. A century or more is never.
    template <class Rep, class Period>
    deadline(std::chrono::duration<Rep, Period> delay) {
        // In floating point, since a duration's max() overflows any other conversion.
        const std::chrono::duration<double> seconds = delay;
        if (seconds <= std::chrono::seconds{0}) {
            time_ = clock::now();
        } else if (seconds < std::chrono::years{100}) {
            time_ = clock::now() + std::chrono::ceil<clock::duration>(delay);
        }
    }

    /// At exactly `time`.
    constexpr deadline(clock::time_point time) noexcept : time_{time} {}

    /// At `time`. If its clock is set afterwards, the deadline does not follow.
    template <class Clock, class Duration>
    deadline(std::chrono::time_point<Clock, Duration> time)
        : deadline{std::chrono::duration<long double>{time.time_since_epoch()} -
                   Clock::now().time_since_epoch()} {}

    // NOLINTEND(*-explicit-*)

    /// The time, which is `time_point::max()` for never.
    [[nodiscard]] constexpr clock::time_point time() const noexcept { return time_; }

private:
    clock::time_point time_ = clock::time_point::max();
};

}  // namespace cudrive::inline v2
