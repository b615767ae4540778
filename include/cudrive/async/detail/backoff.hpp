#pragma once

#include <cudrive/async/wait_policy.hpp>

#include <algorithm>
#include <chrono>
#include <utility>

namespace cudrive::inline v2::detail {

/// Decides how long a loop may sleep while GPU work is pending, from how long nothing has happened.
class backoff {
public:
    using clock = std::chrono::steady_clock;

    void wait_began() noexcept { restart_ = true; }

    void wait_ended(clock::time_point now) noexcept {
        previous_quiet_ = std::exchange(restart_, true) ? clock::duration{} : now - quiet_since_;
    }

    /// Zero to spin.
    clock::duration pause(clock::time_point now, const wait_policy& policy) noexcept {
        if (std::exchange(restart_, false)) quiet_since_ = now;
        const clock::duration quiet = now - quiet_since_;
        if (quiet < policy.spin) return {};

        // Short waits are watched closely. The sleeps then grow fast, so that a long wait costs
        // next to no CPU, yet is never late by more than a few percent of its length.
        const clock::rep growth = std::min(quiet / close_watch, clock::rep{1000});
        clock::duration sleep = shortest_sleep * (1 + (growth * growth));
        // Work tends to repeat, so look less often until this wait is nearly as long as the last.
        // A wrong guess makes it about as late as a blocking event would be.
        if (quiet + early_sleep < previous_quiet_ * 7 / 8) sleep = std::max(sleep, early_sleep);
        return std::min<clock::duration>(sleep, policy.longest_sleep);
    }

private:
    static constexpr clock::duration shortest_sleep = std::chrono::microseconds{100};
    static constexpr clock::duration early_sleep = std::chrono::microseconds{700};
    static constexpr clock::duration close_watch = std::chrono::milliseconds{25};

    clock::time_point quiet_since_;
    clock::duration previous_quiet_{};
    bool restart_ = true;
};

}  // namespace cudrive::inline v2::detail
