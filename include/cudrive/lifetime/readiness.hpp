#pragma once

#include <cstdint>

namespace cudrive::inline v2::detail {

/// How far something is from being safe to release. Of several, the greatest counts.
enum class readiness : std::uint8_t {
    ready,
    put_off,    ///< it is safe, but better left until a drain, or until memory is short
    waiting,    ///< for the GPU
    postponed,  ///< for what no drain may wait for, such as the end of a capture
    unknowable  ///< the driver will not say, so the only safe course is to leak
};

}  // namespace cudrive::inline v2::detail
