/// Awaiting the GPU.
#pragma once

#include <cudrive/async/deadline.hpp>
#include <cudrive/async/detail/gpu_wait.hpp>
#include <cudrive/async/detail/suspension.hpp>
#include <cudrive/async/wait_status.hpp>
#include <cudrive/core/access.hpp>
#include <cudrive/core/observer.hpp>
#include <cudrive/core/prefetch.hpp>
#include <cudrive/core/with_location.hpp>
#include <cudrive/gpu/detail/event_state.hpp>
#include <cudrive/gpu/event.hpp>
#include <cudrive/gpu/stream.hpp>
#include <cudrive/lifetime/marker.hpp>
#include <cudrive/lifetime/recording.hpp>
#include <cudrive/lifetime/stream_clock.hpp>
#include <cudrive/lifetime/stream_operation.hpp>

#include <concepts>
#include <coroutine>
#include <source_location>
#include <stop_token>
#include <string_view>
#include <type_traits>
#include <utility>

namespace cudrive::inline v2 {

namespace detail {

/// Specialised for each kind of GPU work, with the `awaiter<Result>` that awaits it.
template <class Work>
struct awaiter_for : std::false_type {};

}  // namespace detail

/// A `stream`, an `event` or a `queued_batch`.
template <class T>
concept gpu_work = detail::awaiter_for<T>::value;

namespace detail {

// In these two, `Result` is `wait_status`, or void for a wait that has no limits of its own.

/// Records an event, and polls that.
///
/// Its steps are flattened: inlined here, the base's virtual calls become direct ones. What they
/// seldom need is marked `noinline`, and so stays out.
template <class Result>
class [[nodiscard]] stream_awaiter final : public gpu_wait {
public:
    /// The stream is needed only in `prepare`, and the operand of the `co_await` lasts that long.
    stream_awaiter(const stream& target, wait_limits limits, std::source_location from) noexcept
        : gpu_wait{std::move(limits), from}, line_{&timeline_of(target)} {}

    [[gnu::flatten]] ~stream_awaiter() { leave(); }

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
    static constexpr std::string_view doing = "awaiting a stream";

    [[gnu::flatten]] void prepare() override {
        const stream_operation op{*line_, doing, where()};
        op.refuse_capture();
        awaited_ = line_->now();
        end_.move_to(op.context(), op.stream(), op);
        place_ = recording::next_on(*line_, op);
        query_.stream = weak_ref{line_};
        status = &op.context().status();
        device_ = op.device;
        may_print_ = line_->may_print();
    }

    [[gnu::flatten]] bool poll() override {
        if (settled() || watched()) return settled();
        // The work has usually just been queued, so only a wait that could time out asks at once.
        if (!std::is_void_v<Result> && ask()) return true;
        watch_at(place_);
        return false;
    }

    bool reached() override {
        // With hundreds of streams, these are far from the CPU, and the query gives them time.
        prefetch(this, sizeof *this);
        prefetch(line_, timeline::busy_bytes);
        const call_site site{doing, device_, where()};
        if (!query_(end_.handle(), site)) return false;
        if (may_print_) end_.context().flush_printing(site);
        return true;
    }

    [[gnu::flatten]] void resume() noexcept override { run(); }
    [[gnu::noinline]] void tell_reached() const { awaited_.reached(); }

    bool may_print_ = false;
    int device_ = 0;
    timeline* line_;
    marker end_;
    recording place_;
    event_query query_;
    stream_clock::point awaited_;
};

/// Polls an event, in the place of its latest recording.
template <class Result>
class [[nodiscard]] event_awaiter final : public gpu_wait, observer {
public:
    event_awaiter(const event& target, wait_limits limits, std::source_location from) noexcept
        : gpu_wait{std::move(limits), from}, state_{access::state(target)} {}

    ~event_awaiter() { leave(); }

    Result await_resume() const {
        const wait_status ending = conclude();
        // Unless it was recorded anew.
        if (awaited_.of && ending == wait_status::done && state_->point() == awaited_)
            awaited_.reached();
        return static_cast<Result>(ending);
    }

private:
    [[nodiscard]] call_site site() const noexcept {
        return state_->site("awaiting an event", where());
    }

    void prepare() override {
        status = state_->status;
        status->require_callable(site());
        awaited_ = state_->point();
    }

    bool poll() override {
        if (settled()) return true;
        query_ = {};
        const recording place = state_->observe(*this, query_.stream);
        gpu_wait::detach();
        if (ask()) return true;
        watch_at(place);
        return false;
    }

    bool reached() override {
        if (!query_(state_->handle, site())) return false;
        if (state_->context == nullptr) {
            site().call(cu::EventSynchronize, state_->handle);  // which flushes in its own context
        } else if (const ref<timeline> line = query_.stream.lock(); !line || line->may_print()) {
            state_->context->flush_printing(site());
        }
        return true;
    }

    void detach() noexcept override {
        state_->stop_observing(*this);
        gpu_wait::detach();
    }

    void resume() noexcept override { run(); }
    void changed() noexcept override { wake(); }

    ref<event_state> state_;
    event_query query_;
    stream_clock::point awaited_;
};

template <>
struct awaiter_for<stream> : std::true_type {
    template <class Result>
    using awaiter = stream_awaiter<Result>;
};

template <>
struct awaiter_for<event> : std::true_type {
    template <class Result>
    using awaiter = event_awaiter<Result>;
};

template <gpu_work Target, class Result>
using gpu_awaiter = typename awaiter_for<Target>::template awaiter<Result>;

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

/// Awaits a stream, an event or a batch until `until` (a duration or a time) or until `stop`, and
/// gives a `wait_status`. Ending early leaves the work running, and its buffers safe to drop. Like
/// any wait, it throws `cancelled` if the task is stopped, unless `stop` is too.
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
