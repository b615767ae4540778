#pragma once

#include <cudrive/core/error_handler.hpp>
#include <cudrive/core/immovable.hpp>
#include <cudrive/core/scope_guard.hpp>
#include <cudrive/graph/detail/graph_state.hpp>
#include <cudrive/lifetime/graph_contents.hpp>
#include <cudrive/lifetime/stream_operation.hpp>
#include <cudrive/lifetime/stream_table.hpp>

#include <cuda.h>

#include <source_location>
#include <system_error>

namespace cudrive::inline v2::detail {

/// A capture that we begin. Unless it is finished, it is ended and discarded with this.
class capture_scope : immovable {
public:
    capture_scope(timeline& line, graph_ref& result, CUstreamCaptureMode mode,
                  std::source_location where)
        : line_{&line}, result_{&result}, where_{where} {
        stream_operation op{line, "capturing", where};
        if (line.handle() == CU_STREAM_LEGACY) {
            op.refuse(std::errc::invalid_argument, "the legacy stream cannot be captured");
        }
        op.refuse_capture();
        op.enter_context();

        line.begin_capture(op);
        const scope_fail undo{[this] { discard(); }};
        stream_table::of(line.context()).wait_for_synchronising();
        op.call(cu::StreamBeginCapture, line.handle(), mode);
        open_ = true;
        graph_contents& contents = *result.root->contents;
        contents.collect_for(capture_of(line.handle(), op).id, line.context());
        own_capture::current() = {&line, &contents};
    }

    ~capture_scope() { discard(); }

    void finish() {
        const stream_operation op{*line_, "capturing", where_};
        const CUresult outcome = end();
        if (outcome == CUDA_ERROR_STREAM_CAPTURE_UNJOINED) {
            op.fail(cu::StreamEndCapture, outcome,
                    " (the captured stream must wait for each that took part)");
        }
        op.check(cu::StreamEndCapture, outcome);
        result_->root->contents->take_from_guests();
        result_->root->took_foreign_work = line_->has_foreign_work.load();
    }

private:
    CUresult end() noexcept {
        open_ = false;
        CUgraph captured = nullptr;
        const CUresult outcome = try_call(cu::StreamEndCapture, line_->handle(), &captured);
        if (outcome != CUDA_SUCCESS) return outcome;
        result_->handle = result_->root->handle = captured;
        result_->root->own(cu::GraphDestroy);
        return outcome;
    }

    // What has been thrown says more than the outcome could.
    void discard() noexcept {
        if (open_) {
            reporting_errors([&] {
                const stream_operation op{*line_, "capturing", where_};
                (void)end();
            });
        }
        own_capture::current() = outer_;
        line_->end_capture();
    }

    timeline* line_;
    graph_ref* result_;
    std::source_location where_;
    own_capture outer_ = own_capture::current();
    bool open_ = false;
};

}  // namespace cudrive::inline v2::detail
