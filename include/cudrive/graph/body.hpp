#pragma once

#include <cudrive/core/access.hpp>
#include <cudrive/core/error.hpp>
#include <cudrive/driver/calls.hpp>
#include <cudrive/graph/detail/graph_state.hpp>
#include <cudrive/graph/graph.hpp>
#include <cudrive/graph/node.hpp>

#include <cuda.h>

#include <cstddef>
#include <source_location>
#include <system_error>
#include <vector>

namespace cudrive::inline v2 {

/// The graphs inside a child node, or inside a conditional node that cudrive added. Other nodes
/// have none. They are parts of the outer graph, and can be added to.
[[nodiscard]] inline std::vector<graph> bodies_of(
    const graph_node& node, std::source_location where = std::source_location::current()) {
    const detail::graph_ref& in = detail::ref_of(node).in;
    std::vector<CUgraph> handles;
    if (node.kind(where) == node_kind::child) {
        detail::graph_operation{in, "finding a child graph", where}.call(
            detail::cu::GraphChildGraphNodeGetGraph, node.native(), &handles.emplace_back());
    } else if (const auto known = in.root->bodies.find(node.native());
               known != in.root->bodies.end()) {
        handles = known->second;
    }
    std::vector<graph> all;
    all.reserve(handles.size());
    for (CUgraph each : handles) {
        all.push_back(detail::access::make<graph>(detail::graph_ref{in.root, each}));
    }
    return all;
}

/// One of `bodies_of(node)`. Throws if it has no such one.
[[nodiscard]] inline graph body_of(const graph_node& node, std::size_t index = 0,
                                   std::source_location where = std::source_location::current()) {
    const std::vector<graph> all = bodies_of(node, where);
    if (index >= all.size()) {
        detail::refuse(std::errc::result_out_of_range, where, "taking body ", index,
                       " of a node that has ", all.size());
    }
    return all[index];
}

}  // namespace cudrive::inline v2
