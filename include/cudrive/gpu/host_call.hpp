#pragma once

#include <cudrive/core/access.hpp>
#include <cudrive/gpu/detail/capture.hpp>
#include <cudrive/gpu/detail/stream_state.hpp>
#include <cudrive/gpu/stream.hpp>
#include <cudrive/lifetime/user_object.hpp>

#include <cuda.h>

#include <concepts>
#include <memory>
#include <source_location>
#include <type_traits>
#include <utility>

namespace cudrive::inline v2 {

namespace detail {

inline void enqueue_closure(std::unique_ptr<user_object> closure, CUstream stream,
                            const call_site& site) {
    if (is_capturing(stream, site)) {
        CUgraph graph = capture_of(stream, site).graph;
        if (graph == nullptr) site.fail(cu::LaunchHostFunc, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
        site.call(cu::LaunchHostFunc, stream, user_object::run,
                  attach(graph, std::move(closure), site));
        return;
    }
    // Unlike cuLaunchHostFunc, this calls back exactly once even if the context fails.
    const auto reached = [](CUstream /*stream*/, CUresult status, void* id) noexcept {
        if (status == CUDA_SUCCESS) user_object::run(id);
        user_object::hand_back(id);
    };
    user_object::lend(std::move(closure),
                      [&](void* id) { site.call(cu::StreamAddCallback, stream, reached, id, 0); });
}

}  // namespace detail

/// Queues `function`, to run on a driver thread unless the context fails first. It must not call
/// CUDA, and it holds up its stream and all other host calls. What it throws goes to the error
/// handler. It is destroyed once, never on a driver thread, so it may own buffers and streams.
/// If it is captured, it runs at every launch of the graph, and lives as long as any can happen.
template <class Function>
    requires std::invocable<std::decay_t<Function>&>
void host_call(const stream& on, Function&& function,
               std::source_location where = std::source_location::current()) {
    const detail::stream_ref& target = detail::access::state(on);
    const detail::stream_operation op{target, "queueing a host call", where};
    detail::enqueue_closure(
        detail::make_user_object(*target.context->device, std::forward<Function>(function)),
        target.handle, op);
}

}  // namespace cudrive::inline v2
