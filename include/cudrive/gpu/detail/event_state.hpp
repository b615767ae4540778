#pragma once

#include <cudrive/lifetime/handle_resource.hpp>
#include <cudrive/lifetime/stream_clock.hpp>
#include <cudrive/lifetime/stream_operation.hpp>

#include <cuda.h>

#include <atomic>
#include <mutex>
#include <source_location>
#include <string_view>

namespace cudrive::inline v2::detail {

/// What the copies of an `event` share: its handle, and what its latest recording stands for.
class event_state final : public handle_resource<CUevent> {
public:
    event_state(context_state& home, bool timing)
        : handle_resource{home, release_mode::at_once}, status{&home.status()}, timing_{timing} {}

    event_state(const driver_status& driver, CUevent borrowed) noexcept
        : handle_resource{borrowed}, status{&driver}, handed_out{true} {}

    [[nodiscard]] call_site site(std::string_view doing,
                                 std::source_location where) const noexcept {
        return {doing, context != nullptr ? context->ordinal() : call_site::no_device, where};
    }

    operation begin(std::string_view doing, std::source_location where) const {
        return {*status, site(doing, where), nullptr};
    }

    /// What the host knows to be done once it has seen this done.
    [[nodiscard]] stream_clock::point point() {
        return handed_out.load() ? stream_clock::point{} : recorded_at();
    }

    void record(stream_operation& op) {
        // A plain recording under capture only joins streams. It takes a node to take the time.
        if (op.capturing() && timing_) {
            op.take(*this, true);
            recorded_elsewhere.store(true);
            op.call(cu::EventRecordWithFlags, handle, op.stream(), CU_EVENT_RECORD_EXTERNAL);
        }
        const stream_clock::point now = op.capturing() ? stream_clock::point{} : op.line().now();
        op.call(cu::EventRecord, handle, op.stream());
        const std::scoped_lock lock{mutex_};
        point_ = now;
    }

    /// Makes later work in the stream wait for it, which may have the stream join a capture.
    void hold_up(stream_operation& op) {
        const stream_clock::point awaited = op.capturing() ? stream_clock::point{} : recorded_at();
        op.line().wait_for(handle, op);
        op.line().follow(awaited);
    }

    const driver_status* status;
    std::atomic<bool> handed_out{false};          ///< so other code may record it too
    std::atomic<bool> recorded_elsewhere{false};  ///< by a graph or another process

private:
    stream_clock::point recorded_at() {
        const std::scoped_lock lock{mutex_};
        return recorded_elsewhere.load() ? stream_clock::point{} : point_;
    }

    bool timing_ = false;
    std::mutex mutex_;
    stream_clock::point point_;
};

}  // namespace cudrive::inline v2::detail
