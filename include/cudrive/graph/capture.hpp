#pragma once

#include <cudrive/core/access.hpp>
#include <cudrive/gpu/stream.hpp>
#include <cudrive/graph/detail/capture_scope.hpp>
#include <cudrive/graph/graph.hpp>

#include <cuda.h>

#include <concepts>
#include <cstdint>
#include <source_location>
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
    auto made = detail::access::make<graph>(detail::timeline_of(on).context());
    detail::capture_scope capturing{detail::timeline_of(on), detail::access::state(made),
                                    static_cast<CUstreamCaptureMode>(options.mode), where};
    std::forward<Work>(work)();
    capturing.finish();
    return made;
}

}  // namespace cudrive::inline v2
