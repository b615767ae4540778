#pragma once

#include <cstddef>

namespace cudrive::inline v2::jit {

/// How much compiled code the cache keeps. Zero turns that level off.
struct cache_limits {
    std::size_t memory_bytes = std::size_t{64} << 20U;  ///< in this process
    std::size_t disk_bytes = std::size_t{1} << 30U;     ///< in the cache's folder
};

}  // namespace cudrive::inline v2::jit
