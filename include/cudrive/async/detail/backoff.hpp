#pragma once

#include <cudrive/async/wait_policy.hpp>
#include <cudrive/core/separate.hpp>

#include <algorithm>
#include <chrono>
#include <utility>

namespace cudrive::inline v2::detail {

/// Decides how long a loop may sleep while GPU work is pending, from how long nothing has happened.
/// Work tends to repeat, so it expects each wait to last as long as the one before.
class backoff {
public:
    using clock = std::chrono::steady_clock;

    void wait_began() noexcept { restart_ = true; }

    /// A wait that ended during the first spin teaches nothing, since any other would have too.
    void wait_ended(clock::time_point now, const wait_policy& policy) noexcept;

    /// Zero to spin.
    clock::duration pause(clock::time_point now, const wait_policy& policy) noexcept;

private:
    static constexpr int long_spins = 5;
    static constexpr clock::duration shortest_sleep = std::chrono::microseconds{100};
    static constexpr clock::duration longest_early_sleep = std::chrono::microseconds{700};
    static constexpr clock::duration close_watch = std::chrono::milliseconds{25};

    // It is the thread's, so that a series of `sync_wait`s learns too.
    static clock::duration& expected() noexcept {
        static constinit thread_local clock::duration length{};
        return length;
    }

    clock::time_point quiet_since_;
    bool restart_ = true;
};

}  // namespace cudrive::inline v2::detail

#if CUDRIVE_DEFINITIONS

namespace cudrive::inline v2::detail {

CUDRIVE_OUT_OF_LINE void backoff::wait_ended(clock::time_point now,
                                             const wait_policy& policy) noexcept {
    if (std::exchange(restart_, true) || now - quiet_since_ < policy.spin) return;
    expected() = now - quiet_since_;
}

CUDRIVE_OUT_OF_LINE backoff::clock::duration backoff::pause(clock::time_point now,
                                                            const wait_policy& policy) noexcept {
    if (std::exchange(restart_, false)) quiet_since_ = now;
    const clock::duration quiet = now - quiet_since_;
    if (quiet < policy.spin) return {};
    // The shortest sleep would be over a tenth of a wait this short.
    if (std::max(quiet, expected()) / long_spins < policy.spin) return {};

    // Short waits are watched closely. The sleeps then grow fast, so that a long wait costs
    // next to no CPU, yet is never late by more than a few percent of its length.
    const clock::rep growth = std::min(quiet / close_watch, clock::rep{1000});
    const clock::duration usual = shortest_sleep * (1 + (growth * growth));

    // Until the end is near, it looks less often. A wrong guess costs an eighth at most.
    const clock::duration until_near = (expected() * 15 / 16) - quiet;
    const clock::duration early = std::min({quiet / 8, until_near, longest_early_sleep});
    return std::min<clock::duration>(std::max(usual, early), policy.longest_sleep);
}

}  // namespace cudrive::inline v2::detail

#endif
