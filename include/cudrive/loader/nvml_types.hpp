/// The part of NVML's types that `health.hpp` and the simulator need. They are spelled out, since
/// `nvml.h` is a package of its own. tests/loader/nvml_test.cpp compares the two.
#pragma once

#include <cudrive/core/version.hpp>

// NOLINTBEGIN(performance-enum-size): they are NVML's own types
namespace cudrive::inline v2::detail::nvml {

enum class result : int {
    success = 0,
    uninitialized = 1,
    invalid_argument = 2,
    not_supported = 3,
    not_found = 6,
    timeout = 10,
    library_not_found = 12,
    function_not_found = 13,
    gpu_is_lost = 15,
    reset_required = 16,
    out_of_memory = 20,
};

enum class clock : int { sm = 1, memory = 2 };
enum class sensor : int { die = 0 };
enum class ecc_error : int { corrected = 0, uncorrected = 1 };
enum class ecc_period : int { since_driver_load = 0 };

inline constexpr int unknown_performance_state = 32;

using device = struct opaque_device*;
using event_set = struct opaque_event_set*;

struct utilization {
    unsigned gpu = 0;
    unsigned memory = 0;
};

/// The second form, whose `used` leaves out what the driver has reserved.
struct memory {
    unsigned version = sizeof(memory) | 2U << 24U;
    unsigned long long total = 0;
    unsigned long long reserved = 0;
    unsigned long long free = 0;
    unsigned long long used = 0;
};

struct event {
    device source = nullptr;
    unsigned long long kind = 0;
    unsigned long long xid = 0;
    unsigned gpu_instance = 0;
    unsigned compute_instance = 0;
};

}  // namespace cudrive::inline v2::detail::nvml
// NOLINTEND(performance-enum-size)
