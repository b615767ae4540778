/// Awaiting the GPU.
#pragma once

#include <cudrive/async/deadline.hpp>
#include <cudrive/async/detail/suspension.hpp>
#include <cudrive/async/wait_status.hpp>
#include <cudrive/core/access.hpp>
#include <cudrive/core/intrusive_list.hpp>
#include <cudrive/core/os/process.hpp>
#include <cudrive/core/with_location.hpp>
#include <cudrive/gpu/detail/event_state.hpp>
#include <cudrive/gpu/event.hpp>
#include <cudrive/gpu/stream.hpp>
#include <cudrive/lifetime/marker.hpp>
#include <cudrive/lifetime/stream_clock.hpp>
#include <cudrive/lifetime/stream_operation.hpp>
#include <cudrive/lifetime/watch_list.hpp>

#include <concepts>
#include <coroutine>
#include <cstdint>
#include <exception>
#include <functional>
#include <source_location>
#include <stop_token>
#include <type_traits>
#include <utility>

namespace cudrive::inline v2 {

/// A `stream` or an `event`.
template <class T>
concept gpu_work = std::same_as<T, stream> || std::same_as<T, event>;

namespace detail {

// Each gives the point that the host will have seen done.

inline stream_clock::point aim(watch& at, const stream& target, std::source_location where) {
    timeline& line = timeline_of(target);
    const stream_operation op{line, "awaiting a stream", where};
    op.refuse_capture();
    const stream_clock::point end = line.now();
    at.point = marker::place(line.context(), line.handle(), op);
    // The rest is done while the GPU is busy, and so costs no latency.
    unsigned long long id = line.id;
    if (line.borrowed) op.call(cu::StreamGetId, line.handle(), &id);
    at.lane = {id, os::this_thread()};
    at.status = &line.context().status();
    at.site = {op.doing, op.device, where};
    return end;
}

// A word written now would also cover the work queued since the event, so the event is polled.
inline stream_clock::point aim(watch& at, const event& target, std::source_location where) {
    event_state& state = *access::state(target);
    at.site = state.status->require_callable(state.site("awaiting an event", where));
    at.point = marker::at(state.handle);
    at.lane = {reinterpret_cast<std::uintptr_t>(state.handle), {}};
    at.status = state.status;
    return state.point();
}

/// `Result` is `wait_status`, or void for a wait that has no limits of its own.
///
/// Its steps are flattened: inlined here, the base's virtual calls become direct ones. What they
/// seldom need is marked `noinline`, and so stays out.
template <gpu_work Target, class Result>
class [[nodiscard]] gpu_awaiter final : public suspension, watch {
public:
    gpu_awaiter(const Target& target, wait_limits limits, std::source_location from) noexcept
        : suspension{std::move(limits), from}, target_{target} {}

    [[gnu::flatten]] ~gpu_awaiter() { leave(); }

    template <class Promise>
    [[gnu::flatten]] bool await_suspend(std::coroutine_handle<Promise> caller) {
        return suspension::await_suspend(caller);
    }

    Result await_resume() const {
        const wait_status ending = conclude();
        if (awaited_.of && ending == wait_status::done) tell_reached();
        return static_cast<Result>(ending);
    }

private:
    [[gnu::flatten]] void prepare() override {
        awaited_ = aim(*this, static_cast<const Target&>(target_), where());
    }

    [[gnu::noinline]] void tell_reached() const {
        if constexpr (std::is_same_v<Target, event>) {
            if (access::state(target_)->point() != awaited_) return;  // it was recorded anew
        }
        awaited_.reached();
    }

    [[gnu::flatten]] bool poll() override {
        if (settled()) return true;
        if (watched()) return false;
        status->require_intact(site);
        if (point.reached(site)) return true;
        loop().add_watch(*this);
        return false;
    }

    void detach() noexcept override {
        if (watched()) loop().remove_watch(*this);
    }

    void settle(std::exception_ptr failure) noexcept override { set_failure(std::move(failure)); }

    [[gnu::flatten]] void resume() noexcept override { run(); }

    [[nodiscard]] bool watched() const noexcept { return list_hook<watch>::linked(); }

    // An event is polled until the end. A stream is needed only in prepare(), and the operand of
    // the co_await lasts that long.
    std::conditional_t<std::is_same_v<Target, event>, event, std::reference_wrapper<const stream>>
        target_;
    stream_clock::point awaited_;
};

}  // namespace detail

/// Awaits the work queued in a stream so far, with no allocation and no other thread. Throws if the
/// GPU fails, if the stream is being captured, or `cancelled` if the task is stopped.
inline detail::gpu_awaiter<stream, void> operator co_await(detail::with_location<stream> awaited) {
    return {*awaited.object, {}, awaited.where};
}

/// Awaits the work before an event's latest recording, in the same way.
inline detail::gpu_awaiter<event, void> operator co_await(detail::with_location<event> awaited) {
    return {*awaited.object, {}, awaited.where};
}

/// Awaits a stream or an event until `until` (a duration or a time) or until `stop`, and gives a
/// `wait_status`. Ending early leaves the work running, and its buffers safe to drop. Like any
/// wait, it throws `cancelled` if the task is stopped, unless `stop` is too.
template <gpu_work Target>
auto wait(const Target& target, deadline until = {}, std::stop_token stop = {},
          std::source_location where = std::source_location::current()) {
    return detail::pending_wait<detail::gpu_awaiter<Target, wait_status>, Target>{
        target, {until, std::move(stop)}, where};
}

/// The same with no deadline.
template <gpu_work Target>
auto wait(const Target& target, std::stop_token stop,
          std::source_location where = std::source_location::current()) {
    return cudrive::wait(target, deadline{}, std::move(stop), where);
}

}  // namespace cudrive::inline v2
