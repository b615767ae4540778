/// Device memory that is allocated under capture. It is a node: its address is fixed at once, and
/// each launch of the graph allocates it anew.
#pragma once

#include <cudrive/driver/address.hpp>
#include <cudrive/gpu/detail/capture.hpp>
#include <cudrive/gpu/detail/stream_state.hpp>
#include <cudrive/gpu/detail/stream_uses.hpp>
#include <cudrive/lifetime/marker.hpp>

#include <cuda.h>

#include <cstddef>

namespace cudrive::inline v2::detail {

inline constexpr cuuint64_t no_capture = ~cuuint64_t{0};

inline void* allocate_in_capture(std::size_t bytes, CUmemoryPool pool, CUstream stream,
                                 const call_site& site) {
    const relaxed_capture relaxed;
    CUdeviceptr address = 0;
    site.call(cu::MemAllocFromPoolAsync, &address, bytes, pool, stream);
    return to_pointer(address);
}

/// Adds the node that frees it, after all the streams that used it. False if its capture is over.
inline bool free_in_capture(void* memory, cuuint64_t capture, const stream_ref& home,
                            const stream_uses& uses, const call_site& site) {
    const auto takes_part = [&](CUstream stream) {
        if (stream == CU_STREAM_LEGACY) return false;  // it never does, and asking can fail
        const capture_info now = capture_of(stream, site);
        return now.graph != nullptr && now.id == capture;
    };
    if (!takes_part(home.handle)) return false;

    const relaxed_capture relaxed;
    if (const other_streams* others = uses.others()) {
        for (const stream_use& use : others->all()) {
            if (use.finished() || !takes_part(use.handle())) continue;
            marker::place_event(*home.context, use.handle(), site).hold_up(home.handle, site);
        }
    }
    site.call(cu::MemFreeAsync, device_address(memory), home.handle);
    return true;
}

/// Frees what the graph's latest launch allocated. Needs relaxed capture mode.
inline void free_after_capture(void* memory, CUstream stream, const call_site& site) {
    const CUresult result = try_call(cu::MemFreeAsync, device_address(memory), stream);
    if (result != CUDA_ERROR_INVALID_VALUE) site.check(cu::MemFreeAsync, result);  // never launched
}

}  // namespace cudrive::inline v2::detail
