/// Finds simulated graphs and nodes by their handles. A node's is its graph's id and its place.
#pragma once

#include <cudrive/sim/detail/machine.hpp>
#include <cudrive/sim/detail/objects.hpp>

#include <cuda.h>

#include <cstddef>
#include <cstdint>
#include <memory>

namespace cudrive::inline v2::detail::simulated {

inline constexpr unsigned place_bits = 24;

inline CUgraph handle_of(const graph& of) noexcept {
    return handle_table<CUgraph, graph>::handle(of.id);
}

inline CUgraphNode handle_of(const graph& in, std::size_t place) noexcept {
    return handle_table<CUgraphNode, node>::handle((in.id << place_bits) | place);
}

inline std::uint64_t graph_id(CUgraphNode handle) noexcept {
    return (reinterpret_cast<std::uintptr_t>(handle) / 16) >> place_bits;
}

inline std::size_t place_of(CUgraphNode handle) noexcept {
    return (reinterpret_cast<std::uintptr_t>(handle) / 16) % (std::size_t{1} << place_bits);
}

inline std::shared_ptr<graph> new_graph(machine& m) {
    auto made = std::make_shared<graph>(graph{.id = m.new_id()});
    m.graphs.add(made->id, made);
    return made;
}

/// Calls `visit` on `root` and on every graph inside it.
template <class Graph, class Visit>
void for_each_graph(Graph& root, const Visit& visit) {  // NOLINT(misc-no-recursion)
    visit(root);
    for (auto& each : root.nodes) {
        for (auto& body : each.bodies) for_each_graph(body, visit);
    }
}

inline graph* find_graph(graph& root, std::uint64_t id) {
    graph* found = nullptr;
    if (root.id == id) return &root;
    for_each_graph(root, [&](graph& each) { found = each.id == id ? &each : found; });
    return found;
}

inline graph& graph_at(const machine& m, CUgraph handle) {
    graph* found = m.graphs.find(handle).get();
    for (auto at = m.graphs.objects.begin(); found == nullptr && at != m.graphs.objects.end();
         ++at) {
        found = find_graph(*at->second, reinterpret_cast<std::uintptr_t>(handle) / 16);
    }
    require(found != nullptr, CUDA_ERROR_INVALID_VALUE, "The graph is not a live one");
    return *found;
}

inline std::size_t place_in(const graph& in, CUgraphNode handle) {
    require(graph_id(handle) == in.id && place_of(handle) < in.nodes.size(),
            CUDA_ERROR_INVALID_VALUE, "The node is not in that graph");
    return place_of(handle);
}

inline node& node_at(const machine& m, CUgraphNode handle) {
    graph& in = graph_at(m, handle_table<CUgraph, graph>::handle(graph_id(handle)));
    return in.nodes[place_in(in, handle)];
}

/// Whether it has nodes that forbid copying it.
inline bool is_unique(const graph& root) {
    bool found = false;
    for_each_graph(root, [&](const graph& each) {
        for (const node& one : each.nodes) {
            found = found || one.steered_by || one.job.allocates || one.job.frees;
        }
    });
    return found;
}

}  // namespace cudrive::inline v2::detail::simulated
