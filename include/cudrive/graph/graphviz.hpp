#pragma once

#include <cudrive/core/error.hpp>
#include <cudrive/driver/calls.hpp>
#include <cudrive/graph/body.hpp>
#include <cudrive/graph/detail/graph_state.hpp>
#include <cudrive/graph/graph.hpp>
#include <cudrive/graph/kernel_node.hpp>
#include <cudrive/graph/node.hpp>

#include <cuda.h>

#include <array>
#include <cstddef>
#include <source_location>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>

namespace cudrive::inline v2 {

namespace detail {

/// `text` as a DOT string that shows just that text.
inline std::string dot_string(std::string_view text) {
    constexpr std::size_t piece = 2048;  // Graphviz refuses a long string, but not a sum of them
    std::string quoted = "\"";
    std::size_t count = 0;
    for (const char c : text) {
        if (++count % piece == 0) quoted += "\" + \"";
        switch (c) {
            case '"': quoted += "\\\""; break;
            case '\\': quoted += "\\\\"; break;
            case '&': quoted += "&amp;"; break;
            case '\n': quoted += "\\n"; break;
            default: quoted += static_cast<unsigned char>(c) < ' ' ? ' ' : c;
        }
    }
    return quoted + '"';
}

class dot_writer {
public:
    explicit dot_writer(std::source_location where) noexcept : where_{where} {}

    std::string write(const graph& whole) && {
        text_ = "digraph {\nnode [shape=box]\n";
        add(whole);
        return std::move(text_) + "}\n";
    }

private:
    void add(const graph& part) {  // NOLINT(misc-no-recursion): as deep as graphs nest
        for (const graph_node& each : part.nodes(where_)) {
            const std::string id = name(each);
            text_ += concat(id, " [label=", dot_string(describe(each)), "]\n");
            std::size_t index = 0;
            for (const graph& inner : bodies_of(each, where_)) {
                const std::string entry = concat(id, "_", index);
                text_ += concat("subgraph cluster_", entry, " {\n", entry,
                                " [shape=plain label=\"body ", index++, "\"]\n");
                add(inner);
                text_ += concat("}\n", id, " -> ", entry, " [style=dashed]\n");
            }
        }
        for (const graph_edge& each : part.edges(where_)) {
            text_ += concat(name(each.from), " -> ", name(each.to), "\n");
        }
    }

    std::string name(const graph_node& node) {
        return concat("n", numbers_.try_emplace(node.native(), numbers_.size()).first->second);
    }

    [[nodiscard]] std::string describe(const graph_node& node) const {
        static constexpr std::array kinds{"kernel",
                                          "copy",
                                          "fill",
                                          "host",
                                          "child",
                                          "empty",
                                          "wait",
                                          "record",
                                          "semaphore signal",
                                          "semaphore wait",
                                          "allocate",
                                          "free",
                                          "memory operation",
                                          "conditional"};
        const node_kind kind = node.kind(where_);
        const auto number = static_cast<std::size_t>(kind);
        std::string text = number < kinds.size() ? kinds.at(number) : concat("kind ", number);
        if (kind == node_kind::kernel) text += describe_kernel(node);
        const std::string label = node.label();
        return label.empty() ? text : concat(label, "\n", text);
    }

    [[nodiscard]] std::string describe_kernel(const graph_node& node) const {
        const graph_operation op{ref_of(node).in, "describing a node", where_};
        const CUDA_KERNEL_NODE_PARAMS_v2 p = kernel_params_of(node, op);
        const char* function = nullptr;
        if (cu::FuncGetName(&function, p.func) != CUDA_SUCCESS) function = "";  // before CUDA 12.3
        return concat(" ", function, "\ngrid ", p.gridDimX, "x", p.gridDimY, "x", p.gridDimZ,
                      ", block ", p.blockDimX, "x", p.blockDimY, "x", p.blockDimZ);
    }

    std::source_location where_;
    std::string text_;
    std::unordered_map<CUgraphNode, std::size_t> numbers_;
};

}  // namespace detail

/// The graph and those inside it in Graphviz's DOT language, with kernels' names and nodes' labels.
[[nodiscard]] inline std::string to_graphviz(
    const graph& whole, std::source_location where = std::source_location::current()) {
    return detail::dot_writer{where}.write(whole);
}

}  // namespace cudrive::inline v2
