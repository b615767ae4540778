/// A graph's nodes and edges, as the driver's handles.
#pragma once

#include <cudrive/driver/call_site.hpp>

#include <cuda.h>

#include <cstddef>
#include <functional>
#include <queue>
#include <unordered_map>
#include <vector>

namespace cudrive::inline v2::detail {

struct edge_lists {
    std::vector<CUgraphNode> from;
    std::vector<CUgraphNode> to;
};

inline edge_lists list_edges(CUgraph of, const call_site& site) {
    std::size_t count = 0;
    const auto list = [&](CUgraphNode* from, CUgraphNode* to, cu::edge_data* data) {
        // The older form refuses a graph whose edges carry data, as overlapping kernels' do.
        if (cu::GraphGetEdgesWithData.available()) {
            site.call(cu::GraphGetEdgesWithData, of, from, to, data, &count);
        } else {
            site.call(cu::GraphGetEdges, of, from, to, &count);
        }
    };
    list(nullptr, nullptr, nullptr);
    edge_lists all{std::vector<CUgraphNode>(count), std::vector<CUgraphNode>(count)};
    if (count > 0) list(all.from.data(), all.to.data(), std::vector<cu::edge_data>(count).data());
    return all;
}

/// Each comes after all that it follows, and otherwise as the driver lists them. Those that a cycle
/// holds up come last.
inline std::vector<CUgraphNode> list_nodes(CUgraph of, const call_site& site) {
    std::size_t count = 0;
    site.call(cu::GraphGetNodes, of, nullptr, &count);
    if (count == 0) return {};
    std::vector<CUgraphNode> listed(count);
    site.call(cu::GraphGetNodes, of, listed.data(), &count);

    std::unordered_map<CUgraphNode, std::size_t> place;
    for (std::size_t i = 0; i < count; ++i) place[listed[i]] = i;
    std::vector<std::vector<std::size_t>> followers(count);
    std::vector<std::size_t> waits_for(count);
    const auto [from, to] = list_edges(of, site);
    for (std::size_t i = 0; i < from.size(); ++i)
        ++waits_for[followers[place[from[i]]].emplace_back(place[to[i]])];

    std::priority_queue<std::size_t, std::vector<std::size_t>, std::greater<>> ready;
    for (std::size_t i = 0; i < count; ++i) {
        if (waits_for[i] == 0) ready.push(i);
    }
    std::vector<CUgraphNode> sorted;
    while (!ready.empty()) {
        const std::size_t next = ready.top();
        ready.pop();
        sorted.push_back(listed[next]);
        for (const std::size_t follower : followers[next]) {
            if (--waits_for[follower] == 0) ready.push(follower);
        }
    }
    for (std::size_t i = 0; i < count; ++i) {
        if (waits_for[i] > 0) sorted.push_back(listed[i]);
    }
    return sorted;
}

}  // namespace cudrive::inline v2::detail
