#pragma once

#include <cudrive/core/access.hpp>
#include <cudrive/driver/calls.hpp>
#include <cudrive/graph/detail/graph_state.hpp>
#include <cudrive/memory/span.hpp>

#include <cuda.h>

#include <concepts>
#include <cstdint>
#include <initializer_list>
#include <ranges>
#include <source_location>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace cudrive::inline v2 {

/// What a node does. The numbers are the driver's, and a newer driver may give others.
enum class node_kind : std::uint8_t {
    kernel = 0,             ///< runs a kernel
    copy = 1,               ///< copies memory
    fill = 2,               ///< sets memory to a value
    host = 3,               ///< calls a host function
    child = 4,              ///< runs another graph
    empty = 5,              ///< only joins other nodes
    wait = 6,               ///< waits for an event
    record = 7,             ///< records an event
    semaphore_signal = 8,   ///< signals external semaphores
    semaphore_wait = 9,     ///< waits for external semaphores
    allocate = 10,          ///< allocates device memory
    free = 11,              ///< frees it
    memory_operation = 12,  ///< writes values or waits for them
    conditional = 13,       ///< runs its bodies as a condition says
};

/// A node of a graph. It is a cheap value, and keeps its graph alive.
class graph_node {
public:
    /// The driver's handle.
    [[nodiscard]] CUgraphNode native() const noexcept { return state_.handle; }

    /// What it does.
    [[nodiscard]] node_kind kind(
        std::source_location where = std::source_location::current()) const {
        CUgraphNodeType type{};
        detail::graph_operation{state_.in, "inspecting a node", where}.call(
            detail::cu::GraphNodeGetType, native(), &type);
        return static_cast<node_kind>(type);
    }

    /// The text that `set_label` gave it; empty if none.
    [[nodiscard]] std::string label() const {
        const auto& labels = state_.in.root->labels;
        const auto found = labels.find(native());
        return found != labels.end() ? found->second : std::string{};
    }

    /// Gives it any text, for `to_graphviz` to show.
    void set_label(std::string_view text) const { state_.in.root->labels[native()] = text; }

    /// Whether both are the same node.
    friend bool operator==(const graph_node& a, const graph_node& b) noexcept {
        return a.native() == b.native();
    }

private:
    friend detail::access;

    explicit graph_node(detail::node_ref state) noexcept : state_{std::move(state)} {}

    detail::node_ref state_;
};

namespace detail {

inline const node_ref& ref_of(const graph_node& node) noexcept {
    return access::state(node);
}

}  // namespace detail

/// A node that allocates device memory at each launch, always at the same address.
template <gpu_element T>
class allocation_node : public graph_node {
public:
    /// The memory, for nodes that follow this one and precede its `add_free`.
    [[nodiscard]] device_span<T> span() const noexcept { return memory_; }

private:
    friend detail::access;

    allocation_node(const graph_node& node, device_span<T> memory) noexcept
        : graph_node{node}, memory_{memory} {}

    device_span<T> memory_;
};

/// `to` starts after `from`.
struct graph_edge {
    graph_node from;  ///< the earlier node
    graph_node to;    ///< the later one

    /// Whether both join the same nodes.
    friend bool operator==(const graph_edge&, const graph_edge&) = default;
};

/// The nodes that a new one follows: `{}`, `a`, `{a, b}`, or any range of nodes.
class graph_dependencies {
public:
    // NOLINTBEGIN(*-explicit-*)

    /// None.
    graph_dependencies(std::source_location where = std::source_location::current()) noexcept
        : state_{{}, where} {}

    /// One.
    graph_dependencies(const graph_node& node,
                       std::source_location where = std::source_location::current())
        : state_{{node}, where} {}

    /// Several.
    graph_dependencies(std::initializer_list<graph_node> nodes,
                       std::source_location where = std::source_location::current())
        : state_{nodes, where} {}

    /// Any number.
    template <std::ranges::input_range Range>
        requires std::derived_from<std::ranges::range_value_t<Range>, graph_node>
    graph_dependencies(const Range& nodes,
                       std::source_location where = std::source_location::current())
        : state_{{}, where} {
        for (const graph_node& each : nodes) state_.nodes.push_back(each);
    }

    // NOLINTEND(*-explicit-*)

private:
    friend detail::access;

    struct {
        std::vector<graph_node> nodes;
        std::source_location where;  // of the call that adds the node
    } state_;
};

}  // namespace cudrive::inline v2
