#pragma once

#include <cudrive/lifetime/handle_resource.hpp>
#include <cudrive/lifetime/marker.hpp>
#include <cudrive/lifetime/stream_clock.hpp>
#include <cudrive/lifetime/stream_operation.hpp>

#include <cuda.h>

#include <mutex>
#include <source_location>
#include <string_view>
#include <utility>

namespace cudrive::inline v2::detail {

/// What the copies of an `event` share: its handle, and what its latest recording stands for.
class event_state final : public handle_resource<CUevent> {
public:
    event_state(context_state& home, bool timing)
        : handle_resource{home, release_mode::at_once}, status{&home.status()}, timing_{timing} {}

    event_state(const driver_status& driver, CUevent borrowed) noexcept
        : handle_resource{borrowed}, status{&driver} {}

    [[nodiscard]] call_site site(std::string_view doing,
                                 std::source_location where) const noexcept {
        return {doing, context != nullptr ? context->ordinal() : call_site::no_device, where};
    }

    operation begin(std::string_view doing, std::source_location where) const {
        return {*status, site(doing, where), nullptr};
    }

    /// Where it was last recorded, as far as we know.
    [[nodiscard]] stream_clock::point point() {
        const std::scoped_lock lock{mutex_};
        return elsewhere_ ? stream_clock::point{} : point_;
    }

    /// Says that a graph or another process records it, at places that we do not know.
    void recorded_elsewhere() {
        const std::scoped_lock lock{mutex_};
        elsewhere_ = true;
    }

    void record(stream_operation& op) {
        if (op.capturing() && timing_) return record_as_node(op);
        const stream_clock::point now = op.capturing() ? stream_clock::point{} : op.line().now();
        op.call(cu::EventRecord, handle, op.stream());
        const std::scoped_lock lock{mutex_};
        point_ = now;
        captured_on_ = {};
    }

    /// Makes later work in the stream wait for it.
    void hold_up(stream_operation& op) {
        const stream_clock::point awaited = op.capturing() ? stream_clock::point{} : point();
        op.call(cu::StreamWaitEvent, op.stream(), handle_to_await(op), 0);
        timeline& line = op.line();
        line.follow(awaited);
        if (!op.capturing() && is_capturing(op.stream(), op)) {
            line.may_be_captured.store(true);
            line.was_captured.store(true);
        }
    }

    const driver_status* status;

private:
    // A plain recording under capture only joins streams, and a node only takes the time. So a
    // timing event becomes a node, and has a second event for the joining.
    void record_as_node(stream_operation& op) {
        op.take(*this, true);
        recorded_elsewhere();
        op.call(cu::EventRecordWithFlags, handle, op.stream(), CU_EVENT_RECORD_EXTERNAL);
        marker joint = marker::place_event(op.context(), op.stream(), op);
        const std::scoped_lock lock{mutex_};
        joint_ = std::move(joint);
        captured_on_ = weak_ref{&op.line()};
        capture_ = op.capture().capture();
    }

    CUevent handle_to_await(const call_site& site) {
        std::unique_lock lock{mutex_};
        const ref<timeline> line = captured_on_.lock();
        const cuuint64_t capture = capture_;
        CUevent joint = joint_.event();
        lock.unlock();
        return line && line->capture_id(site) == capture ? joint : handle;
    }

    bool timing_ = false;
    std::mutex mutex_;  // for the rest
    stream_clock::point point_;
    bool elsewhere_ = false;
    marker joint_;
    weak_ref<timeline> captured_on_;
    cuuint64_t capture_ = 0;
};

}  // namespace cudrive::inline v2::detail
