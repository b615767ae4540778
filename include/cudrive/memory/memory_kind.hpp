#pragma once

#include <cudrive/core/version.hpp>

#include <cstdint>

namespace cudrive::inline v2 {

/// What a buffer or a span holds, and so who can reach it.
enum class memory_kind : std::uint8_t {
    device,  ///< a GPU's own memory, which the host cannot read
    pinned,  ///< host memory that kernels and copies can reach
    managed  ///< moves to whoever touches it; its buffers need `<cudrive/memory.hpp>`
};

}  // namespace cudrive::inline v2
