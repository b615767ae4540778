/// Changes to one node of an executable graph, for its later launches.
#pragma once

#include <cudrive/core/access.hpp>
#include <cudrive/core/error.hpp>
#include <cudrive/core/with_location.hpp>
#include <cudrive/driver/call_site.hpp>
#include <cudrive/graph/detail/executable_state.hpp>
#include <cudrive/graph/detail/graph_state.hpp>
#include <cudrive/graph/detail/node_builder.hpp>
#include <cudrive/graph/executable_graph.hpp>
#include <cudrive/graph/kernel_node.hpp>
#include <cudrive/graph/node.hpp>
#include <cudrive/kernel/detail/launch_arguments.hpp>
#include <cudrive/kernel/detail/launch_failure.hpp>
#include <cudrive/kernel/launch_config.hpp>
#include <cudrive/memory/copy.hpp>
#include <cudrive/memory/fill.hpp>
#include <cudrive/memory/memory_concepts.hpp>

#include <cuda.h>

#include <concepts>
#include <cstddef>
#include <optional>
#include <source_location>
#include <string_view>
#include <system_error>
#include <type_traits>
#include <utility>

namespace cudrive::inline v2 {

namespace detail {

/// The target of a command that replaces a node's.
struct node_change : graph_operation {
    node_change(const with_location<executable_graph>& of, const graph_node& changed,
                std::string_view action = "changing a kernel node")
        : graph_operation{*of.state()->context, action, of.where},
          in{*of.state()},
          node{in.handle_of(changed, *this)} {}

    /// For a copy or a fill.
    template <class Params>
    void repoint(
        const api::entry_point<CUresult(CUgraphExec, CUgraphNode, const Params*, CUcontext)>& set,
        const Params& params, std::size_t bytes) {
        if (bytes == 0) {
            refuse(std::errc::invalid_argument, "a node cannot write nothing: disable it");
        }
        in.change(node, std::nullopt, *this, [&] {
            const CUresult result = try_call(set, in.handle, node, &params, in.context->handle());
            if (result == CUDA_SUCCESS) return;
            fail(set, result, " (it must be such a node, and its memory of the kinds that it had)");
        });
    }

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

inline void submit(node_change& op, const copy_command& command) {
    op.repoint(cu::GraphExecMemcpyNodeSetParams, node_params(command, op), command.bytes);
}

inline void submit(node_change& op, const fill_command& command) {
    op.repoint(cu::GraphExecMemsetNodeSetParams, node_params(command, op), command.bytes);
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

/// Has a copy node copy between other memory, of any size but zero. Each side must stay the kind of
/// memory that it was, on the same device.
template <gpu_memory From, gpu_memory To>
    requires copyable_to<From, To>
void set_copy(detail::with_location<executable_graph> in, const graph_node& node, From&& from,
              To&& to) {
    detail::node_change op{in, node, "changing a copy node"};
    detail::submit_copy(op, from, to);
}

/// Has a fill node write another value, or other memory of the same kind, as `add_fill` takes them.
/// The driver may refuse a size that is much larger.
template <gpu_memory Memory>
    requires(!std::is_const_v<detail::element_of<Memory>>)
void set_fill(detail::with_location<executable_graph> in, const graph_node& node, Memory&& memory,
              const detail::fill_value<Memory>& value) {
    detail::node_change op{in, node, "changing a fill node"};
    detail::submit_fill(op, memory, value);
}

}  // namespace cudrive::inline v2
