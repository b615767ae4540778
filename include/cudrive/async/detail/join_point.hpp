#pragma once

#include <cudrive/async/detail/promise.hpp>
#include <cudrive/async/detail/scheduler.hpp>
#include <cudrive/async/detail/work_queue.hpp>
#include <cudrive/driver/task_frame.hpp>

#include <atomic>
#include <coroutine>
#include <cstddef>

namespace cudrive::inline v2::detail {

/// Resumes a coroutine, on its own loop, once all the tasks that it started have ended.
///
/// The coroutine counts as one of them until it suspends. So if they all end at once it carries on
/// in the same stack frame, and a loop over such tasks never deepens the stack, as symmetric
/// transfer does when the compiler makes no tail calls.
class join_point : public task_listener, work {
public:
    join_point() = default;
    virtual ~join_point() = default;

    /// Counts one more task.
    void expect() noexcept { pending_.fetch_add(1, std::memory_order_relaxed); }

    /// Starts `child`, here and now if this is its loop's thread.
    void start(promise_base& child, const environment& env) noexcept {
        expect();
        child.bind(env, this).dispatch();
    }

    void finished(promise_base& /*task*/) noexcept override { arrive(); }

    void arrive() noexcept {
        if (!count_down()) return;
        if (loop_->is_current()) {
            run();
        } else {
            loop_->queue.post(*this);
        }
    }

    /// For `await_suspend`: false if there is nothing left to wait for.
    bool suspend(std::coroutine_handle<> parent, scheduler& loop) noexcept {
        parent_ = parent;
        context_ = task_frame::current_context();
        loop_ = &loop;
        return !count_down();
    }

    /// For one of our tasks to `co_await`.
    auto joined() noexcept { return awaiter{this}; }

private:
    class awaiter : public std::suspend_always {
    public:
        explicit awaiter(join_point* point) noexcept : point_{point} {}

        template <class Promise>
        bool await_suspend(std::coroutine_handle<Promise> parent) noexcept {
            return point_->suspend(parent, parent.promise().env.core());
        }

    private:
        join_point* point_;
    };

    // Whoever comes last must see what all the others wrote: results, parent_ and loop_.
    bool count_down() noexcept { return pending_.fetch_sub(1, std::memory_order_acq_rel) == 1; }

    void run() noexcept final { task_frame::resume(parent_, context_); }

    std::atomic<std::size_t> pending_{1};
    std::coroutine_handle<> parent_;
    const context_state* context_ = nullptr;
    scheduler* loop_ = nullptr;
};

}  // namespace cudrive::inline v2::detail
