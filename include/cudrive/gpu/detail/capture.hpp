/// Ties objects to a graph, or to a capture that is under way, whoever began it.
#pragma once

#include <cudrive/core/scope_guard.hpp>
#include <cudrive/gpu/detail/stream_state.hpp>
#include <cudrive/lifetime/user_object.hpp>

#include <cuda.h>

#include <memory>
#include <utility>

namespace cudrive::inline v2::detail {

struct capture_info {
    CUgraph graph = nullptr;  ///< null if the stream has no capture, or a broken one
    cuuint64_t id = 0;
};

inline capture_info capture_of(CUstream stream, const call_site& site) {
    CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
    capture_info found;
    site.call(cu::StreamGetCaptureInfo, stream, &status, &found.id, &found.graph, nullptr, nullptr);
    return status == CU_STREAM_CAPTURE_STATUS_ACTIVE ? found : capture_info{};
}

/// Keeps `lent` until `graph`, its copies, what was instantiated from them and their launches are
/// all gone. Returns its id.
inline void* attach(CUgraph graph, std::unique_ptr<user_object> lent, const call_site& site) {
    const relaxed_capture relaxed;
    CUuserObject object = nullptr;
    void* id = user_object::lend(std::move(lent), [&](void* fresh) {
        site.call(cu::UserObjectCreate, &object, fresh, user_object::hand_back, 1,
                  CU_USER_OBJECT_NO_DESTRUCTOR_SYNC);
    });
    const scope_fail undo{[&] { cu::UserObjectRelease(object, 1); }};
    site.call(cu::GraphRetainUserObject, graph, object, 1, CU_GRAPH_USER_OBJECT_MOVE);
    return id;
}

template <class Owner>
[[gnu::cold]] void lend_to_capture(const stream_ref& target, const Owner& owner,
                                   const call_site& site) {
    if (CUgraph graph = capture_of(target.handle, site).graph) {
        attach(graph, make_user_object(*target.context->device, owner), site);
    }
}

/// If `target` is being captured, has the graph keep a copy of `owner`. If not, this is one query.
template <class Owner>
inline void keep_for_capture(const stream_ref& target, const Owner& owner, const call_site& site) {
    if (is_capturing(target.handle, site)) lend_to_capture(target, owner, site);
}

}  // namespace cudrive::inline v2::detail
