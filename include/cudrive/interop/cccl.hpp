/// Passes streams and memory to NVIDIA's CCCL: libcu++, CUB and Thrust. With this header, a
/// `stream` converts to `cuda::stream_ref`. It needs CCCL's headers, and links to nothing.
#pragma once

#include <cudrive/gpu/stream.hpp>
#include <cudrive/memory/memory_concepts.hpp>

#include <cuda/std/span>
#if __has_include(<cuda/stream>)
#include <cuda/stream>
#else
#include <cuda/stream_ref>
#endif

namespace cudrive::inline v2 {

template <>
inline constexpr bool detail::is_stream_view<::cuda::stream_ref> = true;

/// A view of a buffer or a span that device code can index. `launch` makes one by itself for a
/// parameter of this type, and then notes the buffer's use, as it cannot if it is given the view.
template <gpu_memory Memory>
[[nodiscard]] ::cuda::std::span<detail::element_of<Memory>> to_cuda_span(Memory&& memory) noexcept {
    return ::cuda::std::span<detail::element_of<Memory>>{memory.data(), memory.size()};
}

}  // namespace cudrive::inline v2
