/// Simulated streams and events.
#pragma once

#include <cudrive/sim/detail/address_space.hpp>
#include <cudrive/sim/detail/call.hpp>
#include <cudrive/sim/detail/device_api.hpp>
#include <cudrive/sim/detail/engine.hpp>
#include <cudrive/sim/detail/exports.hpp>
#include <cudrive/sim/detail/objects.hpp>

#include <cuda.h>

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>

namespace cudrive::inline v2::detail::simulated {

inline void create_stream(call& c, CUstream* handle, unsigned flags, int priority) {
    CUstream& result = out(handle);
    c.wait_for_full_streams();
    const std::shared_ptr<stream> made = c.new_stream(c.current());
    // The driver gets the memory for so many at a time.
    constexpr std::size_t streams_a_batch = 43;
    if (c.m.streams.objects.size() >= c.m.most_streams) {
        ++c.m.most_streams;
        if (c.m.most_streams % streams_a_batch == 0) c.stop_and_wait_for(*made->home);
    }
    made->blocking = (flags & unsigned{CU_STREAM_NON_BLOCKING}) == 0;
    made->priority = std::clamp(priority, highest_priority, 0);
    result = c.m.streams.add(made->id, made);
}

/// Where a stream ends, for a query or a wait.
inline point observe(call& c, CUstream handle) {
    const std::shared_ptr<stream> line = c.stream_at(handle);
    call::refuse_capture(*line);
    c.disturb_captures();
    return end_of(line);
}

inline point observe(call& c, CUevent handle) {
    const std::shared_ptr<event> mark = c.m.events.get(handle);
    c.once_free(mark->at.in);
    mark->home->require_healthy();
    require(!mark->captured, CUDA_ERROR_CAPTURED_EVENT, "The event was recorded in a capture");
    c.disturb_captures();
    return mark->at;
}

inline CUresult query(const point& at) noexcept {
    return reached(at) ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

inline void synchronize(call& c, const point& at) {
    c.wait_for(at);
    if (at.in) at.in->home->require_healthy();
}

/// A stream that waits for a captured event joins that capture.
inline void wait_for_event(call& c, const std::shared_ptr<stream>& line, const event& mark) {
    if (!mark.captured) {
        if (line->capturing && mark.at.in) line->capturing->invalidated = true;
        require(!line->capturing || !mark.at.in, CUDA_ERROR_STREAM_CAPTURE_ISOLATION,
                "A capture cannot wait for work outside it");
        if (!line->capturing) c.enqueue(line, {.after = {mark.at}});
        return;
    }
    require(!mark.captured->ended, CUDA_ERROR_INVALID_VALUE, "The event's capture is over");
    require(!line->legacy, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "It is the legacy stream");
    if (!line->capturing) {
        c.m.captures.push_back(line);
        line->capturing = mark.captured;
        line->tails.clear();
    }
    require(line->capturing == mark.captured, CUDA_ERROR_STREAM_CAPTURE_MERGE,
            "Two captures cannot be merged");
    for (const std::size_t tail : mark.tails) {
        if (std::ranges::count(line->tails, tail) == 0) line->tails.push_back(tail);
    }
}

inline operation host_run(CUhostFn function, void* user) {
    require(function != nullptr, CUDA_ERROR_INVALID_VALUE, "The function is null");
    return {.on_host =
                [=](CUresult status) {
                    if (status == CUDA_SUCCESS) function(user);
                },
            .kind = CU_GRAPH_NODE_TYPE_HOST};
}

inline void export_streams(export_table& table) {
    table.add("cuStreamCreate", [](call& c, CUstream* handle, unsigned flags) {
        create_stream(c, handle, flags, 0);
    });
    table.add("cuStreamCreateWithPriority",
              [](call& c, CUstream* handle, unsigned flags, int priority) {
                  create_stream(c, handle, flags, priority);
              });
    table.add("cuStreamDestroy_v2", [](call& c, CUstream handle) {
        c.wait_for_full_streams();
        const std::shared_ptr<stream> line = c.m.streams.take(handle);
        std::erase(c.m.captures, line);
        close(*line);
        line->home->require_healthy();
    });
    table.add("cuStreamGetCtx", [](call& c, CUstream handle, CUcontext* home) {
        require(!c.stream_at(handle)->home->primary || c.m.options.driver_version >= 13000,
                CUDA_ERROR_NOT_SUPPORTED, "The stream is a green context's");
        out(home) = decltype(c.m.contexts)::handle(c.stream_at(handle)->home->id);
    });
    table.add("cuStreamGetId", [](call& c, CUstream handle, unsigned long long* id) {
        out(id) = c.stream_at(handle)->id;
    });
    table.add("cuStreamGetPriority", [](call& c, CUstream handle, int* priority) {
        out(priority) = c.stream_at(handle)->priority;
    });
    table.add("cuStreamQuery", [](call& c, CUstream handle) { return query(observe(c, handle)); });
    table.add("cuStreamSynchronize",
              [](call& c, CUstream handle) { synchronize(c, observe(c, handle)); });
    table.add("cuStreamWaitEvent", [](call& c, CUstream handle, CUevent awaited, unsigned) {
        wait_for_event(c, c.stream_at(handle), *c.m.events.get(awaited));
    });
    table.add("cuLaunchHostFunc", [](call& c, CUstream handle, CUhostFn function, void* user) {
        c.enqueue(c.stream_at(handle), host_run(function, user));
    });
    table.add("cuStreamAddCallback", [](call& c, CUstream handle, CUstreamCallback callback,
                                        void* user, unsigned) {
        require(callback != nullptr, CUDA_ERROR_INVALID_VALUE, "The callback is null");
        const std::shared_ptr<stream> line = c.stream_at(handle);
        call::refuse_capture(*line);
        c.enqueue(line, {.on_host = [=](CUresult status) { callback(handle, status, user); }});
    });
}

/// Gives a timed event its next time, which is noted when the result runs.
inline operation stamp(event& mark) {
    if (!mark.time) return {};
    mark.time = std::make_shared<double>();
    return {.on_device = [time = mark.time] {
        const auto now = std::chrono::steady_clock::now().time_since_epoch();
        *time = std::chrono::duration<double, std::milli>{now}.count();
    }};
}

inline void record_event(call& c, CUevent handle, CUstream on) {
    const std::shared_ptr<stream> line = c.stream_at(on);
    const std::shared_ptr<event> mark = c.m.events.get(handle);
    require(&mark->home->root() == &line->home->root(), CUDA_ERROR_INVALID_HANDLE,
            "The event and the stream are in different contexts");
    mark->captured = line->capturing;
    mark->tails = line->tails;
    if (mark->captured) return;
    // A blocking stream needs an operation for its implicit waits.
    if (mark->time || line->blocking) c.enqueue(line, stamp(*mark));
    mark->at = end_of(line);
}

inline void export_events(export_table& table) {
    table.add("cuEventCreate", [](call& c, CUevent* handle, unsigned flags) {
        CUevent& result = out(handle);
        auto made = std::make_shared<event>();
        made->home = c.current();
        made->interprocess = (flags & unsigned{CU_EVENT_INTERPROCESS}) != 0;
        if ((flags & unsigned{CU_EVENT_DISABLE_TIMING}) == 0)
            made->time = std::make_shared<double>();
        result = c.m.events.add(c.m.new_id(), std::move(made));
    });
    table.add("cuEventDestroy_v2", [](call& c, CUevent handle) {
        c.once_free(c.m.events.get(handle)->at.in);
        c.m.events.take(handle)->home->require_healthy();
    });
    table.add("cuEventRecord",
              [](call& c, CUevent handle, CUstream on) { record_event(c, handle, on); });
    table.add("cuEventRecordWithFlags", [](call& c, CUevent handle, CUstream on, unsigned flags) {
        if (flags != CU_EVENT_RECORD_EXTERNAL) return record_event(c, handle, on);
        const std::shared_ptr<stream> line = c.stream_at(on);
        require(line->capturing != nullptr, CUDA_ERROR_ILLEGAL_STATE, "It is not being captured");
        c.enqueue(line, {.kind = CU_GRAPH_NODE_TYPE_EVENT_RECORD}, c.m.events.get(handle));
    });
    table.add("cuEventQuery", [](call& c, CUevent handle) { return query(observe(c, handle)); });
    table.add("cuEventSynchronize",
              [](call& c, CUevent handle) { synchronize(c, observe(c, handle)); });

    const auto elapsed = [](call& c, float* milliseconds, CUevent from, CUevent to) {
        const std::shared_ptr<event> start = c.m.events.get(from);
        const std::shared_ptr<event> end = c.m.events.get(to);
        require(start->time && end->time && start->at.in && end->at.in, CUDA_ERROR_INVALID_HANDLE,
                "An event has no timing, or was never recorded");
        if (!reached(observe(c, from)) || !reached(observe(c, to))) return CUDA_ERROR_NOT_READY;
        out(milliseconds) = static_cast<float>(*end->time - *start->time);
        return CUDA_SUCCESS;
    };
    table.add("cuEventElapsedTime", elapsed);
    table.add("cuEventElapsedTime_v2", elapsed, {.version = 12080});
}

}  // namespace cudrive::inline v2::detail::simulated
