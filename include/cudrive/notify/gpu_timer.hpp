#pragma once

#include <cudrive/async/wait.hpp>
#include <cudrive/core/access.hpp>
#include <cudrive/core/with_location.hpp>
#include <cudrive/gpu/event.hpp>
#include <cudrive/gpu/stream.hpp>

#include <chrono>
#include <coroutine>
#include <optional>
#include <source_location>
#include <utility>

namespace cudrive::inline v2 {

/// The work between a `gpu_timer`'s start and one `stop`. Awaiting it gives its GPU time, any
/// number of times. It can be copied or dropped while the work runs, and any thread may use it.
class timed_work {
public:
    /// What `elapsed` gives too.
    using duration = std::chrono::duration<double, std::milli>;

    /// Its GPU time if it is done, and else nothing. It never waits, and throws if the GPU failed.
    [[nodiscard]] std::optional<duration> try_elapsed(
        std::source_location where = std::source_location::current()) const {
        if (!state_.end.query(where)) return std::nullopt;
        return elapsed(state_.start, state_.end, where);
    }

    /// The event at its end, for `wait`, `query` or `synchronize`.
    [[nodiscard]] event end_event() const noexcept { return state_.end; }

private:
    friend detail::access;

    struct ends {
        event start;
        event end;
    };

    timed_work(event start, event end) noexcept : state_{std::move(start), std::move(end)} {}

    ends state_;
};

/// Measures a stream's work as the GPU runs it. The host waits at neither end.
class gpu_timer {
public:
    /// Starts after the work queued in `on` so far. In a batch, that submits the list so far.
    explicit gpu_timer(const stream& on,
                       std::source_location where = std::source_location::current())
        : on_{on}, start_{on.record({.timing = true}, where)} {}

    /// The work that has been queued since the start, a batch's list included. Each call gives a
    /// result of its own, from the same start.
    [[nodiscard]] timed_work stop(
        std::source_location where = std::source_location::current()) const {
        return detail::access::make<timed_work>(start_, on_.record({.timing = true}, where));
    }

private:
    stream on_;
    event start_;
};

namespace detail {

class [[nodiscard]] timed_work_awaiter {
public:
    timed_work_awaiter(const timed_work& work, std::source_location where) noexcept
        : work_{work}, wait_{access::state(work).end, {}, where}, where_{where} {}

    static bool await_ready() noexcept { return false; }

    template <class Promise>
    bool await_suspend(std::coroutine_handle<Promise> caller) {
        return wait_.await_suspend(caller);
    }

    timed_work::duration await_resume() const {
        wait_.await_resume();
        return elapsed(access::state(work_).start, access::state(work_).end, where_);
    }

private:
    timed_work work_;
    event_awaiter<void> wait_;
    std::source_location where_;
};

}  // namespace detail

/// Awaits the work, and gives its GPU time. Throws if the GPU fails, or `cancelled` if the task is
/// stopped.
inline detail::timed_work_awaiter operator co_await(detail::with_location<timed_work> awaited) {
    return {*awaited.object, awaited.where};
}

}  // namespace cudrive::inline v2
