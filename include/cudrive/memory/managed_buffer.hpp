#pragma once

#include <cudrive/memory/buffer.hpp>
#include <cudrive/memory/memory_kind.hpp>
#include <cudrive/memory/span.hpp>

namespace cudrive::inline v2 {

/// Memory that the host and every GPU may use at once, and that moves to whichever touches it. It
/// is not pooled, and freeing it is put off while kernels run: keep it for long.
template <gpu_element T>
using managed_buffer = basic_buffer<T, memory_kind::managed>;

/// A view of managed memory.
template <gpu_element T>
using managed_span = basic_span<T, memory_kind::managed>;

}  // namespace cudrive::inline v2
