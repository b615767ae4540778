/// Simulated captures, and the objects that graphs keep for their users.
#pragma once

#include <cudrive/core/immovable.hpp>
#include <cudrive/core/thread_marks.hpp>
#include <cudrive/sim/detail/call.hpp>
#include <cudrive/sim/detail/exports.hpp>
#include <cudrive/sim/detail/graph_store.hpp>
#include <cudrive/sim/detail/objects.hpp>

#include <cuda.h>

#include <algorithm>
#include <cstddef>
#include <memory>
#include <utility>
#include <vector>

namespace cudrive::inline v2::detail::simulated {

inline CUstreamCaptureStatus capture_status(const stream& line) noexcept {
    if (!line.capturing) return CU_STREAM_CAPTURE_STATUS_NONE;
    return line.capturing->invalidated ? CU_STREAM_CAPTURE_STATUS_INVALIDATED
                                       : CU_STREAM_CAPTURE_STATUS_ACTIVE;
}

/// Whether all that was captured comes before the end of the stream that began it.
inline bool all_joined(const graph& captured, const stream& origin) {
    std::vector<bool> joined(captured.nodes.size());
    for (const std::size_t tail : origin.tails) joined[tail] = true;
    for (std::size_t i = joined.size(); i-- > 0;) {
        if (!joined[i]) return false;
        for (const std::size_t earlier : captured.nodes[i].after) joined[earlier] = true;
    }
    return true;
}

inline void end_capture(call& c, CUstream handle, CUgraph& result) {
    const std::shared_ptr<stream> line = c.stream_at(handle);
    const std::shared_ptr<capture> ending = line->capturing;
    require(ending != nullptr, CUDA_ERROR_ILLEGAL_STATE, "It is not being captured");
    require(ending->origin == line.get(), CUDA_ERROR_STREAM_CAPTURE_UNMATCHED,
            "Another stream began the capture");
    require(ending->thread == c.me.id || ending->mode == CU_STREAM_CAPTURE_MODE_RELAXED,
            CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD, "Another thread began the capture");
    for (const auto& each : c.m.captures) {
        if (each->capturing == ending) each->capturing.reset();
    }
    std::erase_if(c.m.captures, [](const auto& each) { return !each->capturing; });
    ending->ended = true;

    const std::shared_ptr<graph> made = std::move(ending->into);
    const bool joined = all_joined(*made, *line);
    const bool whole = joined && !ending->invalidated;
    result = whole ? handle_of(*made) : nullptr;
    if (!whole) c.m.graphs.take(handle_of(*made));
    require(!ending->invalidated, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED,
            "An earlier call invalidated the capture");
    require(joined, CUDA_ERROR_STREAM_CAPTURE_UNJOINED, "A stream of the capture was not joined");
}

/// Its function runs wherever the last owner lets go, perhaps under the machine's lock.
struct user_object final : other_object, immovable {
    user_object(CUhostFn function, void* argument) noexcept : destroy{function}, user{argument} {}

    ~user_object() override {
        const scoped_mark inside{this_thread().in_callback};
        destroy(user);
    }

    CUhostFn destroy;
    void* user;
};

inline void export_captures(export_table& table) {
    table.add("cuThreadExchangeStreamCaptureMode",
              [](call& c, CUstreamCaptureMode* mode) { std::swap(out(mode), c.me.capture_mode); });
    table.add("cuStreamBeginCapture_v2", [](call& c, CUstream handle, CUstreamCaptureMode mode) {
        const std::shared_ptr<stream> line = c.stream_at(handle);
        require(!line->legacy, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "It is the legacy stream");
        require(!line->capturing, CUDA_ERROR_ILLEGAL_STATE, "It is being captured already");
        c.m.captures.push_back(line);
        line->tails.clear();
        line->capturing = std::make_shared<capture>(
            capture{.mode = mode, .thread = c.me.id, .into = new_graph(c.m), .origin = line.get()});
    });
    table.add("cuStreamIsCapturing", [](call& c, CUstream handle, CUstreamCaptureStatus* status) {
        out(status) = capture_status(*c.stream_at(handle));
    });
    table.add("cuStreamGetCaptureInfo_v2",
              [](call& c, CUstream handle, CUstreamCaptureStatus* status, cuuint64_t* id,
                 CUgraph* into, const CUgraphNode** tails, std::size_t* count) {
                  const std::shared_ptr<stream> line = c.stream_at(handle);
                  out(status) = capture_status(*line);
                  if (*status != CU_STREAM_CAPTURE_STATUS_ACTIVE) return;
                  if (id != nullptr) *id = line->capturing->into->id;
                  if (into != nullptr) *into = handle_of(*line->capturing->into);
                  if (tails == nullptr) return;
                  line->tail_handles.clear();
                  for (const std::size_t place : line->tails) {
                      line->tail_handles.push_back(handle_of(*line->capturing->into, place));
                  }
                  *tails = line->tail_handles.data();
                  out(count) = line->tails.size();
              });
    table.add("cuStreamEndCapture",
              [](call& c, CUstream handle, CUgraph* made) { end_capture(c, handle, out(made)); });

    table.add("cuUserObjectCreate", [](call& c, CUuserObject* handle, void* user, CUhostFn destroy,
                                       unsigned references, unsigned) {
        require(references == 1, CUDA_ERROR_NOT_SUPPORTED, "It takes one reference only");
        CUuserObject& result = out(handle);
        result = static_cast<CUuserObject>(
            c.m.others.add(c.m.new_id(), std::make_shared<user_object>(destroy, user)));
    });
    table.add("cuUserObjectRelease",
              [](call& c, CUuserObject handle, unsigned) { c.m.others.take(handle); });
    table.add("cuGraphRetainUserObject",
              [](call& c, CUgraph owner, CUuserObject handle, unsigned, unsigned flags) {
                  graph_at(c.m, owner).user_objects.push_back(c.other<user_object>(handle));
                  if (flags == CU_GRAPH_USER_OBJECT_MOVE) c.m.others.take(handle);
              });
}

}  // namespace cudrive::inline v2::detail::simulated
