#pragma once

#include <cstdint>

namespace cudrive::inline v2 {

/// How a `wait` ended.
enum class wait_status : std::uint8_t {
    done,       ///< the GPU work is done
    timed_out,  ///< the deadline came first; the work goes on
    stopped,    ///< the token given was stopped; the work goes on
};

}  // namespace cudrive::inline v2
