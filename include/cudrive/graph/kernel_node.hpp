#pragma once

#include <cudrive/core/access.hpp>
#include <cudrive/driver/call_site.hpp>
#include <cudrive/driver/context_state.hpp>
#include <cudrive/graph/detail/graph_state.hpp>
#include <cudrive/graph/node.hpp>
#include <cudrive/kernel/detail/kernel_state.hpp>
#include <cudrive/kernel/detail/launch_arguments.hpp>
#include <cudrive/kernel/detail/launch_failure.hpp>
#include <cudrive/kernel/detail/symbols.hpp>
#include <cudrive/kernel/kernel.hpp>
#include <cudrive/kernel/launch_config.hpp>
#include <cudrive/kernel/untyped_kernel.hpp>

#include <cuda.h>

#include <source_location>
#include <string>
#include <system_error>

namespace cudrive::inline v2 {

namespace detail {

inline CUDA_KERNEL_NODE_PARAMS_v2 kernel_params_of(const graph_node& node, const call_site& site) {
    if (node.kind(site.where) != node_kind::kernel) {
        site.refuse(std::errc::invalid_argument, "it is not a kernel node");
    }
    CUDA_KERNEL_NODE_PARAMS_v2 params{};
    site.call(cu::GraphKernelNodeGetParams, node.native(), &params);
    return params;
}

inline CUDA_KERNEL_NODE_PARAMS_v2 kernel_params(const context_state& in,
                                                const launch_command& command,
                                                const call_site& site) {
    const auto& [kernel, config, values] = command;
    const dims& grid = config.grid;
    const dims& block = config.block;
    if (is_empty(grid)) {
        site.refuse(std::errc::invalid_argument,
                    "a node's grid cannot be empty: leave the node out, or disable it");
    }
    CUDA_KERNEL_NODE_PARAMS_v2 params{
        nullptr, grid.x,  grid.y,        grid.z,
        block.x, block.y, block.z,       checked_shared_bytes(config, site),
        values,  nullptr, kernel.handle, in.handle()};
    if (&in == kernel.context || kernel.handle == nullptr) params.func = kernel.function;
    return params;
}

}  // namespace detail

/// Whether `node` is a kernel node, and its graph has it run `function`.
[[nodiscard]] inline bool runs_kernel(
    const graph_node& node, const untyped_kernel& function,
    std::source_location where = std::source_location::current()) {
    if (node.kind(where) != node_kind::kernel) return false;
    const detail::graph_operation op{detail::ref_of(node).in, "inspecting a node", where};
    const CUDA_KERNEL_NODE_PARAMS_v2 actual = detail::kernel_params_of(node, op);
    CUfunction loaded = detail::access::state(function)->function;
    if (function.native() == nullptr) return actual.func == loaded;
    op.call(detail::cu::KernelGetFunction, &loaded, function.native());
    return actual.func == loaded || actual.kern == function.native();
}

/// The name in the source of the kernel that `node` runs, whoever launched that. Throws for
/// another kind of node. Needs a driver for CUDA 12.3.
[[nodiscard]] inline std::string kernel_name(
    const graph_node& node, std::source_location where = std::source_location::current()) {
    const detail::graph_operation op{detail::ref_of(node).in, "reading a node's kernel", where};
    const char* name = nullptr;
    op.call(detail::cu::FuncGetName, &name, detail::kernel_params_of(node, op).func);
    return detail::source_name(name);
}

/// A node that runs an `untyped_kernel`.
class untyped_kernel_node : public graph_node {
public:
    /// Names the kernel of a node that was listed, as from a capture. Throws if it runs another.
    untyped_kernel_node(const graph_node& node, const untyped_kernel& function,
                        std::source_location where = std::source_location::current())
        : graph_node{node}, kernel_{function} {
        const detail::graph_operation op{detail::ref_of(node).in, "naming a node's kernel", where};
        (void)detail::kernel_params_of(node, op);  // it throws for another kind of node
        if (!runs_kernel(node, function, where))
            op.refuse(std::errc::invalid_argument, "it does not run '", function.name(), "'");
    }

    /// The kernel that it runs.
    [[nodiscard]] const untyped_kernel& kernel() const noexcept { return kernel_; }

private:
    friend detail::access;
    template <class Signature>
    friend class kernel_node;

    // For a node that was just made from `function`.
    untyped_kernel_node(const untyped_kernel& function, const graph_node& made) noexcept
        : graph_node{made}, kernel_{function} {}

    untyped_kernel kernel_;
};

/// A node that runs a `kernel<Signature>`, so that new arguments are checked at compile time.
template <class Signature>
class kernel_node : public untyped_kernel_node {
public:
    /// Names the kernel of a node that was listed, as from a capture. Throws if it runs another.
    kernel_node(const graph_node& node, const cudrive::kernel<Signature>& function,
                std::source_location where = std::source_location::current())
        : untyped_kernel_node{node, function.untyped(), where} {}

private:
    friend detail::access;

    kernel_node(const untyped_kernel& function, const graph_node& made) noexcept
        : untyped_kernel_node{function, made} {}
};

}  // namespace cudrive::inline v2
