#pragma once

#include <cudrive/core/version.hpp>

#include <chrono>

namespace cudrive::inline v2 {

/// How a loop passes the time while GPU work is pending. With none pending it always sleeps.
struct wait_policy {
    /// How long it spins after a GPU wait begins or ends. While the thread's waits are no longer
    /// than five times this, it spins for that long.
    std::chrono::nanoseconds spin = std::chrono::microseconds{400};

    /// After that it sleeps between looks: for 100 to 700 µs in the first 25 ms, then ever longer,
    /// up to this long, or 25 ms if that is less.
    std::chrono::nanoseconds longest_sleep = std::chrono::milliseconds{3};

    /// The lowest latency, for a whole core.
    [[nodiscard]] static constexpr wait_policy always_spin() noexcept {
        return {.spin = std::chrono::nanoseconds::max()};
    }

    /// The least CPU, for some 150 µs on every wait.
    [[nodiscard]] static constexpr wait_policy always_sleep() noexcept {
        return {.spin = std::chrono::nanoseconds::zero()};
    }
};

}  // namespace cudrive::inline v2
