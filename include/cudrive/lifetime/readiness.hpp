#pragma once

#include <cudrive/core/version.hpp>

#include <cstdint>

namespace cudrive::inline v2::detail {

/// How far something is from being safe to release. Of several, the greatest counts.
enum class readiness : std::uint8_t {
    ready,
    waiting,    ///< for the GPU
    postponed,  ///< until a capture ends
    unknowable  ///< the driver will not say, so the only safe course is to leak
};

}  // namespace cudrive::inline v2::detail
