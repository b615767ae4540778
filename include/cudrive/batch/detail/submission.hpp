#pragma once

#include <cudrive/batch/batch_stats.hpp>
#include <cudrive/batch/detail/batch_state.hpp>
#include <cudrive/batch/detail/cached_graph.hpp>
#include <cudrive/batch/detail/command_list.hpp>
#include <cudrive/batch/detail/completion.hpp>
#include <cudrive/batch/detail/graph_cache.hpp>
#include <cudrive/lifetime/stream_operation.hpp>

#include <cuda.h>

#include <cstdint>
#include <exception>
#include <source_location>

namespace cudrive::inline v2::detail {

/// Gives the driver one list: as a graph if there is one to be had, and else as plain calls.
class submission {
public:
    /// With `signalling`, a graph ends by setting a word, which spares it an event.
    submission(batch_state& state, command_list& list, timeline& line,
               const own_kernels* signalling, std::source_location where)
        : state_{&state},
          list_{&list},
          signalling_{signalling},
          op_{line, "submitting a batch", where, batch_place::beside} {}

    /// What it gives is empty after plain calls.
    completion run() {
        if (op_.capturing()) {
            state_->count(&direct_reasons::captured);
        } else if (try_graph()) {
            return graph_->mark_end(op_);
        }
        list_->run_directly(op_.line());
        return {};
    }

private:
    static constexpr std::uint64_t lists_of_a_lasting_stream = 16;

    // Whatever fails in here, the plain calls are right, and report their own errors.
    bool try_graph() noexcept {
        const shape* wanted = nullptr;
        try {
            held_work& held = op_.line().held;
            // Whoever has had the handle may have changed it.
            if (held.lists == 0 || op_.line().has_foreign_work.load(std::memory_order_relaxed))
                op_.call(cu::StreamGetPriority, op_.stream(), &held.priority);
            const int priority = held.priority;
            if (signalling_ != nullptr) list_->end_with_write(*signalling_, op_);
            shape& whole = list_->take_shape();
            whole.add(&op_.context());
            whole.add(signalling_);
            whole.add(std::uint64_t{static_cast<unsigned>(priority)});
            wanted = &whole;

            const graph_cache::asker stream{op_.line().driver_id(op_),
                                            ++held.lists > lists_of_a_lasting_stream,
                                            &held.graph_place};
            const bool found = find(whole, stream);
            if (!found && !build(whole, priority, stream)) return false;
            graph_->launch(*list_, op_);
            state_->count(found ? &batch_stats::replayed : &batch_stats::built);
            return true;
        } catch (const std::exception&) {
            if (wanted != nullptr) state_->graphs.discard(*wanted, graph_.get());
            state_->count(&direct_reasons::refused);
            return false;
        }
    }

    bool find(const shape& wanted, graph_cache::asker stream) {
        auto [found, own] = state_->graphs.find(wanted, stream);
        if (!found) return false;
        if (!own) {
            const relaxed_capture relaxed;
            event_query asking;
            if (!found->last_launch().reached(asking, op_)) return false;
            state_->graphs.claim(wanted, *found, stream);
        }
        graph_ = std::move(found);
        return true;
    }

    [[gnu::noinline]] bool build(const shape& wanted, int priority, graph_cache::asker stream) {
        if (const auto why = state_->graphs.objection(wanted, cached_graph::bytes_for(*list_))) {
            state_->count(why);
            return false;
        }
        graph_ = make_ref<cached_graph>(op_.context());
        graph_->build(*list_, priority, signalling_ != nullptr ? signalling_->board : nullptr, op_);
        state_->graphs.add(wanted, *list_, graph_, stream);
        return true;
    }

    batch_state* state_;
    command_list* list_;
    const own_kernels* signalling_;
    stream_operation op_;
    ref<cached_graph> graph_;
};

}  // namespace cudrive::inline v2::detail
