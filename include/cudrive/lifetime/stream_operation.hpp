#pragma once

#include <cudrive/core/error.hpp>
#include <cudrive/driver/call_site.hpp>
#include <cudrive/driver/context_state.hpp>
#include <cudrive/driver/guards.hpp>
#include <cudrive/lifetime/graph_contents.hpp>
#include <cudrive/lifetime/resource.hpp>
#include <cudrive/lifetime/timeline.hpp>

#include <cuda.h>

#include <cstddef>
#include <mutex>
#include <shared_mutex>
#include <source_location>
#include <string_view>
#include <system_error>

namespace cudrive::inline v2::detail {

/// One operation on a stream, and the target of the uses that it makes. It makes the context
/// current only where the driver needs that: for a default stream, and under capture.
class [[nodiscard]] stream_operation : public call_site {
public:
    stream_operation(timeline& target, std::string_view action, std::source_location from)
        : call_site{action, target.context().ordinal(), from}, line_{&target} {
        context().status().require_callable(*this);
        if (is_default_stream(stream())) enter_context();
        if (target.may_be_captured.load()) {
            const own_capture& own = own_capture::current();
            if (own.line == line_ || is_capturing(stream(), *this)) join_capture(own);
        }
    }

    [[nodiscard]] timeline& line() const noexcept { return *line_; }
    [[nodiscard]] CUstream stream() const noexcept { return line_->handle(); }
    [[nodiscard]] context_state& context() const noexcept { return line_->context(); }

    /// For the few calls that need it on any stream.
    void enter_context() { current_.enter(context().handle(), *this); }

    /// Whether what it queues becomes part of a graph, or breaks one.
    [[nodiscard]] bool capturing() const noexcept { return capturing_; }

    void refuse_capture() const {
        if (capturing_) {
            refuse(std::errc::operation_not_supported, "the stream is being captured into a graph");
        }
    }

    void refuse_per_thread() const {
        if (line_->per_thread()) {
            refuse(std::errc::invalid_argument,
                   "a buffer cannot follow the per-thread stream, which no other thread can "
                   "reach: use a span of it, and keep the buffer until the work is done");
        }
    }

    /// What the graph that is being captured keeps. Throws if the capture is broken.
    graph_contents& capture() {
        if (!contents_lock_) {
            if (contents_ == nullptr)
                contents_ = (found_ = graph_contents::of_capture(*line_, *this)).get();
            if (contents_ == nullptr) {
                fail(cu::StreamGetCaptureInfo, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
            }
            contents_lock_ = std::unique_lock{contents_->mutex};
            first_part_ = contents_->kept.parts().size();
        }
        return *contents_;
    }

    /// Notes the stream as a user of `used`, or has the capture keep it. What comes as a view may
    /// go to the per-thread stream, which cannot be noted.
    void take(resource& used, bool viewed) {
        if (capturing_ || used.revocable() || !used.uses().is_recent(*line_)) [[unlikely]] {
            take_slowly(used, viewed);
        }
    }

    /// Says that all it has taken belongs to the one node that it has just captured.
    void assign_to_node() noexcept {
        CUstreamCaptureStatus status{};
        const CUgraphNode* tails = nullptr;
        std::size_t count = 0;
        if (contents_lock_ &&
            cu::StreamGetCaptureInfo(stream(), &status, nullptr, nullptr, &tails, &count) ==
                CUDA_SUCCESS &&
            count == 1) {
            contents_->kept.assign(first_part_, *tails);
        }
    }

private:
    [[gnu::noinline]] void join_capture(const own_capture& own) {
        capturing_ = true;
        if (own.line == line_) contents_ = own.contents;
        line_->was_captured.store(true, std::memory_order_relaxed);
        // A copy that is captured with no context crashes the driver at a launch after an update.
        enter_context();
    }

    [[gnu::noinline]] void take_slowly(resource& used, bool viewed) {
        if (!viewed) refuse_per_thread();
        if (used.revocable() && !queueing_) queueing_ = std::shared_lock{line_->queueing};
        if (!capturing_) return used.prepare_for(*line_, !line_->per_thread(), *this);

        // A free node must follow these streams, and a revocation must see that they are captured.
        const bool local = used.is_local_to(capture().capture());
        for (resource* each = &used; each != nullptr; each = each->dependency()) {
            if ((local || each->revocable()) && !line_->per_thread()) each->uses().add(*line_);
            each->require_valid(*this);
        }
        if (!local) contents_->kept.keep(used);
    }

    timeline* line_;
    bool capturing_ = false;
    context_guard current_;
    std::shared_lock<std::shared_mutex> queueing_;
    graph_contents* contents_ = nullptr;
    ref<graph_contents> found_;
    std::unique_lock<std::mutex> contents_lock_;
    std::size_t first_part_ = 0;
};

}  // namespace cudrive::inline v2::detail
