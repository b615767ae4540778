/// Changes to one kernel node of an executable graph, for its later launches.
#pragma once

#include <cudrive/core/access.hpp>
#include <cudrive/core/error.hpp>
#include <cudrive/core/with_location.hpp>
#include <cudrive/driver/call_site.hpp>
#include <cudrive/graph/detail/executable_state.hpp>
#include <cudrive/graph/detail/graph_state.hpp>
#include <cudrive/graph/executable_graph.hpp>
#include <cudrive/graph/kernel_node.hpp>
#include <cudrive/graph/node.hpp>
#include <cudrive/kernel/detail/launch_arguments.hpp>
#include <cudrive/kernel/detail/launch_failure.hpp>
#include <cudrive/kernel/launch_config.hpp>

#include <cuda.h>

#include <concepts>
#include <optional>
#include <source_location>
#include <system_error>
#include <utility>

namespace cudrive::inline v2 {

namespace detail {

/// The target of a launch that replaces a node's.
struct node_change : graph_operation {
    node_change(const with_location<executable_graph>& of, const graph_node& changed)
        : graph_operation{*of.state()->context, "changing a kernel node", of.where},
          in{*of.state()},
          node{in.handle_of(changed, *this)} {}

    executable_state& in;
    CUgraphNode node;
};

inline void submit(node_change& op, const launch_command& command) {
    const CUDA_KERNEL_NODE_PARAMS_v2 params = kernel_params(*op.in.context, command, op);
    op.take(command.kernel.used_library());
    op.in.change(op.node, command.config, op, [&] {
        const CUresult result =
            try_call(cu::GraphExecKernelNodeSetParams, op.in.handle, op.node, &params);
        if (result == CUDA_SUCCESS) return;
        fail_launch(cu::GraphExecKernelNodeSetParams, result, command.kernel, command.config, op);
    });
}

inline launch_config shape_of(const executable_state& in, const graph_node& node,
                              std::source_location where) {
    if (const std::optional<launch_config> known = in.shape_of(node.native())) return *known;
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
    detail::node_change op{in, node};
    detail::submit_launch<Signature>(op, *detail::access::state(node.kernel()), config,
                                     std::forward<Args>(args)...);
}

/// The same for an untyped kernel, with its arguments written out or as one list.
template <std::same_as<untyped_kernel_node> Node, class... Args>
void set_launch(detail::with_location<executable_graph> in, const Node& node,
                const launch_config& config, const Args&... args) {
    detail::node_change op{in, node};
    detail::submit_launch<void>(op, *detail::access::state(node.kernel()), config, args...);
}

/// `set_launch` with the shape that the node has now. After an `update` that is unknown, and
/// this throws until `set_launch` has given it one.
template <std::derived_from<untyped_kernel_node> Node, class... Args>
void set_arguments(detail::with_location<executable_graph> in, const Node& node, Args&&... args) {
    set_launch(in, node, detail::shape_of(*in.state(), node, in.where),
               std::forward<Args>(args)...);
}

}  // namespace cudrive::inline v2
