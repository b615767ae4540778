/// Awaiting one thing on terms of its own.
#pragma once

#include <cudrive/async/awaitable.hpp>
#include <cudrive/async/deadline.hpp>
#include <cudrive/async/detail/join_point.hpp>
#include <cudrive/async/detail/promise.hpp>
#include <cudrive/async/detail/task_group.hpp>
#include <cudrive/async/resume_on.hpp>
#include <cudrive/async/task.hpp>
#include <cudrive/core/access.hpp>
#include <cudrive/core/error.hpp>

#include <chrono>
#include <exception>
#include <functional>
#include <optional>
#include <stop_token>
#include <type_traits>
#include <utility>

namespace cudrive::inline v2 {

/// What a limited wait gives: the result if there was time for it, or for void whether there was.
template <class T>
using limited_result =
    std::conditional_t<std::is_void_v<T>, bool, std::optional<detail::value_or_monostate<T>>>;

namespace detail {

template <class T>
deferred<limited_result<T>> in_time(task<T> ended) {
    return result_of<limited_result<T>>(
        std::move(ended), []<class Value>([[maybe_unused]] Value&& value) {
            if constexpr (std::is_void_v<T>) {
                return true;
            } else {
                return std::optional<T>{std::in_place, std::forward<Value>(value)};
            }
        });
}

template <class T>
task<limited_result<T>> await_within(task<T> given, deadline until, std::stop_token own) {
    task<T> job = std::move(given);
    promise_base& promise = unstarted(job);
    const environment env = co_await get_environment{};
    if (!env.core().is_current()) co_await resume_on(*env.loop);
    if (!own.stop_requested() && deadline::clock::now() < until.time()) {
        task_group group{env, task_group::decided_by::first_to_fail};
        group.stop.limit(own, until.time());
        group.enter(promise);
        co_await group.joined();
        if (!promise.failure) co_return in_time(std::move(job));
        const bool limited = own.stop_requested() || until.time() <= deadline::clock::now();
        if (promise.really_failed() || !limited) group.rethrow_failure();
    }
    if (env.stop.stop_requested() && !own.stop_requested()) throw cancelled{};
    co_return limited_result<T>{};
}

template <class T>
task<T> await_shielded(task<T> given) {
    task<T> job = std::move(given);
    promise_base& promise = unstarted(job);
    environment env = co_await get_environment{};
    env.stop = {};
    join_point join;
    join.start(promise, env);
    co_await join.joined();
    if (promise.failure) std::rethrow_exception(promise.hand_over_failure());
    if constexpr (!std::is_void_v<T>) co_return result_of<T>(std::move(job), std::identity{});
}

}  // namespace detail

/// Awaits `source`, and stops it at `until`. Once that has passed it is not even started, so the
/// deadline wins over an item that is ready. If it ends with a result although it was stopped, as
/// an `offload` that has begun does, that is given. A real exception is always rethrown.
template <awaitable A>
task<limited_result<await_result_t<A>>> with_deadline(A source, deadline until) {
    return detail::await_within(detail::as_task(std::move(source)), until, {});
}

/// The same after `delay`, counted from this call.
template <awaitable A, class Rep, class Period>
task<limited_result<await_result_t<A>>> with_timeout(A source,
                                                     std::chrono::duration<Rep, Period> delay) {
    return cudrive::with_deadline(std::move(source), delay);
}

/// The same, but it is `stop` that stops it. Any thread may request that.
template <awaitable A>
task<limited_result<await_result_t<A>>> with_stop(A source, std::stop_token stop) {
    return detail::await_within(detail::as_task(std::move(source)), {}, std::move(stop));
}

/// Awaits `source` to its end, even in a task that is stopped. It is for cleaning up.
template <awaitable A>
task<await_result_t<A>> shield(A source) {
    return detail::await_shielded(detail::as_task(std::move(source)));
}

}  // namespace cudrive::inline v2
