#pragma once

#include <cudrive/core/access.hpp>
#include <cudrive/gpu/detail/stream_state.hpp>
#include <cudrive/gpu/stream.hpp>
#include <cudrive/graph/detail/graph_state.hpp>
#include <cudrive/graph/graph.hpp>
#include <cudrive/graph/node.hpp>
#include <cudrive/kernel/launch_config.hpp>
#include <cudrive/lifetime/release_queue.hpp>
#include <cudrive/lifetime/shared_handle.hpp>

#include <cuda.h>

#include <source_location>
#include <string_view>
#include <system_error>
#include <unordered_map>
#include <utility>

namespace cudrive::inline v2 {

namespace detail {

struct executable_state final : release_job {
    explicit executable_state(graph_ref from) noexcept : source{std::move(from)} {}

    void dispose(owned_job self) noexcept {
        if (handle != nullptr)
            release_queues::of(*source.root->context->device).releases.submit(std::move(self));
    }

    // The driver lets launches that are under way finish.
    void release() override {
        call_site{"destroying an executable graph", source.root->context->ordinal(),
                  std::source_location::current()}
            .call(cu::GraphExecDestroy, handle);
    }

    [[nodiscard]] CUgraphNode own(const graph_node& node, const call_site& site) const {
        if (ref_of(node).in.root->handle != source.handle) {
            site.refuse(std::errc::invalid_argument,
                        "the node is not of the graph that it was first made from");
        }
        return node.native();
    }

    graph_ref source;  // its nodes name ours for good, even after an update
    CUgraphExec handle = nullptr;

    // The driver does not tell what an executable graph's nodes have become.
    std::unordered_map<CUgraphNode, launch_config> reshaped;  // by set_launch, since any update
    bool updated = false;
};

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

/// A graph that is ready to launch. Copies share it, and one thread at a time may use it. Changes
/// affect later launches only, and it can be dropped while launches are under way.
class executable_graph {
public:
    /// Instantiates `source` as it is now. A graph with allocations or conditional nodes can have
    /// only one at a time. Driver 580 loses a little host memory with each.
    explicit executable_graph(const graph& source, executable_graph_options options = {},
                              std::source_location where = std::source_location::current())
        : state_{std::in_place, detail::access::state(source)} {
        const detail::graph_operation op{state_->source, "instantiating a graph", where};
        detail::require_outermost(state_->source, op);
        // A buffer that outlives its capture would otherwise allow only one launch.
        unsigned long long flags = CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH;
        if (options.node_priorities) flags |= CUDA_GRAPH_INSTANTIATE_FLAG_USE_NODE_PRIORITY;
        op.call(detail::cu::GraphInstantiateWithFlags, &state_->handle, source.native(), flags);
    }

    /// The driver's handle.
    [[nodiscard]] CUgraphExec native() const noexcept { return state_->handle; }

    /// Queues the preparation that the first launch would otherwise do.
    void upload(const stream& on,
                std::source_location where = std::source_location::current()) const {
        const detail::stream_operation op{detail::access::state(on), "uploading a graph", where};
        op.refuse_capture();
        const detail::relaxed_capture relaxed;
        op.call(detail::cu::GraphUpload, native(), on.native());
    }

    /// Takes the parameters of `next`, which must have the same shape, as a new capture of the same
    /// code has. If not, it throws and stays as it was.
    void update(const graph& next,
                std::source_location where = std::source_location::current()) const {
        const detail::graph_operation op{state_->source, "updating a graph", where};
        detail::require_outermost(detail::access::state(next), op);
        CUgraphExecUpdateResultInfo outcome{};
        const CUresult result =
            detail::try_call(detail::cu::GraphExecUpdate, native(), next.native(), &outcome);
        if (result != CUDA_SUCCESS) {
            op.fail(detail::cu::GraphExecUpdate, result, detail::why_not_updated(outcome.result));
        }
        state_->reshaped.clear();
        state_->updated = true;
    }

    /// Has later launches run or skip a kernel, copy or fill node.
    void set_enabled(const graph_node& node, bool run,
                     std::source_location where = std::source_location::current()) const {
        const detail::graph_operation op{state_->source, "switching a node", where};
        op.call(detail::cu::GraphNodeSetEnabled, native(), switchable(node, op), run ? 1 : 0);
    }

    /// Whether launches run a kernel, copy or fill node.
    [[nodiscard]] bool enabled(const graph_node& node,
                               std::source_location where = std::source_location::current()) const {
        const detail::graph_operation op{state_->source, "inspecting a node", where};
        unsigned runs = 0;
        op.call(detail::cu::GraphNodeGetEnabled, native(), switchable(node, op), &runs);
        return runs != 0;
    }

    /// Whether both are the same instantiation.
    friend bool operator==(const executable_graph& a, const executable_graph& b) noexcept {
        return a.native() == b.native();
    }

private:
    friend detail::access;

    [[nodiscard]] CUgraphNode switchable(const graph_node& node,
                                         const detail::call_site& site) const {
        if (node.kind(site.where) > node_kind::fill) {
            site.refuse(std::errc::invalid_argument,
                        "only kernel, copy and fill nodes can be disabled");
        }
        return state_->own(node, site);
    }

    detail::shared_handle<detail::executable_state> state_;
};

/// Queues one run of `replayed`, after its previous one. One enqueueing call, and no allocation.
inline void launch(const stream& on, const executable_graph& replayed,
                   std::source_location where = std::source_location::current()) {
    const detail::stream_operation op{detail::access::state(on), "launching a graph", where};
    op.refuse_capture();
    const detail::relaxed_capture relaxed;  // it may allocate
    op.call(detail::cu::GraphLaunch, replayed.native(), on.native());
}

}  // namespace cudrive::inline v2
