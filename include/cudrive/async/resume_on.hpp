#pragma once

#include <cudrive/async/detail/promise.hpp>
#include <cudrive/async/detail/work_queue.hpp>
#include <cudrive/async/run_loop.hpp>
#include <cudrive/core/access.hpp>
#include <cudrive/driver/task_frame.hpp>

#include <concepts>
#include <coroutine>

namespace cudrive::inline v2 {

namespace detail {

class [[nodiscard]] loop_change final : public std::suspend_always, work {
public:
    explicit loop_change(run_loop& target) noexcept : target_{&target} {}

    template <class Promise>
    void await_suspend(std::coroutine_handle<Promise> caller) noexcept {
        if constexpr (std::derived_from<Promise, promise_base>) caller.promise().env.loop = target_;
        coroutine_ = caller;
        context_ = task_frame::current_context();
        access::state(*target_).queue.post(*this);
    }

private:
    void run() noexcept override { task_frame::resume(coroutine_, context_); }

    run_loop* target_;
    std::coroutine_handle<> coroutine_;
    const context_state* context_ = nullptr;
};

}  // namespace detail

/// `co_await` this to move the calling task to `loop`; whoever awaits that task stays on its own.
/// Moving to the loop that it is on lets other tasks run first.
inline detail::loop_change resume_on(run_loop& loop) noexcept {
    return detail::loop_change{loop};
}

}  // namespace cudrive::inline v2
