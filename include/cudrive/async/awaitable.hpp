#pragma once

#include <cudrive/async/task.hpp>

#include <type_traits>
#include <utility>
#include <vector>

namespace cudrive::inline v2 {

namespace detail {

// For unevaluated use: the awaiter that co_await would get from an `A`.
template <class A>
decltype(auto) awaiter_of(A&& source) {
    if constexpr (requires { std::forward<A>(source).operator co_await(); }) {
        return std::forward<A>(source).operator co_await();
    } else if constexpr (requires { operator co_await(std::forward<A>(source)); }) {
        return operator co_await(std::forward<A>(source));
    } else {
        return std::forward<A>(source);
    }
}

}  // namespace detail

/// Anything that a task can `co_await`: a task, a stream, an event, a `wait(...)`, and so on.
template <class A>
concept awaitable = requires(A source) { detail::awaiter_of(std::move(source)).await_resume(); };

/// What awaiting an `A` gives.
template <awaitable A>
using await_result_t =
    std::remove_cvref_t<decltype(detail::awaiter_of(std::declval<A>()).await_resume())>;

namespace detail {

template <class A>
concept is_task = std::is_same_v<A, task<await_result_t<A>>>;

template <class Function, class... Args>
concept makes_task = is_task<std::invoke_result_t<Function, Args...>>;

template <is_task A>
A as_task(A job) noexcept {
    return job;
}

template <awaitable A>
    requires(!is_task<A>)
task<await_result_t<A>> as_task(A source) {
    if constexpr (requires { provisionally(std::move(source)); }) {
        auto wait = provisionally(std::move(source));  // its result is `deferred`
        co_return co_await std::move(wait);
    } else {
        co_return co_await std::move(source);
    }
}

/// Tasks for all of `sources`, each checked to be fit for starting.
template <class A>
std::vector<task<await_result_t<A>>> as_tasks(std::vector<A> sources) {
    std::vector<task<await_result_t<A>>> jobs;
    jobs.reserve(sources.size());
    for (A& source : sources) unstarted(jobs.emplace_back(as_task(std::move(source))));
    return jobs;
}

/// The result of a task that has ended well, as `convert` gives it, once that is asked for.
template <class Result, class T, class Convert>
deferred<Result> result_of(task<T> ended, Convert convert) {
    return deferred<Result>{[job = std::move(ended), convert]() mutable -> Result {
        return convert(access::state(job)->take());
    }};
}

/// g++ 12 copies a temporary lambda in a `co_await` expression bit by bit, and destroys it twice.
template <class Callable>
constexpr void check_awaited_callable() noexcept {
#if defined(__GNUC__) && !defined(__clang__) && __GNUC__ < 13
    static_assert(std::is_lvalue_reference_v<Callable> || std::is_trivially_copyable_v<Callable>,
                  "cudrive: g++ 12 miscompiles a temporary callable that owns its captures in a "
                  "co_await expression: give it a name first, or capture by reference");
#endif
}

}  // namespace detail
}  // namespace cudrive::inline v2
