/// Scoped changes to the calling thread's state in the driver.
#pragma once

#include <cudrive/core/immovable.hpp>
#include <cudrive/driver/call_site.hpp>

#include <cuda.h>

namespace cudrive::inline v2::detail {

/// Makes a context current, if it is not already, and then restores the caller's.
class [[nodiscard]] context_guard : immovable {
public:
    context_guard() = default;

    /// A null `wanted` does nothing.
    context_guard(CUcontext wanted, const call_site& site) {
        if (wanted != nullptr) enter(wanted, site);
    }

    /// `wanted` is the same each time.
    void enter(CUcontext wanted, const call_site& site) { pushed_ = pushed_ || push(wanted, site); }

    ~context_guard() {
        CUcontext popped = nullptr;
        if (pushed_) cu::CtxPopCurrent(&popped);
    }

private:
    [[gnu::noinline]] static bool push(CUcontext wanted, const call_site& site) {
        CUcontext current = nullptr;
        site.call(cu::CtxGetCurrent, &current);
        if (current == wanted) return false;
        site.call(cu::CtxPushCurrent, wanted);
        return true;
    }

    bool pushed_ = false;
};

/// Lets this thread query, allocate and free without invalidating a graph capture that is under
/// way on some other stream.
class [[nodiscard]] relaxed_capture : immovable {
public:
    relaxed_capture() noexcept { cu::ThreadExchangeStreamCaptureMode(&other_); }

    ~relaxed_capture() {
        if (other_ != CU_STREAM_CAPTURE_MODE_RELAXED) cu::ThreadExchangeStreamCaptureMode(&other_);
    }

private:
    CUstreamCaptureMode other_ = CU_STREAM_CAPTURE_MODE_RELAXED;
};

/// Whether a handle is one of those that stand for a stream of whichever context is current.
inline bool is_default_stream(CUstream stream) noexcept {
    return stream == nullptr || stream == CU_STREAM_LEGACY || stream == CU_STREAM_PER_THREAD;
}

/// Whether work put on `stream` now would become part of a graph, or break one.
inline bool is_capturing(CUstream stream, const call_site& site) {
    CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
    const CUresult result = try_call(cu::StreamIsCapturing, stream, &status);
    if (result == CUDA_ERROR_STREAM_CAPTURE_IMPLICIT) return true;
    site.check(cu::StreamIsCapturing, result);
    return status != CU_STREAM_CAPTURE_STATUS_NONE;
}

struct capture_info {
    CUgraph graph = nullptr;  ///< null if the stream has no capture, or a broken one
    cuuint64_t id = 0;
};

inline capture_info capture_of(CUstream stream, const call_site& site) {
    if (stream == CU_STREAM_LEGACY) return {};  // it never has one, and asking can fail
    CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
    capture_info found;
    site.call(cu::StreamGetCaptureInfo, stream, &status, &found.id, &found.graph, nullptr, nullptr);
    return status == CU_STREAM_CAPTURE_STATUS_ACTIVE ? found : capture_info{};
}

}  // namespace cudrive::inline v2::detail
