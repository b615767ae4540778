#pragma once

#include <cudrive/async/awaitable.hpp>
#include <cudrive/async/detail/join_point.hpp>
#include <cudrive/async/detail/promise.hpp>
#include <cudrive/async/task.hpp>
#include <cudrive/core/access.hpp>

#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

namespace cudrive::inline v2 {

namespace detail {

/// Tasks for all of `sources`, each checked to be fit for starting.
template <class A>
std::vector<task<await_result_t<A>>> as_tasks(std::vector<A> sources) {
    std::vector<task<await_result_t<A>>> jobs;
    jobs.reserve(sources.size());
    for (A& source : sources) unstarted(jobs.emplace_back(as_task(std::move(source))));
    return jobs;
}

template <class... T>
task<std::tuple<value_or_monostate<T>...>> await_all(task<T>... jobs) {
    (unstarted(jobs), ...);
    [[maybe_unused]] const environment env = co_await get_environment{};
    join_point join;
    (join.start(*access::state(jobs), env), ...);
    co_await join.joined();
    co_return std::tuple<value_or_monostate<T>...>{access::state(jobs)->take()...};
}

template <class T>
using all_results = std::conditional_t<std::is_void_v<T>, void, std::vector<value_or_monostate<T>>>;

}  // namespace detail

/// Awaits all at once, and gives a tuple with `std::monostate` for each void. If any fails, the
/// others still run to their ends; then the first exception, in argument order, is rethrown.
template <awaitable... A>
auto when_all(A... sources) {
    return detail::await_all(detail::as_task(std::move(sources))...);
}

/// The same for a vector. It gives a vector of the results in order, or nothing for void.
template <awaitable A>
task<detail::all_results<await_result_t<A>>> when_all(std::vector<A> sources) {
    auto jobs = detail::as_tasks(std::move(sources));
    const detail::environment env = co_await detail::get_environment{};
    detail::join_point join;
    for (auto& job : jobs) join.start(*detail::access::state(job), env);
    co_await join.joined();

    if constexpr (std::is_void_v<await_result_t<A>>) {
        for (auto& job : jobs) job.result();
    } else {
        std::vector<await_result_t<A>> results;
        results.reserve(jobs.size());
        for (auto& job : jobs) results.push_back(job.result());
        co_return results;
    }
}

}  // namespace cudrive::inline v2
