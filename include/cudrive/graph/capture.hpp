#pragma once

#include <cudrive/core/access.hpp>
#include <cudrive/core/error_handler.hpp>
#include <cudrive/core/scope_guard.hpp>
#include <cudrive/gpu/detail/stream_state.hpp>
#include <cudrive/gpu/stream.hpp>
#include <cudrive/graph/detail/graph_state.hpp>
#include <cudrive/graph/graph.hpp>

#include <cuda.h>

#include <concepts>
#include <cstdint>
#include <source_location>
#include <system_error>
#include <utility>

namespace cudrive::inline v2 {

/// Which threads are kept from raw calls that a capture could not reproduce, such as `cuMemAlloc`.
/// Such a call fails, and so does the capture.
enum class capture_mode : std::uint8_t {
    global = CU_STREAM_CAPTURE_MODE_GLOBAL,             ///< all threads
    this_thread = CU_STREAM_CAPTURE_MODE_THREAD_LOCAL,  ///< the one that captures
    relaxed = CU_STREAM_CAPTURE_MODE_RELAXED,           ///< none
};

/// How to capture.
struct capture_options {
    capture_mode mode = capture_mode::this_thread;  ///< the default leaves other threads alone
};

/// Calls `work`, and makes a graph of what it queues on `on` instead of running it. Other streams
/// take part once they `wait` for that one, which must in the end wait for them. If `work` throws,
/// the capture is ended and discarded.
template <std::invocable Work>
[[nodiscard]] graph capture(const stream& on, Work&& work, capture_options options = {},
                            std::source_location where = std::source_location::current()) {
    namespace cu = detail::cu;
    const detail::stream_ref& target = detail::access::state(on);
    const auto begin = [&] { return detail::stream_operation{target, "capturing", where}; };
    auto made = detail::access::make<graph>(*target.context);
    detail::graph_ref& result = detail::access::state(made);

    if (target.handle == CU_STREAM_LEGACY) {
        begin().refuse(std::errc::invalid_argument, "the legacy stream cannot be captured");
    }
    begin().refuse_capture();
    begin().call(cu::StreamBeginCapture, target.handle,
                 static_cast<CUstreamCaptureMode>(options.mode));
    const auto end = [&] {
        CUgraph captured = nullptr;
        const CUresult outcome = detail::try_call(cu::StreamEndCapture, target.handle, &captured);
        if (outcome == CUDA_SUCCESS) result.handle = result.root->handle = captured;
        return outcome;
    };
    {
        const detail::scope_fail discard{[&] {
            detail::reporting_errors([&] {
                const detail::stream_operation op = begin();
                (void)end();  // what `work` threw says more than this could
            });
        }};
        std::forward<Work>(work)();
    }
    const detail::stream_operation op = begin();
    const CUresult outcome = end();
    if (outcome == CUDA_ERROR_STREAM_CAPTURE_UNJOINED) {
        op.fail(cu::StreamEndCapture, outcome,
                " (the captured stream must wait for each that took part)");
    }
    op.check(cu::StreamEndCapture, outcome);
    return made;
}

}  // namespace cudrive::inline v2
