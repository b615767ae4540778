/// Simulated executable graphs. A launch runs the nodes one at a time, in an order that fits.
#pragma once

#include <cudrive/sim/detail/call.hpp>
#include <cudrive/sim/detail/exports.hpp>
#include <cudrive/sim/detail/graph_api.hpp>
#include <cudrive/sim/detail/graph_store.hpp>
#include <cudrive/sim/detail/objects.hpp>
#include <cudrive/sim/detail/stream_api.hpp>

#include <cuda.h>

#include <algorithm>
#include <cstddef>
#include <memory>
#include <utility>
#include <vector>

namespace cudrive::inline v2::detail::simulated {

struct executable final : other_object {
    graph plan;  ///< a copy, whose ids are those of the graph that it was made from
    bool frees_leftovers = false;
    point last_launch;
};

/// The places of a graph's nodes, each after those that it follows.
inline std::vector<std::size_t> running_order(const graph& of) {
    std::vector<std::vector<std::size_t>> followers(of.nodes.size());
    std::vector<std::size_t> waits_for;
    std::vector<std::size_t> order;
    for (std::size_t place = 0; place < of.nodes.size(); ++place) {
        for (const std::size_t earlier : of.nodes[place].after) followers[earlier].push_back(place);
        waits_for.push_back(of.nodes[place].after.size());
        if (waits_for.back() == 0) order.push_back(place);
    }
    for (std::size_t next = 0; next < order.size(); ++next) {
        for (const std::size_t follower : followers[order[next]]) {
            if (--waits_for[follower] == 0) order.push_back(follower);
        }
    }
    require(order.size() == of.nodes.size(), CUDA_ERROR_INVALID_VALUE, "The graph has a cycle");
    return order;
}

/// Turns a graph into the steps of one launch.
struct launch_plan {
    using steps = std::vector<operation>;

    steps of(const graph& planned) {  // NOLINT(misc-no-recursion)
        steps all(1);  // never empty, so that a loop with an empty body goes round too
        for (const std::size_t place : running_order(planned)) {
            if (planned.nodes[place].enabled) all.push_back(of(planned.nodes[place]));
        }
        return all;
    }

    operation of(const node& planned) {  // NOLINT(misc-no-recursion)
        operation job = planned.job;
        if (job.allocates) {
            require(frees_leftovers || !job.allocates->outstanding, CUDA_ERROR_INVALID_VALUE,
                    "An allocation of the previous launch has not been freed");
            job.allocates->outstanding = true;
        }
        if (job.frees) job.frees->outstanding = false;
        if (job.kind == CU_GRAPH_NODE_TYPE_WAIT_EVENT) job.after = {planned.mark->at};
        if (job.kind == CU_GRAPH_NODE_TYPE_EVENT_RECORD) {
            job = stamp(*planned.mark);
            recorded.push_back(planned.mark);
        }
        if (planned.bodies.empty()) return job;

        std::vector<steps> bodies;
        bodies.reserve(planned.bodies.size());
        for (const graph& body : planned.bodies) bodies.push_back(of(body));
        job.steps = [bodies, by = planned.steered_by, how = planned.control](std::size_t round) {
            std::size_t chosen = by ? by->value : 0;
            if (by && how != control_switch) chosen = chosen != 0 ? 0 : 1;
            const bool over = (round > 0 && how != control_while) || chosen >= bodies.size();
            return over ? steps{} : bodies[chosen];
        };
        return job;
    }

    bool frees_leftovers;
    std::vector<std::shared_ptr<event>> recorded{};
};

inline void launch_graph(call& c, executable& launched, const std::shared_ptr<stream>& line) {
    call::refuse_capture(*line);
    launch_plan plan{launched.frees_leftovers};
    std::vector<std::shared_ptr<void>> kept;
    std::vector<std::shared_ptr<condition>> conditions;
    for_each_graph(launched.plan, [&](const graph& each) {
        kept.insert(kept.end(), each.user_objects.begin(), each.user_objects.end());
        conditions.insert(conditions.end(), each.conditions.begin(), each.conditions.end());
    });
    c.enqueue(line, {.after = {launched.last_launch},
                     .steps = [all = plan.of(launched.plan), kept, conditions](std::size_t round) {
                         if (round > 0) return launch_plan::steps{};
                         for (const auto& each : conditions) each->value = each->initial;
                         return all;
                     }});
    launched.last_launch = end_of(line);
    for (const auto& mark : plan.recorded) {
        mark->captured.reset();
        mark->at = launched.last_launch;
    }
}

/// Gives `next` the ids and the enabled states of `old`, if it has the same shape.
// NOLINTNEXTLINE(misc-no-recursion)
inline CUgraphExecUpdateResult pair_up(const graph& old, graph& next) {
    if (old.nodes.size() != next.nodes.size()) return CU_GRAPH_EXEC_UPDATE_ERROR_TOPOLOGY_CHANGED;
    next.id = old.id;
    for (std::size_t place = 0; place < old.nodes.size(); ++place) {
        const node& was = old.nodes[place];
        node& now = next.nodes[place];
        if (was.job.kind != now.job.kind) return CU_GRAPH_EXEC_UPDATE_ERROR_NODE_TYPE_CHANGED;
        if (was.after != now.after || was.bodies.size() != now.bodies.size()) {
            return CU_GRAPH_EXEC_UPDATE_ERROR_TOPOLOGY_CHANGED;
        }
        now.enabled = was.enabled;
        for (std::size_t i = 0; i < was.bodies.size(); ++i) {
            const CUgraphExecUpdateResult inner = pair_up(was.bodies[i], now.bodies[i]);
            if (inner != CU_GRAPH_EXEC_UPDATE_SUCCESS) return inner;
        }
    }
    return CU_GRAPH_EXEC_UPDATE_SUCCESS;
}

inline node& planned_node(const call& c, CUgraphExec handle, CUgraphNode original) {
    (void)node_at(c.m, original);
    graph* in = find_graph(c.other<executable>(handle)->plan, graph_id(original));
    require(in != nullptr, CUDA_ERROR_INVALID_VALUE, "The node is of another graph");
    return in->nodes[place_in(*in, original)];
}

/// Gives a copy or a fill the work of `next`. Its memory must stay on the side that it was on.
inline void repoint(node& changed, node next) {
    require(changed.job.kind == next.job.kind, CUDA_ERROR_INVALID_VALUE, "It is of another kind");
    const auto pinned = [](const auto& each) { return each->is_pinned(); };
    require(std::ranges::equal(changed.job.touches, next.job.touches, {}, pinned, pinned),
            CUDA_ERROR_INVALID_VALUE, "The memory is of another kind than it was");
    changed.job = std::move(next.job);
}

inline void export_replays(export_table& table) {
    table.add("cuGraphInstantiateWithFlags", [](call& c, CUgraphExec* handle, CUgraph source,
                                                unsigned long long flags) {
        CUgraphExec& result = out(handle);
        const auto made = std::make_shared<executable>();
        made->plan = graph_at(c.m, source);
        made->frees_leftovers = (flags & CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH) != 0;
        for_each_graph(made->plan, running_order);
        const auto is_twin = [&](const auto& entry) {
            const auto* other = dynamic_cast<const executable*>(entry.second.get());
            return other != nullptr && other->plan.id == made->plan.id;
        };
        require(!is_unique(made->plan) || std::ranges::none_of(c.m.others.objects, is_twin),
                CUDA_ERROR_NOT_SUPPORTED, "The graph can have only one instantiation");
        result = static_cast<CUgraphExec>(c.m.others.add(c.m.new_id(), made));
    });
    table.add("cuDeviceGraphMemTrim", [](call& c, CUdevice device) { (void)c.device(device); });
    table.add("cuGraphExecDestroy", [](call& c, CUgraphExec handle) { c.m.others.take(handle); });
    table.add("cuGraphUpload", [](call& c, CUgraphExec handle, CUstream on) {
        const point earlier = c.other<executable>(handle)->last_launch;
        const std::shared_ptr<stream> line = c.stream_at(on);
        call::refuse_capture(*line);
        c.enqueue(line, {.after = {earlier}});
    });
    table.add("cuGraphLaunch", [](call& c, CUgraphExec handle, CUstream on) {
        launch_graph(c, *c.other<executable>(handle), c.stream_at(on));
    });
    table.add("cuGraphExecUpdate_v2", [](call& c, CUgraphExec handle, CUgraph source,
                                         CUgraphExecUpdateResultInfo* outcome) {
        const std::shared_ptr<executable> updated = c.other<executable>(handle);
        graph next = graph_at(c.m, source);
        out(outcome) = {pair_up(updated->plan, next), nullptr, nullptr};
        require(outcome->result == CU_GRAPH_EXEC_UPDATE_SUCCESS,
                CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE, "The graphs differ in shape");
        updated->plan = std::move(next);
    });
    table.add(
        "cuGraphExecKernelNodeSetParams_v2",
        [](call& c, CUgraphExec handle, CUgraphNode which, const CUDA_KERNEL_NODE_PARAMS_v2* p) {
            node& changed = planned_node(c, handle, which);
            require(changed.job.function != nullptr, CUDA_ERROR_INVALID_VALUE, "It is no kernel");
            changed.job = kernel_run(c, out(p));
        });
    table.add("cuGraphExecMemcpyNodeSetParams", [](call& c, CUgraphExec handle, CUgraphNode which,
                                                   const CUDA_MEMCPY3D* p, CUcontext home) {
        repoint(planned_node(c, handle, which), copy_node(c, p, home));
    });
    table.add(
        "cuGraphExecMemsetNodeSetParams",
        [](call& c, CUgraphExec handle, CUgraphNode which, const CUDA_MEMSET_NODE_PARAMS* p,
           CUcontext home) { repoint(planned_node(c, handle, which), fill_node(c, p, home)); });
    table.add("cuGraphNodeSetEnabled",
              [](call& c, CUgraphExec handle, CUgraphNode which, unsigned enabled) {
                  node& changed = planned_node(c, handle, which);
                  require(changed.job.kind <= CU_GRAPH_NODE_TYPE_MEMSET, CUDA_ERROR_INVALID_VALUE,
                          "Only kernels, copies and fills can be disabled");
                  changed.enabled = enabled != 0;
              });
    table.add("cuGraphNodeGetEnabled",
              [](call& c, CUgraphExec handle, CUgraphNode which, unsigned* enabled) {
                  out(enabled) = planned_node(c, handle, which).enabled ? 1 : 0;
              });
}

}  // namespace cudrive::inline v2::detail::simulated
