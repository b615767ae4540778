/// Awaiting the GPU.
#pragma once

#include <cudrive/async/deadline.hpp>
#include <cudrive/async/detail/suspension.hpp>
#include <cudrive/async/wait_status.hpp>
#include <cudrive/core/access.hpp>
#include <cudrive/core/intrusive_list.hpp>
#include <cudrive/core/os/process.hpp>
#include <cudrive/core/with_location.hpp>
#include <cudrive/gpu/detail/stream_state.hpp>
#include <cudrive/gpu/event.hpp>
#include <cudrive/gpu/stream.hpp>
#include <cudrive/lifetime/marker.hpp>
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

inline void aim(watch& at, const stream& target, std::source_location where) {
    const stream_ref& ref = access::state(target);
    const stream_operation op{ref, "awaiting a stream", where};
    op.refuse_capture();
    at.point = marker::place(*ref.context, ref.handle, op);
    // The rest is done while the GPU is busy, and so costs no latency.
    unsigned long long id = ref.id;
    if (!ref.owner) op.call(cu::StreamGetId, ref.handle, &id);
    at.lane = {id, os::this_thread()};
    at.status = &ref.context->status();
    at.site = {op.doing, op.device, where};
}

// A word written now would also cover the work queued since the event, so the event is polled.
inline void aim(watch& at, const event& target, std::source_location where) {
    const event_ref& ref = access::state(target);
    at.site = ref.begin("awaiting an event", where);
    at.point = marker::at(ref.handle);
    at.lane = {reinterpret_cast<std::uintptr_t>(ref.handle), {}};
    at.status = ref.status;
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

    Result await_resume() const { return static_cast<Result>(conclude()); }

private:
    [[gnu::flatten]] void prepare() override {
        aim(*this, static_cast<const Target&>(target_), where());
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
