#pragma once

#include <cudrive/async/awaitable.hpp>
#include <cudrive/async/detail/promise.hpp>
#include <cudrive/async/detail/task_group.hpp>
#include <cudrive/async/resume_on.hpp>
#include <cudrive/async/task.hpp>
#include <cudrive/async/when_all.hpp>
#include <cudrive/core/access.hpp>
#include <cudrive/core/error.hpp>

#include <cstddef>
#include <source_location>
#include <system_error>
#include <tuple>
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

template <class Result, std::size_t Index = 0, class Jobs>
deferred<Result> winner_among(Jobs& jobs, const promise_base* winner) {
    if constexpr (Index + 1 < std::tuple_size_v<Jobs>) {
        if (access::state(std::get<Index>(jobs)) != winner)
            return winner_among<Result, Index + 1>(jobs, winner);
    }
    return result_of<Result>(std::move(std::get<Index>(jobs)), [](auto value) {
        return Result{std::in_place_index<Index>, std::move(value)};
    });
}

template <class T>
deferred<any_result<T>> winner_among(std::vector<task<T>>& jobs, const promise_base* winner) {
    std::size_t index = 0;
    while (access::state(jobs[index]) != winner) ++index;
    return result_of<any_result<T>>(std::move(jobs[index]), [index](auto value) {
        return any_result<T>{index, std::move(value)};
    });
}

template <class... T>
task<std::variant<value_or_monostate<T>...>> await_any(task<T>... given) {
    (unstarted(given), ...);
    std::tuple<task<T>...> jobs{std::move(given)...};
    const environment env = co_await get_environment{};
    if (!env.core().is_current()) co_await resume_on(*env.loop);
    task_group race{env, task_group::decided_by::first_to_end};
    std::apply([&](auto&... each) { (race.enter(*access::state(each)), ...); }, jobs);
    co_await race.joined();
    race.rethrow_failure();
    co_return winner_among<std::variant<value_or_monostate<T>...>>(jobs, race.decider());
}

}  // namespace detail

/// Awaits the first to end, and gives its result in a variant whose `index()` says which, or its
/// exception. The others are stopped and joined first, or never started, and an item that one has
/// received goes back. Their exceptions, other than `cancelled`, go to the error handler.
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
    detail::task_group race{env, detail::task_group::decided_by::first_to_end};
    for (auto& job : jobs) race.enter(*detail::access::state(job));
    co_await race.joined();
    race.rethrow_failure();
    co_return detail::winner_among(jobs, race.decider());
}

}  // namespace cudrive::inline v2
