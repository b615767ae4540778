#pragma once

#include <cudrive/driver/operation.hpp>
#include <cudrive/gpu/detail/capture.hpp>
#include <cudrive/lifetime/release_queue.hpp>
#include <cudrive/lifetime/shared_handle.hpp>
#include <cudrive/lifetime/user_object.hpp>

#include <cuda.h>

#include <source_location>
#include <string>
#include <string_view>
#include <system_error>
#include <unordered_map>
#include <utility>
#include <vector>

namespace cudrive::inline v2::detail {

/// An outermost graph, which owns those inside it.
struct graph_state final : release_job {
    explicit graph_state(context_state& home) : context{&home} {}

    void dispose(owned_job self) noexcept {
        if (handle != nullptr && !borrowed)
            release_queues::of(*context->device).releases.submit(std::move(self));
    }

    void release() override {
        call_site{"destroying a graph", context->ordinal(), std::source_location::current()}.call(
            cu::GraphDestroy, handle);
    }

    context_state* context;
    CUgraph handle = nullptr;
    bool borrowed = false;
    std::unordered_map<CUgraphNode, std::string> labels;
    /// The driver gives a conditional node's bodies only when it is made.
    std::unordered_map<CUgraphNode, std::vector<CUgraph>> bodies;
};

/// A graph, or one inside it.
struct graph_ref {
    /// Has the graph, and all that is made from it, keep `value`. Returns the id of that loan.
    template <class Value>
    void* keep(Value&& value, const call_site& site) const {
        return attach(root->handle,
                      make_user_object(*root->context->device, std::forward<Value>(value)), site);
    }

    shared_handle<graph_state> root;
    CUgraph handle;
};

/// Only the outermost graph has the attachments, so no part of it may be used on its own.
inline void require_outermost(const graph_ref& used, const call_site& site) {
    if (used.handle != used.root->handle) {
        site.refuse(std::errc::invalid_argument, "it is the body of a node of another graph");
    }
}

struct node_ref {
    graph_ref in;
    CUgraphNode handle;
};

/// One operation on a graph: in its context, and harmless to captures.
class [[nodiscard]] graph_operation : public operation {
public:
    graph_operation(const graph_ref& target, std::string_view action, std::source_location from)
        : operation{target.root->context->status(),
                    {action, target.root->context->ordinal(), from},
                    target.root->context->handle()} {}
};

}  // namespace cudrive::inline v2::detail
