#pragma once

#include <cudrive/async/awaitable.hpp>
#include <cudrive/async/background_loop.hpp>
#include <cudrive/async/detail/promise.hpp>
#include <cudrive/async/task.hpp>

#include <concepts>
#include <coroutine>
#include <exception>
#include <stop_token>
#include <type_traits>
#include <utility>

namespace cudrive::inline v2 {

namespace detail {

/// Starts `job`, made from an `A`, for a caller that has no loop. A plain wait begins on this
/// thread, so that it covers the work queued so far and no more.
template <class A>
void start_in_background(task<await_result_t<A>>& job, std::stop_token stop,
                         task_listener& listener) {
    run_loop& loop = background_loop();
    promise_base& promise = unstarted(job).bind({&loop, std::move(stop)}, &listener);
    if constexpr (is_task<A>) {
        promise.dispatch();
    } else {
        promise.run();
    }
}

template <class Executor, class A>
class [[nodiscard]] via_awaiter final : public std::suspend_always, task_listener {
public:
    via_awaiter(Executor executor, A source, std::stop_token stop)
        : executor_(std::move(executor)),
          job_{as_task(std::move(source))},
          stop_{std::move(stop)} {}

    template <class Promise>
    void await_suspend(std::coroutine_handle<Promise> caller) {
        static_assert(!std::derived_from<Promise, promise_base>,
                      "cudrive: via is for other libraries' coroutines; a task uses resume_on");
        coroutine_ = caller;
        start_in_background<A>(job_, std::move(stop_), *this);
    }

    await_result_t<A> await_resume() { return job_.result(); }

private:
    void finished(promise_base& ended) noexcept override {
        try {
            // Once it has the handle, the coroutine may end and take this object with it.
            Executor executor = std::move(executor_);
            executor(std::coroutine_handle<>{coroutine_});
        } catch (...) {
            report_unseen(ended.failure);
            ended.failure = std::current_exception();
            coroutine_.resume();
        }
    }

    Executor executor_;
    task<await_result_t<A>> job_;
    std::stop_token stop_;
    std::coroutine_handle<> coroutine_;
};

}  // namespace detail

/// For another library's coroutine: awaits `source`, then has `executor(handle)` arrange for the
/// handle to be called. If that throws, the coroutine gets the exception on the background thread.
template <class Executor, awaitable A>
    requires std::invocable<std::decay_t<Executor>&, std::coroutine_handle<>>
auto via(Executor&& executor, A source, std::stop_token stop = {}) {
    detail::check_awaited_callable<Executor>();
    return detail::via_awaiter<std::decay_t<Executor>, A>{std::forward<Executor>(executor),
                                                          std::move(source), std::move(stop)};
}

}  // namespace cudrive::inline v2
