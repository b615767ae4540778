#pragma once

#include <cudrive/async/detail/scheduler.hpp>
#include <cudrive/async/detail/work_queue.hpp>
#include <cudrive/async/wait_policy.hpp>
#include <cudrive/core/access.hpp>
#include <cudrive/core/error_handler.hpp>

#include <algorithm>
#include <chrono>
#include <concepts>
#include <source_location>
#include <type_traits>
#include <utility>

namespace cudrive::inline v2 {

/// Runs tasks, and watches the GPU for them, on whichever one thread calls `run` or `poll`. If it
/// is destroyed first, its suspended tasks stay so, and can still be destroyed.
class run_loop {
public:
    /// A loop with nothing to do. It starts no thread.
    explicit run_loop(wait_policy policy = {}) noexcept : state_{policy} {}

    /// Runs until `stop()`. With nothing pending it sleeps, and does not wake.
    void run(std::source_location where = std::source_location::current()) {
        const detail::scheduler::turn turn{state_, where};
        turn.run_until(stopper_.reached);
        stopper_.reached = false;
    }

    /// Makes `run`, now or next, return after what has been posted so far. Any thread may call it.
    void stop() noexcept { state_.queue.post(stopper_); }

    /// Does what is ready, without blocking, and says how soon to call again. That is at most the
    /// policy's longest sleep, since a post from another thread cannot wake your own loop.
    std::chrono::nanoseconds poll(std::source_location where = std::source_location::current()) {
        using clock = std::chrono::steady_clock;
        const detail::scheduler::turn turn{state_, where};
        state_.step(clock::now());
        if (state_.queue.size() > 0) return {};
        const clock::time_point now = clock::now();
        const clock::duration gap = std::min(state_.next_look(now) - now, state_.longest_sleep());
        return std::max(gap, clock::duration::zero());
    }

    /// Has the loop call `function`; what that throws goes to the error handler. Any thread may
    /// post, and one thread's posts run in order.
    template <class Function>
        requires std::invocable<std::decay_t<Function>&>
    void post(Function&& function) {
        state_.queue.post(*new posted<std::decay_t<Function>>{std::forward<Function>(function)});
    }

    /// Changes how it waits, from its next look on. Any thread may call it.
    void set_policy(wait_policy policy) noexcept { state_.set_policy(policy); }

    /// Whether the calling thread is inside this loop's `run` or `poll`.
    [[nodiscard]] bool running_in_this_thread() const noexcept { return state_.is_current(); }

private:
    friend detail::access;

    template <class Function>
    struct posted final : detail::work {
        explicit posted(Function from) : function(std::move(from)) {}

        void run() noexcept override {
            detail::reporting_errors(function);
            delete this;
        }
        void discard() noexcept override { delete this; }

        Function function;
    };

    struct stopper final : detail::work {
        void run() noexcept override { reached = true; }
        bool reached = false;
    };

    stopper stopper_;
    detail::scheduler state_;
};

}  // namespace cudrive::inline v2
