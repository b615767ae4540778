#pragma once

#include <cudrive/core/access.hpp>
#include <cudrive/core/error.hpp>
#include <cudrive/core/scope_guard.hpp>
#include <cudrive/driver/address.hpp>
#include <cudrive/driver/call_site.hpp>
#include <cudrive/graph/condition.hpp>
#include <cudrive/graph/detail/graph_state.hpp>
#include <cudrive/graph/kernel_node.hpp>
#include <cudrive/graph/node.hpp>
#include <cudrive/kernel/detail/kernel_state.hpp>
#include <cudrive/kernel/detail/launch_attributes.hpp>
#include <cudrive/kernel/detail/launch_failure.hpp>
#include <cudrive/kernel/launch_config.hpp>
#include <cudrive/kernel/untyped_kernel.hpp>
#include <cudrive/loader/driver_library.hpp>
#include <cudrive/memory/detail/pool_access.hpp>
#include <cudrive/memory/fill.hpp>

#include <cuda.h>

#include <cstddef>
#include <cstring>
#include <span>
#include <string_view>
#include <system_error>
#include <unordered_set>
#include <vector>

namespace cudrive::inline v2::detail {

inline CUgraphNode handle_in(const graph_ref& in, const graph_node& node, const call_site& site) {
    if (ref_of(node).in.handle != in.handle) {
        site.refuse(std::errc::invalid_argument, "a node that it names is in another graph");
    }
    return node.native();
}

/// The adding of one node: all of it that does not depend on types.
class node_builder : public graph_operation {
public:
    node_builder(const graph_ref& to, const graph_dependencies& after, std::string_view action)
        : graph_operation{to, action, access::state(after).where}, in_{&to} {
        std::unordered_set<CUgraphNode> seen;  // the driver refuses one that is named twice
        for (const graph_node& each : access::state(after).nodes) {
            if (seen.insert(each.native()).second) after_.push_back(handle_in(to, each, *this));
        }
    }

    /// Calls one of the driver's `cuGraphAdd...Node`, which all begin alike.
    template <class Function, class... Args>
    graph_node add(const Function& function, Args... args) const {
        CUgraphNode made = nullptr;
        call(function, &made, in_->handle, after_.data(), after_.size(), args...);
        return node(made);
    }

    graph_node kernel(const untyped_kernel& bound, const launch_config& config,
                      void** values) const {
        const kernel_state& state = *access::state(bound);
        if (config.overlap_previous) {
            refuse(std::errc::invalid_argument, "overlap_previous needs a stream: capture it");
        }
        const CUDA_KERNEL_NODE_PARAMS_v2 params = kernel_params(*in_, state, config, values, *this);
        in_->keep(bound, *this);
        CUgraphNode made = nullptr;
        const CUresult result = try_call(cu::GraphAddKernelNode, &made, in_->handle, after_.data(),
                                         after_.size(), &params);
        if (result != CUDA_SUCCESS)
            fail_launch(cu::GraphAddKernelNode, result, state, config, *this);
        const scope_fail undo{[&] { cu::GraphDestroyNode(made); }};
        for (const CUlaunchAttribute& each : launch_attributes{config}) {
            const CUresult set =
                try_call(cu::GraphKernelNodeSetAttribute, made, each.id, &each.value);
            if (set == CUDA_SUCCESS) continue;
            fail_launch(cu::GraphKernelNodeSetAttribute, set, state, config, *this);
        }
        return node(made);
    }

    graph_node copy(const void* from, void* to, std::size_t bytes) const {
        if (bytes == 0) return add(cu::GraphAddEmptyNode);
        CUDA_MEMCPY3D params{};
        params.srcMemoryType = params.dstMemoryType = CU_MEMORYTYPE_UNIFIED;
        params.srcDevice = device_address(from);
        params.dstDevice = device_address(to);
        params.WidthInBytes = bytes;
        params.Height = params.Depth = 1;
        return add(cu::GraphAddMemcpyNode, &params, context());
    }

    graph_node fill(void* to, std::size_t bytes, std::span<const std::byte> pattern) const {
        if (bytes == 0) return add(cu::GraphAddEmptyNode);
        const std::size_t unit = memset_unit(device_address(to), pattern);
        if (!repeats(pattern, unit)) {
            refuse(std::errc::invalid_argument, "the value's bytes must repeat every ", unit,
                   "; for others, capture a fill");
        }
        CUDA_MEMSET_NODE_PARAMS params{device_address(to), 0, 0, static_cast<unsigned>(unit),
                                       bytes / unit,       1};
        std::memcpy(&params.value, pattern.data(), unit);
        return add(cu::GraphAddMemsetNode, &params, context());
    }

    graph_node allocate(std::size_t count, std::size_t element_size, void*& memory) const {
        if (count == 0 || count > std::size_t{PTRDIFF_MAX} / element_size) {
            refuse(std::errc::invalid_argument, "a node cannot allocate ", count, " elements of ",
                   element_size, " bytes");
        }
        CUDA_MEM_ALLOC_NODE_PARAMS params{};
        params.poolProps.allocType = CU_MEM_ALLOCATION_TYPE_PINNED;
        params.poolProps.location = location_of(in_->root->context->device->handle);
        params.bytesize = count * element_size;
        graph_node made = add(cu::GraphAddMemAllocNode, &params);
        memory = to_pointer(params.dptr);
        return made;
    }

    graph_node conditional(const graph_condition& steered_by,
                           cu::conditional_node_params::kind type, unsigned bodies) const {
        if (access::state(steered_by).handle != in_->handle) {
            refuse(std::errc::invalid_argument, "the condition was made by another graph");
        }
        if (constexpr unsigned most = 65536; bodies == 0 || bodies > most) {
            refuse(std::errc::invalid_argument, "it needs at least one case, and at most ", most);
        }
        const bool is_newer = bodies > 1 || type == cu::conditional_node_params::switch_kind;
        if (is_newer && driver_library.version() < 12080) {
            refuse(std::errc::not_supported, "it needs a driver for CUDA 12.8 or later");
        }
        cu::conditional_node_params params{
            .condition = steered_by.native(), .type = type, .size = bodies, .context = context()};
        CUgraphNode made = nullptr;
        call(cu::GraphAddNode, &made, in_->handle, after_.data(), nullptr, after_.size(), &params);
        in_->root->bodies[made].assign(params.bodies, params.bodies + bodies);
        return node(made);
    }

private:
    [[nodiscard]] CUcontext context() const noexcept { return in_->root->context->handle(); }

    [[nodiscard]] graph_node node(CUgraphNode made) const noexcept {
        return access::make<graph_node>(node_ref{*in_, made});
    }

    const graph_ref* in_;
    std::vector<CUgraphNode> after_;
};

}  // namespace cudrive::inline v2::detail
