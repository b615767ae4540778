#pragma once

#include <cudrive/core/access.hpp>
#include <cudrive/core/error.hpp>
#include <cudrive/core/scope_guard.hpp>
#include <cudrive/driver/address.hpp>
#include <cudrive/graph/condition.hpp>
#include <cudrive/graph/detail/graph_state.hpp>
#include <cudrive/graph/kernel_node.hpp>
#include <cudrive/graph/node.hpp>
#include <cudrive/kernel/detail/launch_arguments.hpp>
#include <cudrive/kernel/detail/launch_attributes.hpp>
#include <cudrive/kernel/detail/launch_failure.hpp>
#include <cudrive/lifetime/graph_contents.hpp>
#include <cudrive/lifetime/use.hpp>
#include <cudrive/loader/driver_library.hpp>
#include <cudrive/memory/copy.hpp>
#include <cudrive/memory/detail/graph_memory.hpp>
#include <cudrive/memory/detail/pool_access.hpp>
#include <cudrive/memory/fill.hpp>
#include <cudrive/memory/span.hpp>

#include <cuda.h>

#include <cstddef>
#include <cstring>
#include <mutex>
#include <string_view>
#include <system_error>
#include <unordered_set>
#include <utility>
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

    [[nodiscard]] context_state& context() const noexcept { return *in_->root->context; }

    /// Calls one of the driver's `cuGraphAdd...Node`, which all begin alike.
    template <class Function, class... Args>
    graph_node add(const Function& function, Args... args) {
        return add_by([&](CUgraphNode& made) {
            call(function, &made, in_->handle, after_.data(), after_.size(), args...);
        });
    }

    graph_node kernel(const launch_command& command) {
        if (command.config.overlap_previous) {
            refuse(std::errc::invalid_argument, "overlap_previous needs a stream: capture it");
        }
        const CUDA_KERNEL_NODE_PARAMS_v2 params = kernel_params(context(), command, *this);
        const auto launch = [&](const auto& function, auto... args) {
            const CUresult result = try_call(function, args...);
            if (result != CUDA_SUCCESS)
                fail_launch(function, result, command.kernel, command.config, *this);
        };
        take(command.kernel.used_library());
        return add_by([&](CUgraphNode& made) {
            launch(cu::GraphAddKernelNode, &made, in_->handle, after_.data(), after_.size(),
                   &params);
            const scope_fail undo{[&] { cu::GraphDestroyNode(made); }};
            for (const CUlaunchAttribute& each : launch_attributes{command.config}) {
                launch(cu::GraphKernelNodeSetAttribute, made, each.id, &each.value);
            }
        });
    }

    graph_node child(const graph_ref& copied) {
        require_outermost(copied, *this);
        for (const kept_resource& each : copied.root->contents->kept) take(*each.held);
        in_->root->locks.add(copied.root->locks);
        if (copied.root->has_foreign_work()) in_->root->took_foreign_work = true;
        return add_by([&](CUgraphNode& made) {
            const std::scoped_lock lock{in_->root->locks};
            call(cu::GraphAddChildGraphNode, &made, in_->handle, after_.data(), after_.size(),
                 copied.handle);
        });
    }

    template <class T>
    allocation_node<T> allocate(std::size_t count) {
        if (count == 0 || count > std::size_t{PTRDIFF_MAX} / sizeof(T)) {
            refuse(std::errc::invalid_argument, "a node cannot allocate ", count, " elements of ",
                   sizeof(T), " bytes");
        }
        const ref<graph_allocation> memory = make_ref<graph_allocation>(context());
        take(*memory);
        CUDA_MEM_ALLOC_NODE_PARAMS params{};
        params.poolProps.allocType = CU_MEM_ALLOCATION_TYPE_PINNED;
        params.poolProps.location = location_of(context().device->handle);
        params.bytesize = count * sizeof(T);
        const graph_node made = add(cu::GraphAddMemAllocNode, &params);
        memory->set_address(params.dptr);
        return access::make<allocation_node<T>>(
            made, access::make<device_span<T>>(static_cast<T*>(to_pointer(params.dptr)), count,
                                               weak_ref<resource>{memory.get()}));
    }

    template <class T>
    graph_node free(const allocation_node<T>& allocated) {
        const used_resource memory = use(allocated.span(), *this);
        graph_node made = add(cu::GraphAddMemFreeNode, device_address(allocated.span().data()));
        if (ref_of(allocated).in.handle == in_->handle) {
            static_cast<graph_allocation*>(memory.used)->freed_by_node();
        }
        return made;
    }

    graph_node conditional(const graph_condition& steered_by,
                           cu::conditional_node_params::kind type, unsigned bodies) {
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
        cu::conditional_node_params params{.condition = steered_by.native(),
                                           .type = type,
                                           .size = bodies,
                                           .context = context().handle()};
        return add_by([&](CUgraphNode& made) {
            call(cu::GraphAddNode, &made, in_->handle, after_.data(), nullptr, after_.size(),
                 &params);
            in_->root->bodies[made].assign(params.bodies, params.bodies + bodies);
        });
    }

private:
    // Once the node is there, keeping what it uses cannot fail.
    template <class Make>
    graph_node add_by(Make make) {
        const graph_state& root = *in_->root;
        if (root.borrowed && !taken.empty())
            root.contents->share_with(root.handle, context(), *this);
        kept_resources& kept = root.contents->kept;
        const std::size_t needed = kept.size() + taken.size();
        if (needed > kept.capacity()) kept.reserve(2 * needed);
        CUgraphNode made = nullptr;
        make(made);
        for (ref<resource>& each : taken) kept.push_back({std::move(each), made});
        return access::make<graph_node>(node_ref{*in_, made});
    }

    const graph_ref* in_;
    std::vector<CUgraphNode> after_;
};

inline graph_node submit(node_builder& op, const launch_command& command) {
    return op.kernel(command);
}

inline CUDA_MEMCPY3D node_params(const copy_command& command, const call_site& site) {
    // Where the host cannot share managed memory with a running GPU, a node has to name a side.
    const auto type_of = [&](CUdeviceptr address) {
        return locate(address, site).managed != 0 ? CU_MEMORYTYPE_DEVICE : CU_MEMORYTYPE_UNIFIED;
    };
    CUDA_MEMCPY3D params{};
    params.srcMemoryType = type_of(command.from);
    params.dstMemoryType = type_of(command.to);
    params.srcDevice = command.from;
    params.dstDevice = command.to;
    params.WidthInBytes = command.bytes;
    params.Height = params.Depth = 1;
    return params;
}

inline CUDA_MEMSET_NODE_PARAMS node_params(const fill_command& command, const call_site& site) {
    const std::size_t unit = command.unit();
    if (!command.is_memset()) {
        site.refuse(std::errc::invalid_argument, "the value's bytes must repeat every ", unit,
                    "; for others, capture a fill");
    }
    CUDA_MEMSET_NODE_PARAMS params{command.to,           0, 0, static_cast<unsigned>(unit),
                                   command.bytes / unit, 1};
    std::memcpy(&params.value, command.pattern.data(), unit);
    return params;
}

inline graph_node submit(node_builder& op, const copy_command& command) {
    if (command.bytes == 0) return op.add(cu::GraphAddEmptyNode);
    const CUDA_MEMCPY3D params = node_params(command, op);
    return op.add(cu::GraphAddMemcpyNode, &params, op.context().handle());
}

inline graph_node submit(node_builder& op, const fill_command& command) {
    if (command.bytes == 0) return op.add(cu::GraphAddEmptyNode);
    const CUDA_MEMSET_NODE_PARAMS params = node_params(command, op);
    return op.add(cu::GraphAddMemsetNode, &params, op.context().handle());
}

}  // namespace cudrive::inline v2::detail
