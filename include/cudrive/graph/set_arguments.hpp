/// Changes to one kernel node of an executable graph, for its later launches.
#pragma once

#include <cudrive/core/access.hpp>
#include <cudrive/core/error.hpp>
#include <cudrive/core/with_location.hpp>
#include <cudrive/driver/call_site.hpp>
#include <cudrive/graph/detail/graph_state.hpp>
#include <cudrive/graph/executable_graph.hpp>
#include <cudrive/graph/kernel_node.hpp>
#include <cudrive/graph/node.hpp>
#include <cudrive/kernel/detail/kernel_state.hpp>
#include <cudrive/kernel/detail/launch_arguments.hpp>
#include <cudrive/kernel/detail/launch_failure.hpp>
#include <cudrive/kernel/launch_config.hpp>

#include <cuda.h>

#include <concepts>
#include <source_location>
#include <system_error>
#include <type_traits>
#include <utility>

namespace cudrive::inline v2 {

namespace detail {

inline void set_kernel_node(executable_state& target, const untyped_kernel_node& node,
                            const launch_config& config, void** values, const call_site& site) {
    const kernel_state& kernel = *access::state(node.kernel());
    const CUDA_KERNEL_NODE_PARAMS_v2 params =
        kernel_params(target.source, kernel, config, values, site);
    CUgraphNode changed = target.own(node, site);
    const auto [shape, added] = target.reshaped.try_emplace(changed);  // first, since it can throw
    const CUresult result =
        try_call(cu::GraphExecKernelNodeSetParams, target.handle, changed, &params);
    if (result != CUDA_SUCCESS) {
        if (added) target.reshaped.erase(shape);
        fail_launch(cu::GraphExecKernelNodeSetParams, result, kernel, config, site);
    }
    shape->second = config;
}

inline launch_config shape_of(const executable_state& in, const graph_node& node,
                              std::source_location where) {
    if (const auto known = in.reshaped.find(node.native()); known != in.reshaped.end()) {
        return known->second;
    }
    if (in.updated) {
        refuse(std::errc::invalid_argument, where,
               "changing a kernel node: an update may have given it another shape or kernel, so "
               "use set_launch");
    }
    const CUDA_KERNEL_NODE_PARAMS_v2 p =
        kernel_params_of(node, graph_operation{ref_of(node).in, "inspecting a node", where});
    return {.grid = {p.gridDimX, p.gridDimY, p.gridDimZ},
            .block = {p.blockDimX, p.blockDimY, p.blockDimZ},
            .shared_bytes = p.sharedMemBytes};
}

}  // namespace detail

/// Has a node run its `kernel()` with a new grid, block, shared memory and arguments, which are
/// checked as by `launch`. Its other options, such as the cluster, stay as they were.
template <class Signature, class... Args>
void set_launch(detail::with_location<executable_graph> in, const kernel_node<Signature>& node,
                const launch_config& config, Args&&... args) {
    const detail::graph_operation op{in.state()->source, "changing a kernel node", in.where};
    detail::with_typed_arguments(
        std::type_identity<Signature>{},
        [&](void** values) { detail::set_kernel_node(*in.state(), node, config, values, op); },
        std::forward<Args>(args)...);
}

/// The same for an untyped kernel, with its arguments written out or as one list.
template <std::same_as<untyped_kernel_node> Node, class... Args>
void set_launch(detail::with_location<executable_graph> in, const Node& node,
                const launch_config& config, const Args&... args) {
    const detail::graph_operation op{in.state()->source, "changing a kernel node", in.where};
    detail::with_listed_arguments(
        *detail::access::state(node.kernel()), detail::to_list(args...), op,
        [&](void** values) { detail::set_kernel_node(*in.state(), node, config, values, op); });
}

/// `set_launch` with the shape that the node has now. After an `update` that is unknown, and
/// this throws until `set_launch` has given it one.
template <std::derived_from<untyped_kernel_node> Node, class... Args>
void set_arguments(detail::with_location<executable_graph> in, const Node& node, Args&&... args) {
    set_launch(in, node, detail::shape_of(*in.state(), node, in.where),
               std::forward<Args>(args)...);
}

}  // namespace cudrive::inline v2
