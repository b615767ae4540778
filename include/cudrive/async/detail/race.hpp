#pragma once

#include <cudrive/async/detail/child_stop.hpp>
#include <cudrive/async/detail/join_point.hpp>
#include <cudrive/async/detail/promise.hpp>
#include <cudrive/async/detail/scheduler.hpp>
#include <cudrive/async/detail/work_queue.hpp>
#include <cudrive/core/error_handler.hpp>

#include <optional>
#include <stop_token>

namespace cudrive::inline v2::detail {

/// The environment for tasks that are stopped in one go, and only on their loop's thread. If
/// another thread stopped them one by one, a task could take something after its rival had ended
/// the race.
class joint_stop final : active_wait, work {
public:
    /// On the thread of `parent`'s loop.
    explicit joint_stop(const environment& parent)
        : env_{parent.loop, source_.get_token()}, outer_{parent.stop} {
        env_.core().active_waits.push_back(*this);
        link_.emplace(outer_, forward{this});
    }

    // The tasks are destroyed next, which waits for any `offload` that has yet to hear of a stop.
    ~joint_stop() {
        leave();
        if (outer_.stop_requested()) source_.request_stop();
    }

    [[nodiscard]] const environment& env() const noexcept { return env_; }

    /// Stops the tasks, and unwinds those that can do so at once.
    void run() noexcept override { env_.core().stop_at_once(source_); }

private:
    struct forward {
        void operator()() const noexcept {
            scheduler& loop = to->env_.core();
            if (!loop.is_current()) {
                loop.queue.post(*to);
            } else if (!loop.collect_stopped(*to, to->outer_)) {
                to->source_.request_stop();
            }
        }
        joint_stop* to;
    };

    void leave() noexcept override {
        list_hook<active_wait>::unlink();
        link_.reset();
        withdraw();
    }

    std::stop_source source_;
    environment env_;
    std::stop_token outer_;
    std::optional<std::stop_callback<forward>> link_;
};

/// A join point that stops the other tasks as soon as one ends, as its loop's thread sees that.
/// They unwind before the loop does anything else: a loser whose own wake-up is queued already sees
/// the stop first, and a race around this one cannot be won while this one holds its winner's
/// result.
class race final : public join_point {
public:
    /// On the thread of `parent`'s loop.
    explicit race(const environment& parent) : stop_{parent} {}

    void enter(promise_base& runner) noexcept {
        if (winner_ == nullptr) start(runner, stop_.env());
    }

    [[nodiscard]] bool won_by(const promise_base& runner) const noexcept {
        return winner_ == &runner;
    }

private:
    void finished(promise_base& runner) noexcept override {
        scheduler& loop = stop_.env().core();
        if (!loop.is_current()) return loop.queue.post(runner);
        if (winner_ == nullptr) {
            winner_ = &runner;
            stop_.run();
        } else if (runner.failure && !is_cancellation(runner.failure)) {
            report(runner.failure);
        }
        arrive();
    }

    joint_stop stop_;
    promise_base* winner_ = nullptr;
};

}  // namespace cudrive::inline v2::detail
