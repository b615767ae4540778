#pragma once

#include <cudrive/async/awaitable.hpp>
#include <cudrive/async/detail/promise.hpp>
#include <cudrive/async/detail/race.hpp>
#include <cudrive/async/resume_on.hpp>
#include <cudrive/async/task.hpp>
#include <cudrive/async/when_all.hpp>
#include <cudrive/core/access.hpp>
#include <cudrive/core/error.hpp>

#include <cstddef>
#include <source_location>
#include <system_error>
#include <utility>
#include <variant>
#include <vector>

namespace cudrive::inline v2 {

/// The winner of a `when_any` over a vector.
template <class T>
struct any_result {
    std::size_t index;                    ///< its place in the vector
    detail::value_or_monostate<T> value;  ///< its result
};

namespace detail {

template <class Result, std::size_t Index = 0, class Job, class... Rest>
Result winners_result(const race& contest, Job& job, Rest&... rest) {
    if constexpr (sizeof...(Rest) > 0) {
        if (!contest.won_by(*access::state(job))) {
            return winners_result<Result, Index + 1>(contest, rest...);
        }
    }
    return Result{std::in_place_index<Index>, access::state(job)->take()};
}

template <class... T>
task<std::variant<value_or_monostate<T>...>> await_any(task<T>... jobs) {
    (unstarted(jobs), ...);
    const environment env = co_await get_environment{};
    if (!env.core().is_current()) co_await resume_on(*env.loop);
    race contest{env};
    (contest.enter(*access::state(jobs)), ...);
    co_await contest.joined();
    co_return winners_result<std::variant<value_or_monostate<T>...>>(contest, jobs...);
}

}  // namespace detail

/// Awaits the first to end, and gives its result in a variant whose `index()` says which, or its
/// exception. The others are stopped and joined first, or never started; a stopped receive takes
/// nothing. Their exceptions, other than `cancelled`, go to the error handler.
template <awaitable... A>
    requires(sizeof...(A) > 0)
auto when_any(A... sources) {
    return detail::await_any(detail::as_task(std::move(sources))...);
}

/// The same for a vector, which must not be empty.
template <awaitable A>
task<any_result<await_result_t<A>>> when_any(
    std::vector<A> sources, std::source_location where = std::source_location::current()) {
    if (sources.empty()) {
        detail::refuse(std::errc::invalid_argument, where, "when_any has nothing to wait for");
    }
    auto jobs = detail::as_tasks(std::move(sources));
    const detail::environment env = co_await detail::get_environment{};
    if (!env.core().is_current()) co_await resume_on(*env.loop);
    detail::race contest{env};
    for (auto& job : jobs) contest.enter(*detail::access::state(job));
    co_await contest.joined();

    std::size_t index = 0;
    while (!contest.won_by(*detail::access::state(jobs[index]))) ++index;
    co_return any_result<await_result_t<A>>{index, detail::access::state(jobs[index])->take()};
}

}  // namespace cudrive::inline v2
