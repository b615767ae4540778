#pragma once

#include <cudrive/core/access.hpp>
#include <cudrive/gpu/stream.hpp>
#include <cudrive/graph/detail/executable_state.hpp>
#include <cudrive/graph/detail/graph_state.hpp>
#include <cudrive/graph/graph.hpp>
#include <cudrive/graph/node.hpp>
#include <cudrive/lifetime/stream_operation.hpp>

#include <cuda.h>

#include <mutex>
#include <source_location>
#include <string_view>
#include <system_error>

namespace cudrive::inline v2 {

namespace detail {

constexpr std::string_view why_not_updated(CUgraphExecUpdateResult result) noexcept {
    switch (result) {
        case CU_GRAPH_EXEC_UPDATE_ERROR_TOPOLOGY_CHANGED: return " (the nodes or edges differ)";
        case CU_GRAPH_EXEC_UPDATE_ERROR_NODE_TYPE_CHANGED: return " (a node is of another kind)";
        case CU_GRAPH_EXEC_UPDATE_ERROR_FUNCTION_CHANGED:
        case CU_GRAPH_EXEC_UPDATE_ERROR_UNSUPPORTED_FUNCTION_CHANGE:
            return " (a node's kernel cannot be replaced by its new one)";
        case CU_GRAPH_EXEC_UPDATE_ERROR_PARAMETERS_CHANGED:
            return " (a node's parameters cannot change in that way)";
        case CU_GRAPH_EXEC_UPDATE_ERROR_ATTRIBUTES_CHANGED: return " (a launch's options differ)";
        default: return "";
    }
}

}  // namespace detail

/// How to instantiate a graph.
struct executable_graph_options {
    bool node_priorities = false;  ///< kernels run at their own priority, not the stream's
};

/// A graph that is ready to launch. It keeps all that its nodes use. Copies share it, and one
/// thread at a time may use it. Changes affect later launches only, and it can be dropped while
/// launches are under way.
class executable_graph {
public:
    /// Instantiates `source` as it is now. A graph with allocations or conditional nodes can have
    /// only one at a time.
    explicit executable_graph(const graph& source, executable_graph_options options = {},
                              std::source_location where = std::source_location::current())
        : state_{detail::make_ref<detail::executable_state>(*detail::access::state(source).root)} {
        const detail::graph_ref& from = detail::access::state(source);
        const detail::graph_operation op{from, "instantiating a graph", where};
        detail::require_outermost(from, op);
        // A buffer that outlives its capture would otherwise allow only one launch.
        unsigned long long flags = CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH;
        if (options.node_priorities) flags |= CUDA_GRAPH_INSTANTIATE_FLAG_USE_NODE_PRIORITY;
        const std::scoped_lock lock{from.root->locks};
        state_->create(op, detail::cu::GraphInstantiateWithFlags, detail::cu::GraphExecDestroy,
                       from.handle, flags);
    }

    /// The driver's handle. What it keeps outlasts raw launches too, at the cost of an upload
    /// before each later change.
    [[nodiscard]] CUgraphExec native() const noexcept {
        state_->launched_unseen.store(true);
        return state_->handle;
    }

    /// Queues the preparation that the first launch would otherwise do.
    void upload(const stream& on,
                std::source_location where = std::source_location::current()) const {
        detail::stream_operation op{detail::timeline_of(on), "uploading a graph", where};
        op.refuse_capture();
        state_->require_valid(op);
        const detail::relaxed_capture relaxed;
        op.enter_context();
        op.enqueue(detail::cu::GraphUpload, state_->handle, op.stream());
    }

    /// Takes the parameters of `next`, which must have the same shape, as a new capture of the same
    /// code has, and lets go of what it used until now. If not, it throws and stays as it was.
    void update(const graph& next,
                std::source_location where = std::source_location::current()) const {
        const detail::graph_operation op{*state_->context, "updating a graph", where};
        const detail::graph_ref& from = detail::access::state(next);
        detail::require_outermost(from, op);
        state_->update(*from.root, op, [&] {
            CUgraphExecUpdateResultInfo outcome{};
            const CUresult result = detail::try_call(detail::cu::GraphExecUpdate, state_->handle,
                                                     from.handle, &outcome);
            if (result == CUDA_SUCCESS) return;
            op.fail(detail::cu::GraphExecUpdate, result, detail::why_not_updated(outcome.result));
        });
    }

    /// Has later launches run or skip a kernel, copy or fill node.
    void set_enabled(const graph_node& node, bool run,
                     std::source_location where = std::source_location::current()) const {
        const detail::graph_operation op{*state_->context, "switching a node", where};
        op.call(detail::cu::GraphNodeSetEnabled, state_->handle, switchable(node, op), run ? 1 : 0);
    }

    /// Whether launches run a kernel, copy or fill node.
    [[nodiscard]] bool enabled(const graph_node& node,
                               std::source_location where = std::source_location::current()) const {
        const detail::graph_operation op{*state_->context, "inspecting a node", where};
        unsigned runs = 0;
        op.call(detail::cu::GraphNodeGetEnabled, state_->handle, switchable(node, op), &runs);
        return runs != 0;
    }

    /// Whether both are the same instantiation.
    friend bool operator==(const executable_graph& a, const executable_graph& b) noexcept {
        return a.state_.get() == b.state_.get();
    }

private:
    friend detail::access;

    [[nodiscard]] CUgraphNode switchable(const graph_node& node,
                                         const detail::call_site& site) const {
        if (node.kind(site.where) > node_kind::fill) {
            site.refuse(std::errc::invalid_argument,
                        "only kernel, copy and fill nodes can be disabled");
        }
        return state_->handle_of(node, site);
    }

    detail::shared_ref<detail::executable_state> state_;
};

/// Queues one run of `replayed`, after its previous one. It counts as a use of all that the graph
/// keeps.
inline void launch(const stream& on, const executable_graph& replayed,
                   std::source_location where = std::source_location::current()) {
    detail::stream_operation op{detail::timeline_of(on), "launching a graph", where};
    op.refuse_capture();
    const detail::relaxed_capture relaxed;  // it may allocate
    detail::access::state(replayed)->launch(op);
}

}  // namespace cudrive::inline v2
