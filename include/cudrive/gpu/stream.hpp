#pragma once

#include <cudrive/core/access.hpp>
#include <cudrive/core/separate.hpp>
#include <cudrive/gpu/context.hpp>
#include <cudrive/gpu/device.hpp>
#include <cudrive/gpu/event.hpp>
#include <cudrive/lifetime/queue_depth.hpp>
#include <cudrive/lifetime/stream_clock.hpp>
#include <cudrive/lifetime/stream_operation.hpp>

#include <cuda.h>

#include <algorithm>
#include <cstddef>
#include <source_location>
#include <string_view>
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
    int priority = 0;         ///< lower goes first; it is clamped to `context::priorities()`
    std::string_view name{};  ///< any text, for its errors to show; it is copied
};

/// What `stream::room` gives. With `<cudrive/async.hpp>` it can be awaited.
class [[nodiscard]] stream_room {
    friend detail::access;

    struct request {
        detail::shared_ref<detail::counted> in;  // its `stream_state`
        detail::queue_depth::weight weight;
        std::source_location where;
    };

    stream_room(detail::ref<detail::counted> in, detail::queue_depth::weight weight,
                std::source_location where) noexcept
        : state_{std::move(in), weight, where} {}

    request state_;
};

/// A queue of GPU work. Copies share the stream, and any thread may use it. Dropping the last copy
/// lets the queued work finish, and does not wait for it.
class stream {
public:
    /// An idle stream, which does not synchronise with the legacy one. If it can, it reuses one
    /// that was dropped or reserved.
    explicit stream(const cudrive::context& home, stream_options options = {},
                    std::source_location where = std::source_location::current());

    /// Makes streams ahead of need, until `count` with these options are spare. Call it at
    /// start-up: later, the driver may make a new stream wait for the running kernels.
    static void reserve(const cudrive::context& home, std::size_t count,
                        stream_options options = {},
                        std::source_location where = std::source_location::current());

    /// Wraps someone else's stream. Its owner may destroy it once its work is done, and this, its
    /// copies and the buffers that were made on it or told of it with `used_on` are gone.
    [[nodiscard]] static stream borrow(
        CUstream handle, std::source_location where = std::source_location::current());

    /// The same for a stream of `home`, or for its default streams: null and `CU_STREAM_LEGACY`
    /// both mean the legacy one, and `CU_STREAM_PER_THREAD` that of whichever thread makes a call.
    [[nodiscard]] static stream borrow(
        const cudrive::context& home, CUstream handle,
        std::source_location where = std::source_location::current());

    /// The driver's handle, never null. From now on each operation asks whether other code is
    /// capturing the stream, which takes some nanoseconds, its batches run as plain calls, and it
    /// is never reused. `with_native` lends the handle for less.
    [[nodiscard]] CUstream native() const noexcept {
        if (!line().handed_out.load()) {
            line().may_be_captured.store(true);
            line().has_foreign_work.store(true);
            line().handed_out.store(true);
        }
        if (line().held.any() && static_cast<detail::resource&>(*owner_).callable())
            line().held.submit();
        return line().handle();
    }

    /// Converts to `cuda::stream_ref`, given `<cudrive/interop/cccl.hpp>`.
    template <class View>
        requires detail::is_stream_view<View>
    operator View() const noexcept {  // NOLINT(*-explicit-*)
        return View{native()};
    }

    /// The context that it is in.
    [[nodiscard]] cudrive::context context() const noexcept {
        return detail::access::make<cudrive::context>(line().context());
    }

    /// The GPU that it is on.
    [[nodiscard]] cudrive::device device() const noexcept { return context().device(); }

    /// The name that it was made with, if any. It lasts as long as the stream.
    [[nodiscard]] std::string_view name() const noexcept { return line().label.name; }

    /// Its priority, after clamping.
    [[nodiscard]] int priority(std::source_location where = std::source_location::current()) const {
        int value = 0;
        const detail::stream_operation op{line(), "reading a stream's priority", where,
                                          detail::batch_place::beside};
        op.call(detail::cu::StreamGetPriority, op.stream(), &value);
        return value;
    }

    /// Marks the work queued so far with `point`, in one enqueueing call.
    void record(const event& point,
                std::source_location where = std::source_location::current()) const {
        detail::stream_operation op{line(), "recording an event", where};
        detail::access::state(point)->record(op);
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
        detail::stream_operation op{line(), "making a stream wait", where};
        detail::access::state(point)->hold_up(op);
    }

    /// Makes later work here wait for the work queued in `other` so far. The host does not wait.
    void wait(const stream& other,
              std::source_location where = std::source_location::current()) const {
        wait(other.record(event_options{}, where), where);
    }

    /// To be awaited: it ends when so many more operations are likely to fit. The driver blocks the
    /// calls to a stream that holds about 1,000. Asking for over 960 waits for all its work.
    stream_room room(std::size_t operations = 1,
                     std::source_location where = std::source_location::current()) const noexcept {
        using depth = detail::queue_depth;
        const auto count = std::min<depth::weight>(operations, depth::capacity / depth::operation);
        return detail::access::make<stream_room>(owner_, count * depth::operation, where);
    }

    /// Whether all its work is done.
    [[nodiscard]] bool query(std::source_location where = std::source_location::current()) const {
        const detail::stream_operation op{line(), "querying a stream", where};
        op.refuse_capture();
        const detail::relaxed_capture relaxed;
        const detail::stream_clock::point end = line().now();
        const bool done = op.query(detail::cu::StreamQuery, op.stream());
        if (done) end.reached();
        return done;
    }

    /// Blocks this thread until all its work is done. In a task, `co_await` the stream instead.
    void synchronize(std::source_location where = std::source_location::current()) const {
        const detail::stream_operation op{line(), "synchronising a stream", where};
        op.refuse_capture();
        const detail::relaxed_capture relaxed;
        const detail::stream_clock::point end = line().now();
        op.call(detail::cu::StreamSynchronize, op.stream());
        end.reached();
    }

    /// Whether both are the same stream.
    friend bool operator==(const stream& a, const stream& b) noexcept {
        return a.line().handle() == b.line().handle() && a.context() == b.context();
    }

private:
    friend detail::access;

    // For one that the caller has a share of.
    explicit stream(detail::timeline& of) noexcept : state_{&of}, owner_{detail::ref{of.owner}} {}

    [[nodiscard]] detail::timeline& line() const noexcept { return *state_; }

    detail::timeline* state_;
    detail::shared_ref<detail::counted> owner_;
};

namespace detail {

inline timeline& timeline_of(const stream& of) noexcept {
    return *access::state(of);
}

}  // namespace detail

}  // namespace cudrive::inline v2

#if CUDRIVE_DEFINITIONS

#include <cudrive/driver/driver_state.hpp>
#include <cudrive/gpu/detail/stream_state.hpp>

namespace cudrive::inline v2 {

CUDRIVE_OUT_OF_LINE stream::stream(const cudrive::context& home, stream_options options,
                                   std::source_location where)
    : stream{*detail::stream_state::create(*detail::access::state(home), options.priority, where)
                  ->line} {
    line().label.name = options.name;
}

CUDRIVE_OUT_OF_LINE void stream::reserve(const cudrive::context& home, std::size_t count,
                                         stream_options options, std::source_location where) {
    detail::stream_state::reserve(*detail::access::state(home), count, options.priority, where);
}

CUDRIVE_OUT_OF_LINE stream stream::borrow(CUstream handle, std::source_location where) {
    const detail::call_site site{.doing = "borrowing a stream", .where = where};
    if (detail::is_default_stream(handle)) {
        site.refuse(std::errc::invalid_argument,
                    "each device has its own default streams: use borrow(device, handle)");
    }
    detail::driver_state& driver = detail::driver_state::get(site);
    driver.status().require_callable(site);
    return stream{*detail::stream_state::borrow(driver.context_of(handle, site), handle)->line};
}

CUDRIVE_OUT_OF_LINE stream stream::borrow(const cudrive::context& home, CUstream handle,
                                          std::source_location where) {
    detail::context_state* state = detail::access::state(home);
    const detail::call_site site{"borrowing a stream", state->ordinal(), where};
    state->status().require_intact(site);
    if (!detail::is_default_stream(handle)) {
        const detail::operation op{state->status(), site, nullptr};
        if (state->device->owner->context_of(handle, op).handle() != home.native()) {
            op.refuse(std::errc::invalid_argument,
                      "it belongs to another context: use borrow(handle)");
        }
    }
    return stream{
        *detail::stream_state::borrow(*state, handle != nullptr ? handle : CU_STREAM_LEGACY)->line};
}

}  // namespace cudrive::inline v2

#endif
