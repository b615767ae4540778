#pragma once

#include <cudrive/core/access.hpp>
#include <cudrive/core/error_handler.hpp>
#include <cudrive/driver/operation.hpp>
#include <cudrive/gpu/context.hpp>
#include <cudrive/gpu/event.hpp>
#include <cudrive/graph/condition.hpp>
#include <cudrive/graph/detail/graph_state.hpp>
#include <cudrive/graph/detail/node_builder.hpp>
#include <cudrive/graph/detail/node_lists.hpp>
#include <cudrive/graph/kernel_node.hpp>
#include <cudrive/graph/node.hpp>
#include <cudrive/kernel/detail/launch_arguments.hpp>
#include <cudrive/kernel/kernel.hpp>
#include <cudrive/kernel/launch_config.hpp>
#include <cudrive/kernel/untyped_kernel.hpp>
#include <cudrive/lifetime/counted.hpp>
#include <cudrive/lifetime/user_object.hpp>
#include <cudrive/memory/copy.hpp>
#include <cudrive/memory/fill.hpp>
#include <cudrive/memory/memory_concepts.hpp>
#include <cudrive/memory/span.hpp>

#include <cuda.h>

#include <concepts>
#include <cstddef>
#include <source_location>
#include <system_error>
#include <type_traits>
#include <utility>
#include <vector>

namespace cudrive::inline v2 {

// NOLINTBEGIN(modernize-use-nodiscard): a node that nothing follows is often not needed again

/// Work and its order, to be run by an `executable_graph`. Copies share the graph, and one thread
/// at a time may use it. It keeps all that its nodes use: memory, textures, kernels, closures and
/// events.
class graph {
public:
    /// An empty graph.
    explicit graph(const cudrive::context& home,
                   std::source_location where = std::source_location::current())
        : graph{*detail::access::state(home)} {
        state_.root->create(detail::graph_operation{state_, "creating a graph", where},
                            detail::cu::GraphCreate, detail::cu::GraphDestroy, 0);
        state_.handle = state_.root->handle;
    }

    /// Wraps someone else's graph, which must outlive this one, its nodes and its executable
    /// graphs.
    [[nodiscard]] static graph borrow(
        const cudrive::context& home, CUgraph handle,
        std::source_location where = std::source_location::current()) {
        detail::context_state& in = *detail::access::state(home);
        const detail::operation op{in, "borrowing a graph", where};
        if (handle == nullptr) op.refuse(std::errc::invalid_argument, "the handle is null");
        return graph{in, handle};
    }

    /// The driver's handle. Raw copies and launches of it keep all that the graph keeps.
    [[nodiscard]] CUgraph native() const noexcept {
        const detail::graph_state& root = *state_.root;
        if (root.borrowed || root.contents->is_shared() || !root.callable()) return state_.handle;
        detail::reporting_errors([&] {
            root.contents->share_with(root.handle, *root.context,
                                      detail::operation{*root.context, "handing out a graph"});
        });
        return state_.handle;
    }

    /// The context that its nodes run in.
    [[nodiscard]] cudrive::context context() const noexcept {
        return detail::access::make<cudrive::context>(*state_.root->context);
    }

    /// Adds a kernel. The arguments are checked as by `launch`, and copied now.
    template <class Signature, class... Args>
    kernel_node<Signature> add_kernel(const graph_dependencies& after,
                                      const kernel<Signature>& function,
                                      const launch_config& config, Args&&... args) const {
        detail::node_builder op{state_, after, "adding a kernel node"};
        return detail::access::make<kernel_node<Signature>>(
            function.untyped(),
            detail::submit_launch<Signature>(op, *detail::access::state(function.untyped()), config,
                                             std::forward<Args>(args)...));
    }

    /// The same for an untyped kernel, with its arguments written out or as one list.
    template <class... Args>
    untyped_kernel_node add_kernel(const graph_dependencies& after, const untyped_kernel& function,
                                   const launch_config& config, const Args&... args) const {
        detail::node_builder op{state_, after, "adding a kernel node"};
        return detail::access::make<untyped_kernel_node>(
            function,
            detail::submit_launch<void>(op, *detail::access::state(function), config, args...));
    }

    /// Adds a copy between memory of equal size. If that is zero, the node is an empty one.
    template <gpu_memory From, gpu_memory To>
        requires copyable_to<From, To>
    graph_node add_copy(const graph_dependencies& after, From&& from, To&& to) const {
        detail::node_builder op{state_, after, "adding a copy node"};
        return detail::submit_copy(op, from, to);
    }

    /// Adds a fill. The value's bytes must repeat every four, as those of a `float` or of zero do.
    template <gpu_memory Memory>
        requires(!std::is_const_v<detail::element_of<Memory>>)
    graph_node add_fill(const graph_dependencies& after, Memory&& memory,
                        const detail::fill_value<Memory>& value) const {
        detail::node_builder op{state_, after, "adding a fill node"};
        return detail::submit_fill(op, memory, value);
    }

    /// Adds a function that runs at every launch, under the rules of `host_call`.
    template <class Function>
        requires std::invocable<std::decay_t<Function>&>
    graph_node add_host(const graph_dependencies& after, Function&& function) const {
        detail::node_builder op{state_, after, "adding a host node"};
        const auto closure =
            detail::make_closure(*op.context().device, std::forward<Function>(function));
        op.take(*closure);
        const CUDA_HOST_NODE_PARAMS params{detail::user_object::run, closure->id()};
        return op.add(detail::cu::GraphAddHostNode, &params);
    }

    /// Adds a copy of `child` as it is now. It may have no allocations and no conditional nodes.
    graph_node add_child(const graph_dependencies& after, const graph& child) const {
        return detail::node_builder{state_, after, "adding a child graph"}.child(child.state_);
    }

    /// Adds a node that records `point`, for work outside the graph to wait for.
    graph_node add_record(const graph_dependencies& after, const event& point) const {
        detail::node_builder op{state_, after, "adding a record node"};
        op.take(*detail::access::state(point));
        detail::access::state(point)->note_recorded_elsewhere();
        return op.add(detail::cu::GraphAddEventRecordNode, detail::access::state(point)->handle);
    }

    /// Adds a node that waits for `point`, as it was last recorded when the graph is launched.
    graph_node add_wait(const graph_dependencies& after, const event& point) const {
        detail::node_builder op{state_, after, "adding a wait node"};
        op.take(*detail::access::state(point));
        return op.add(detail::cu::GraphAddEventWaitNode, detail::access::state(point)->handle);
    }

    /// Adds a node that allocates `count` elements of device memory. Without an `add_free`, that
    /// lasts from a launch until the next, or until the graph and its executable forms are gone.
    template <gpu_element T>
    [[nodiscard]] allocation_node<T> add_allocate(const graph_dependencies& after,
                                                  std::size_t count) const {
        return detail::node_builder{state_, after, "adding an allocation node"}.allocate<T>(count);
    }

    /// Adds a node that frees what `allocated` allocates. It must follow every use.
    template <class T>
    graph_node add_free(const graph_dependencies& after,
                        const allocation_node<T>& allocated) const {
        return detail::node_builder{state_, after, "adding a free node"}.free(allocated);
    }

    /// Adds a node that does nothing, to join several.
    graph_node add_empty(const graph_dependencies& after) const {
        return detail::node_builder{state_, after, "adding an empty node"}.add(
            detail::cu::GraphAddEmptyNode);
    }

    /// A condition for one conditional node of this graph. Each launch begins it at `initial`.
    /// Needs a driver for CUDA 12.3.
    [[nodiscard]] graph_condition make_condition(
        unsigned initial = 0, std::source_location where = std::source_location::current()) const {
        cuuint64_t made = 0;
        detail::graph_operation{state_, "making a condition", where}.call(
            detail::cu::GraphConditionalHandleCreate, &made, state_.handle, context().native(),
            initial, detail::cu::reset_at_launch);
        return detail::access::make<graph_condition>(state_, made);
    }

    /// Adds a node whose `body` runs if the condition is not zero.
    graph_node add_if(const graph_dependencies& after, const graph_condition& test) const {
        return detail::node_builder{state_, after, "adding an if node"}.conditional(
            test, control::if_kind, 1);
    }

    /// The same, and body 1 runs if it is zero. Needs a driver for CUDA 12.8.
    graph_node add_if_else(const graph_dependencies& after, const graph_condition& test) const {
        return detail::node_builder{state_, after, "adding an if-else node"}.conditional(
            test, control::if_kind, 2);
    }

    /// Adds a node whose `body` runs again and again while the condition is not zero.
    graph_node add_while(const graph_dependencies& after, const graph_condition& test) const {
        return detail::node_builder{state_, after, "adding a while node"}.conditional(
            test, control::while_kind, 1);
    }

    /// Adds a node that runs the `body` with the condition's number, if there is one. Needs a
    /// driver for CUDA 12.8.
    graph_node add_switch(const graph_dependencies& after, const graph_condition& which,
                          unsigned cases) const {
        return detail::node_builder{state_, after, "adding a switch node"}.conditional(
            which, control::switch_kind, cases);
    }

    /// Makes `to` follow `from`.
    void add_edge(const graph_node& from, const graph_node& to,
                  std::source_location where = std::source_location::current()) const {
        const detail::graph_operation op{state_, "adding an edge", where};
        CUgraphNode earlier = detail::handle_in(state_, from, op);
        CUgraphNode later = detail::handle_in(state_, to, op);
        op.call(detail::cu::GraphAddDependencies, state_.handle, &earlier, &later, 1);
    }

    /// Its nodes, without those inside child and conditional nodes. Each comes after all that it
    /// follows, so the capture of one stream is in the order of its calls.
    [[nodiscard]] std::vector<graph_node> nodes(
        std::source_location where = std::source_location::current()) const {
        const detail::graph_operation op{state_, "listing nodes", where};
        const std::vector<CUgraphNode> handles = detail::list_nodes(state_.handle, op);
        std::vector<graph_node> all;
        all.reserve(handles.size());
        for (CUgraphNode each : handles) all.push_back(node(each));
        return all;
    }

    /// The edges between those nodes.
    [[nodiscard]] std::vector<graph_edge> edges(
        std::source_location where = std::source_location::current()) const {
        const detail::graph_operation op{state_, "listing edges", where};
        const auto [from, to] = detail::list_edges(state_.handle, op);
        std::vector<graph_edge> all;
        all.reserve(from.size());
        for (std::size_t i = 0; i < from.size(); ++i) all.push_back({node(from[i]), node(to[i])});
        return all;
    }

    /// Whether both are the same graph.
    friend bool operator==(const graph& a, const graph& b) noexcept {
        return a.state_.handle == b.state_.handle;
    }

private:
    friend detail::access;

    using control = detail::cu::conditional_node_params;

    explicit graph(detail::graph_ref state) noexcept : state_{std::move(state)} {}

    // With no handle yet, or someone else's.
    explicit graph(detail::context_state& home, CUgraph borrowed = nullptr)
        : state_{detail::make_ref<detail::graph_state>(home, borrowed), borrowed} {}

    [[nodiscard]] graph_node node(CUgraphNode handle) const noexcept {
        return detail::access::make<graph_node>(detail::node_ref{state_, handle});
    }

    detail::graph_ref state_;
};

// NOLINTEND(modernize-use-nodiscard)

}  // namespace cudrive::inline v2
