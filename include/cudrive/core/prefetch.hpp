#pragma once

#include <cudrive/core/version.hpp>

#include <cstddef>

namespace cudrive::inline v2::detail {

/// Starts to bring so many bytes into the CPU's cache. They need not be alive.
inline void prefetch(const void* start, std::size_t bytes = 1) noexcept {
    for (std::size_t at = 0; start != nullptr && at < bytes; at += 64)
        __builtin_prefetch(static_cast<const char*>(start) + at);
}

}  // namespace cudrive::inline v2::detail
