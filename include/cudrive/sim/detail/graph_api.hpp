/// Building and inspecting simulated graphs.
#pragma once

#include <cudrive/sim/detail/call.hpp>
#include <cudrive/sim/detail/exports.hpp>
#include <cudrive/sim/detail/graph_store.hpp>
#include <cudrive/sim/detail/kernel_api.hpp>
#include <cudrive/sim/detail/launch_api.hpp>
#include <cudrive/sim/detail/memory_api.hpp>
#include <cudrive/sim/detail/objects.hpp>
#include <cudrive/sim/detail/stream_api.hpp>

#include <cuda.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <utility>
#include <vector>

namespace cudrive::inline v2::detail::simulated {

inline constexpr auto conditional_kind = static_cast<CUgraphNodeType>(13);
enum control : std::uint8_t { control_if, control_while, control_switch };

/// The start of `CUgraphNodeParams` for a conditional node, which CUDA 12.0 does not declare.
struct conditional_parameters {
    CUgraphNodeType kind;
    std::array<int, 3> unused;
    void* condition;
    int control;
    unsigned size;
    CUgraph* bodies;
};

inline void add_node(call& c, CUgraphNode* handle, CUgraph to, const CUgraphNode* after,
                     std::size_t count, node added) {
    CUgraphNode& result = out(handle);
    graph& in = graph_at(c.m, to);
    for (CUgraphNode earlier : std::span{after, count})
        added.after.push_back(place_in(in, earlier));
    std::vector<std::size_t> sorted = added.after;
    std::ranges::sort(sorted);
    require(std::ranges::adjacent_find(sorted) == sorted.end(), CUDA_ERROR_INVALID_VALUE,
            "A dependency is given twice");
    in.nodes.push_back(std::move(added));
    result = handle_of(in, in.nodes.size() - 1);
}

inline operation kernel_run(call& c, const CUDA_KERNEL_NODE_PARAMS_v2& p) {
    const sim::grid shape{{p.gridDimX, p.gridDimY, p.gridDimZ},
                          {p.blockDimX, p.blockDimY, p.blockDimZ},
                          p.sharedMemBytes};
    const auto home = c.context_at(p.ctx != nullptr ? p.ctx : c.current_handle());
    return kernel_run(c, *home, p.func != nullptr ? p.func : reinterpret_cast<CUfunction>(p.kern),
                      shape, p.kernelParams);
}

inline node kernel_node(call& c, const CUDA_KERNEL_NODE_PARAMS_v2* p) {
    return {.job = kernel_run(c, out(p))};
}

inline node copy_node(call& c, const CUDA_MEMCPY3D* p, CUcontext /*home*/) {
    require(out(p).Height == 1 && p->Depth == 1, CUDA_ERROR_NOT_SUPPORTED,
            "A copy node takes one row");
    for (const auto& [type, address] :
         {std::pair{p->srcMemoryType, p->srcDevice}, {p->dstMemoryType, p->dstDevice}}) {
        require(type == CU_MEMORYTYPE_UNIFIED || type == CU_MEMORYTYPE_DEVICE,
                CUDA_ERROR_NOT_SUPPORTED, "A copy node takes device or unified addresses");
        const std::shared_ptr<block> found = c.m.memory.find(address);
        require(type != CU_MEMORYTYPE_UNIFIED || !found || !found->managed ||
                    !c.m.lacks(CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS),
                CUDA_ERROR_INVALID_VALUE, "Managed memory may not be passed as unified here");
    }
    return {.job = copy_run(c, p->dstDevice, p->srcDevice, p->WidthInBytes)};
}

inline node fill_node(call& c, const CUDA_MEMSET_NODE_PARAMS* p, CUcontext /*home*/) {
    require(out(p).height == 1, CUDA_ERROR_NOT_SUPPORTED, "A fill node takes one row");
    switch (p->elementSize) {
        case 1: return {fill_run(c, p->dst, static_cast<std::uint8_t>(p->value), p->width)};
        case 2: return {fill_run(c, p->dst, static_cast<std::uint16_t>(p->value), p->width)};
        default: return {fill_run(c, p->dst, p->value, p->width)};
    }
}

inline node host_node(call& /*c*/, const CUDA_HOST_NODE_PARAMS* p) {
    return {.job = host_run(out(p).fn, out(p).userData)};
}

inline node child_node(call& c, CUgraph child) {
    node made{.job = {.kind = CU_GRAPH_NODE_TYPE_GRAPH}, .bodies = {graph_at(c.m, child)}};
    require(!is_unique(made.bodies.front()), CUDA_ERROR_NOT_SUPPORTED, "It cannot be cloned");
    for_each_graph(made.bodies.front(), [&](graph& each) { each.id = c.m.new_id(); });
    return made;
}

inline node empty_node(call& /*c*/) {
    return {.job = {.kind = CU_GRAPH_NODE_TYPE_EMPTY}};
}

template <CUgraphNodeType Kind>
node event_node(call& c, CUevent mark) {
    return {.job = {.kind = Kind}, .mark = c.m.events.get(mark)};
}

inline node allocation_node(call& c, CUDA_MEM_ALLOC_NODE_PARAMS* p) {
    node made{.job = allocation_run(c, out(p).bytesize, c.current())};
    p->dptr = address_of(made.job.allocates->data.get());
    return made;
}

inline node free_node(call& c, CUdeviceptr address) {
    return {.job = free_run(c, address)};
}

inline node conditional_node(call& c, conditional_parameters& p, int version) {
    require(p.kind == conditional_kind, CUDA_ERROR_NOT_SUPPORTED, "It adds conditional nodes only");
    require(p.size > 0 &&
                (p.control == control_switch || p.size <= (p.control == control_if ? 2 : 1)) &&
                (version >= 12080 || (p.size == 1 && p.control != control_switch)),
            CUDA_ERROR_INVALID_VALUE, "No such conditional node exists");
    node made{.job = {.kind = conditional_kind},
              .steered_by = c.m.conditions.get(p.condition),
              .control = p.control};
    for (unsigned i = 0; i < p.size; ++i) {
        made.bodies.push_back({.id = c.m.new_id()});
        made.body_handles.push_back(handle_of(made.bodies.back()));
    }
    p.bodies = made.body_handles.data();
    return made;
}

/// Exports a function that adds the node which `Make` makes of its last arguments.
template <auto Make, class... Args>
void export_node(export_table& table, const char* name, node (* /*signature*/)(call&, Args...)) {
    table.add(name, [](call& c, CUgraphNode* handle, CUgraph to, const CUgraphNode* after,
                       std::size_t count,
                       Args... args) { add_node(c, handle, to, after, count, Make(c, args...)); });
}

template <auto Make>
void export_node(export_table& table, const char* name) {
    export_node<Make>(table, name, Make);
}

inline void list_edges(call& c, CUgraph handle, CUgraphNode* from, CUgraphNode* to,
                       std::size_t& count) {
    const graph& in = graph_at(c.m, handle);
    const std::size_t room = std::exchange(count, 0);
    for (std::size_t place = 0; place < in.nodes.size(); ++place) {
        for (const std::size_t earlier : in.nodes[place].after) {
            if (from != nullptr && count == room) return;
            if (from != nullptr) from[count] = handle_of(in, earlier);
            if (to != nullptr) to[count] = handle_of(in, place);
            ++count;
        }
    }
}

inline void export_graphs(export_table& table) {
    using std::size_t;
    table.add("cuGraphCreate", [](call& c, CUgraph* handle, unsigned) {
        CUgraph& result = out(handle);
        result = handle_of(*new_graph(c.m));
    });
    table.add("cuGraphDestroy", [](call& c, CUgraph handle) { c.m.graphs.take(handle); });

    export_node<kernel_node>(table, "cuGraphAddKernelNode_v2");
    export_node<copy_node>(table, "cuGraphAddMemcpyNode");
    export_node<fill_node>(table, "cuGraphAddMemsetNode");
    export_node<host_node>(table, "cuGraphAddHostNode");
    export_node<child_node>(table, "cuGraphAddChildGraphNode");
    export_node<empty_node>(table, "cuGraphAddEmptyNode");
    export_node<event_node<CU_GRAPH_NODE_TYPE_EVENT_RECORD>>(table, "cuGraphAddEventRecordNode");
    export_node<event_node<CU_GRAPH_NODE_TYPE_WAIT_EVENT>>(table, "cuGraphAddEventWaitNode");
    export_node<allocation_node>(table, "cuGraphAddMemAllocNode");
    export_node<free_node>(table, "cuGraphAddMemFreeNode");
    table.add("cuGraphAddNode_v2",
              [](call& c, CUgraphNode* handle, CUgraph to, const CUgraphNode* after, const void*,
                 size_t count, conditional_parameters* p) {
                  add_node(c, handle, to, after, count,
                           conditional_node(c, out(p), c.m.options.driver_version));
              },
              {.version = 12030});
    table.add("cuGraphConditionalHandleCreate",
              [](call& c, void** handle, CUgraph in, CUcontext, unsigned initial, unsigned) {
                  void*& result = out(handle);
                  const auto made = std::make_shared<condition>(condition{initial, initial});
                  graph_at(c.m, in).conditions.push_back(made);
                  result = c.m.conditions.add(c.m.new_id(), made);
              },
              {.version = 12030});
    table.add("cuGraphAddDependencies", [](call& c, CUgraph handle, const CUgraphNode* from,
                                           const CUgraphNode* to, size_t count) {
        graph& in = graph_at(c.m, handle);
        for (size_t i = 0; i < count; ++i) {
            std::vector<size_t>& after = in.nodes[place_in(in, to[i])].after;
            const size_t earlier = place_in(in, from[i]);
            require(from[i] != to[i] && std::ranges::count(after, earlier) == 0,
                    CUDA_ERROR_INVALID_VALUE, "The edge exists, or is a loop");
            after.push_back(earlier);
        }
    });

    table.add("cuGraphGetNodes", [](call& c, CUgraph handle, CUgraphNode* nodes, size_t* count) {
        const graph& in = graph_at(c.m, handle);
        out(count) = nodes == nullptr ? in.nodes.size() : std::min(out(count), in.nodes.size());
        for (size_t i = 0; nodes != nullptr && i < *count; ++i) nodes[i] = handle_of(in, i);
    });
    table.add("cuGraphGetEdges", [](call& c, CUgraph in, CUgraphNode* from, CUgraphNode* to,
                                    size_t* count) { list_edges(c, in, from, to, out(count)); });
    table.add("cuGraphGetEdges_v2",
              [](call& c, CUgraph in, CUgraphNode* from, CUgraphNode* to, void*, size_t* count) {
                  list_edges(c, in, from, to, out(count));
              },
              {.version = 12030});
    table.add("cuGraphNodeGetType", [](call& c, CUgraphNode handle, CUgraphNodeType* kind) {
        out(kind) = node_at(c.m, handle).job.kind;
    });
    table.add("cuGraphChildGraphNodeGetGraph", [](call& c, CUgraphNode handle, CUgraph* child) {
        const node& asked = node_at(c.m, handle);
        require(asked.job.kind == CU_GRAPH_NODE_TYPE_GRAPH, CUDA_ERROR_INVALID_VALUE,
                "It is no child");
        out(child) = handle_of(asked.bodies.front());
    });
    table.add("cuGraphKernelNodeSetAttribute",
              [](call& c, CUgraphNode handle, CUlaunchAttributeID id,
                 const CUlaunchAttributeValue* value) {
                  const operation& job = node_at(c.m, handle).job;
                  require(job.function != nullptr, CUDA_ERROR_INVALID_VALUE, "It is no kernel");
                  const auto& [grid, block, shared_bytes] = job.shape;
                  CUlaunchAttribute option{};
                  option.id = id;
                  option.value = out(value);
                  (void)capacity{c, job.function, *c.current()}.check(
                      {grid.x, grid.y, grid.z, block.x, block.y, block.z,
                       static_cast<unsigned>(shared_bytes), nullptr, &option, 1});
              });
    table.add("cuGraphDestroyNode", [](call& c, CUgraphNode handle) {
        graph& in = graph_at(c.m, handle_table<CUgraph, graph>::handle(graph_id(handle)));
        const std::size_t place = place_in(in, handle);
        require(place + 1 == in.nodes.size(), CUDA_ERROR_NOT_SUPPORTED,
                "It destroys only the newest node");
        in.nodes.pop_back();
        for (node& each : in.nodes) std::erase(each.after, place);
    });
    table.add("cuGraphKernelNodeGetParams_v2",
              [](call& c, CUgraphNode handle, CUDA_KERNEL_NODE_PARAMS_v2* p) {
                  const operation& job = node_at(c.m, handle).job;
                  require(job.function != nullptr, CUDA_ERROR_INVALID_VALUE, "It is no kernel");
                  const auto& [grid, block, shared_bytes] = job.shape;
                  out(p) = {job.function, grid.x,  grid.y,  grid.z,
                            block.x,      block.y, block.z, static_cast<unsigned>(shared_bytes),
                            nullptr,      nullptr, nullptr, nullptr};
              });
}

}  // namespace cudrive::inline v2::detail::simulated
