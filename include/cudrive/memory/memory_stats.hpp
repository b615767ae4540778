#pragma once

#include <cudrive/core/version.hpp>

#include <cstddef>
#include <limits>

namespace cudrive::inline v2 {

/// The limit of a pool or cache that has none.
inline constexpr std::size_t no_limit = std::numeric_limits<std::size_t>::max();

/// What a pool or cache holds, in bytes.
struct memory_stats {
    std::size_t used = 0;      ///< by buffers, including dropped ones whose release is pending
    std::size_t reserved = 0;  ///< taken from the system: what is used, and what is kept for reuse
    std::size_t limit = no_limit;  ///< as it was last set
};

/// What a pool holds, and the most that it has held since it was made or its peaks were reset.
struct pool_stats : memory_stats {
    std::size_t release_threshold = no_limit;  ///< as it was last set
    std::size_t peak_used = 0;                 ///< the greatest `used`
    std::size_t peak_reserved = 0;             ///< the greatest `reserved`
};

}  // namespace cudrive::inline v2
