#pragma once

#include <cudrive/core/access.hpp>
#include <cudrive/driver/driver_state.hpp>
#include <cudrive/gpu/context.hpp>
#include <cudrive/gpu/detail/stream_state.hpp>
#include <cudrive/gpu/device.hpp>
#include <cudrive/gpu/event.hpp>
#include <cudrive/lifetime/shared_handle.hpp>

#include <cuda.h>

#include <source_location>
#include <system_error>
#include <utility>

namespace cudrive::inline v2 {

namespace detail {

/// Whether another library's type refers to a stream. The header for that library says so.
template <class View>
inline constexpr bool is_stream_view = false;

}  // namespace detail

/// How to make a stream.
struct stream_options {
    int priority = 0;  ///< lower goes first; it is clamped to `context::priorities()`
};

/// A queue of GPU work. Copies share the stream, and any thread may use it. Dropping the last copy
/// lets the queued work finish, and does not wait for it.
class stream {
public:
    /// A new stream, which does not synchronise with the legacy one.
    explicit stream(const cudrive::context& home, stream_options options = {},
                    std::source_location where = std::source_location::current())
        : state_{create(*detail::access::state(home), options, where)} {}

    /// Wraps someone else's stream. It must outlive its use here, the release of buffers that were
    /// used on it included.
    [[nodiscard]] static stream borrow(
        CUstream handle, std::source_location where = std::source_location::current()) {
        const detail::call_site site{.doing = "borrowing a stream", .where = where};
        if (detail::is_default_stream(handle)) {
            site.refuse(std::errc::invalid_argument,
                        "each device has its own default streams: use borrow(device, handle)");
        }
        detail::driver_state& driver = detail::driver_state::get(site);
        driver.status().require_callable(site);
        CUcontext home = nullptr;
        site.call(detail::cu::StreamGetCtx, handle, &home);
        return stream{detail::stream_ref{handle, &driver.context(home, site), {}}};
    }

    /// The same for a stream of `home`, or for its default streams: null and `CU_STREAM_LEGACY`
    /// both mean the legacy one, and `CU_STREAM_PER_THREAD` that of whichever thread makes a call.
    [[nodiscard]] static stream borrow(
        const cudrive::context& home, CUstream handle,
        std::source_location where = std::source_location::current()) {
        detail::context_state* state = detail::access::state(home);
        if (!detail::is_default_stream(handle)) {
            const detail::operation op{*state, "borrowing a stream", where};
            CUcontext actual = nullptr;
            op.call(detail::cu::StreamGetCtx, handle, &actual);
            if (actual != home.native()) {
                op.refuse(std::errc::invalid_argument,
                          "it belongs to another context: use borrow(handle)");
            }
        }
        return stream{detail::stream_ref{handle != nullptr ? handle : CU_STREAM_LEGACY, state, {}}};
    }

    /// The driver's handle, never null.
    [[nodiscard]] CUstream native() const noexcept { return state_.handle; }

    /// Converts to `cuda::stream_ref`, given `<cudrive/interop/cccl.hpp>`.
    template <class View>
        requires detail::is_stream_view<View>
    operator View() const noexcept {  // NOLINT(*-explicit-*)
        return View{native()};
    }

    /// The context that it is in.
    [[nodiscard]] cudrive::context context() const noexcept {
        return detail::access::make<cudrive::context>(*state_.context);
    }

    /// The GPU that it is on.
    [[nodiscard]] cudrive::device device() const noexcept { return context().device(); }

    /// Its priority, after clamping.
    [[nodiscard]] int priority(std::source_location where = std::source_location::current()) const {
        int value = 0;
        detail::stream_operation{state_, "reading a stream's priority", where}.call(
            detail::cu::StreamGetPriority, native(), &value);
        return value;
    }

    /// Marks the work queued so far with `point`. One driver call.
    void record(const event& point,
                std::source_location where = std::source_location::current()) const {
        detail::stream_operation{state_, "recording an event", where}.call(
            detail::cu::EventRecord, point.native(), native());
    }

    /// Marks the work queued so far with a new event.
    [[nodiscard]] event record(event_options options = {},
                               std::source_location where = std::source_location::current()) const {
        event point{context(), options, where};
        record(point, where);
        return point;
    }

    /// Makes later work here wait for `point`. The host does not wait.
    void wait(const event& point,
              std::source_location where = std::source_location::current()) const {
        detail::stream_operation{state_, "making a stream wait", where}.call(
            detail::cu::StreamWaitEvent, native(), point.native(), 0);
    }

    /// Makes later work here wait for the work queued in `other` so far. The host does not wait.
    void wait(const stream& other,
              std::source_location where = std::source_location::current()) const {
        wait(other.record(event_options{}, where), where);
    }

    /// Whether all its work is done.
    [[nodiscard]] bool query(std::source_location where = std::source_location::current()) const {
        const detail::stream_operation op{state_, "querying a stream", where};
        op.refuse_capture();
        const detail::relaxed_capture relaxed;
        return op.query(detail::cu::StreamQuery, native());
    }

    /// Blocks this thread until all its work is done. In a task, `co_await` the stream instead.
    void synchronize(std::source_location where = std::source_location::current()) const {
        const detail::stream_operation op{state_, "synchronising a stream", where};
        op.refuse_capture();
        const detail::relaxed_capture relaxed;
        op.call(detail::cu::StreamSynchronize, native());
    }

    /// Whether both are the same stream.
    friend bool operator==(const stream& a, const stream& b) noexcept {
        return a.state_.same_as(b.state_);
    }

private:
    friend detail::access;

    explicit stream(detail::stream_ref state) noexcept : state_{std::move(state)} {}

    static detail::stream_ref create(detail::context_state& home, stream_options options,
                                     std::source_location where) {
        const auto op = detail::operation::inside(home, "creating a stream", where);
        const detail::shared_handle<detail::stream_state> owner{std::in_place, home};
        op.call(detail::cu::StreamCreateWithPriority, &owner->handle, CU_STREAM_NON_BLOCKING,
                options.priority);
        detail::stream_ref made{owner->handle, &home, owner};
        op.call(detail::cu::StreamGetId, made.handle, &made.id);
        return made;
    }

    detail::stream_ref state_;
};

}  // namespace cudrive::inline v2
