/// The simulated GPUs as NVML sees them.
#pragma once

#include <cudrive/core/health_types.hpp>

#include <list>
#include <optional>

namespace cudrive::inline v2::detail::simulated {

struct board {
    std::optional<health> readings;  ///< if a test has set them
    bool lost = false;
};

struct event_set {
    int device = -1;  ///< the simulator takes one for each set
    unsigned long long kinds = 0;
    std::list<health_event> pending;
};

}  // namespace cudrive::inline v2::detail::simulated
