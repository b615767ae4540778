#pragma once

#include <cudrive/core/version.hpp>

#include <cuda.h>

#include <cstdint>

namespace cudrive::inline v2::detail {

// With unified addressing, one number serves both the host and every device.

inline CUdeviceptr device_address(const void* pointer) noexcept {
    return reinterpret_cast<std::uintptr_t>(pointer);
}

inline void* to_pointer(CUdeviceptr address) noexcept {
    return reinterpret_cast<void*>(address);  // NOLINT(performance-no-int-to-ptr)
}

}  // namespace cudrive::inline v2::detail
