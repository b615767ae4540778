#pragma once

#include <cudrive/async/awaitable.hpp>
#include <cudrive/async/detail/promise.hpp>
#include <cudrive/async/detail/task_group.hpp>
#include <cudrive/async/resume_on.hpp>
#include <cudrive/async/task.hpp>
#include <cudrive/core/access.hpp>

#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

namespace cudrive::inline v2 {

namespace detail {

template <class... T>
deferred<std::tuple<value_or_monostate<T>...>> tuple_of(std::tuple<task<T>...> ended) {
    using results = std::tuple<value_or_monostate<T>...>;
    return deferred<results>{[jobs = std::move(ended)]() mutable {
        return std::apply([](auto&... each) { return results{access::state(each)->take()...}; },
                          jobs);
    }};
}

template <class T>
deferred<std::vector<T>> vector_of(std::vector<task<T>> ended) {
    return deferred<std::vector<T>>{[jobs = std::move(ended)]() mutable {
        std::vector<T> results;
        results.reserve(jobs.size());
        for (task<T>& each : jobs) results.push_back(each.result());
        return results;
    }};
}

// In a combinator the tasks are locals, so that those whose results are not wanted end with it.

template <class... T>
task<std::tuple<value_or_monostate<T>...>> await_all(task<T>... given) {
    (unstarted(given), ...);
    std::tuple<task<T>...> jobs{std::move(given)...};
    const environment env = co_await get_environment{};
    if (!env.core().is_current()) co_await resume_on(*env.loop);
    task_group group{env, task_group::decided_by::first_to_fail};
    std::apply([&](auto&... each) { (group.enter(*access::state(each)), ...); }, jobs);
    co_await group.joined();
    group.rethrow_failure();
    co_return tuple_of(std::move(jobs));
}

template <class T>
using all_results = std::conditional_t<std::is_void_v<T>, void, std::vector<value_or_monostate<T>>>;

}  // namespace detail

/// Awaits all at once, and gives a tuple with `std::monostate` for each void. The first to fail
/// stops the others, and its exception is rethrown once they have ended. Theirs, other than
/// `cancelled`, go to the error handler.
template <awaitable... A>
auto when_all(A... sources) {
    return detail::await_all(detail::as_task(std::move(sources))...);
}

/// The same for a vector. It gives a vector of the results in order, or nothing for void.
template <awaitable A>
task<detail::all_results<await_result_t<A>>> when_all(std::vector<A> sources) {
    auto jobs = detail::as_tasks(std::move(sources));
    const detail::environment env = co_await detail::get_environment{};
    if (!env.core().is_current()) co_await resume_on(*env.loop);
    detail::task_group group{env, detail::task_group::decided_by::first_to_fail};
    for (auto& job : jobs) group.enter(*detail::access::state(job));
    co_await group.joined();
    group.rethrow_failure();
    if constexpr (!std::is_void_v<await_result_t<A>>) co_return detail::vector_of(std::move(jobs));
}

}  // namespace cudrive::inline v2
