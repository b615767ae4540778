/// What `read_health` and `on_health_event` give. The simulator takes the same types.
#pragma once

#include <cudrive/core/version.hpp>

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string>

namespace cudrive::inline v2 {

/// Why a GPU's clocks are below their maximum.
enum class throttle_reason : std::uint64_t {  // NOLINT(performance-enum-size): NVML's own type
    idle = 0x1,                               ///< it has no work
    application_clocks = 0x2,                 ///< an operator has chosen lower ones
    power_cap = 0x4,                          ///< the driver keeps it within its power limit
    hardware_slowdown = 0x8,                  ///< the board protects itself, for whatever cause
    sync_boost = 0x10,                        ///< it keeps in step with slower GPUs
    software_thermal = 0x20,                  ///< the driver keeps it from getting too hot
    hardware_thermal = 0x40,                  ///< the board found it too hot
    power_brake = 0x80,                       ///< the machine's power supply asked for less
    display_clock = 0x100,                    ///< a display's setting holds them down
};

/// A set of those reasons.
struct throttle_reasons {
    /// None.
    constexpr throttle_reasons() noexcept = default;

    /// All of these.
    constexpr throttle_reasons(std::initializer_list<throttle_reason> reasons) noexcept {
        for (const throttle_reason each : reasons) bits |= static_cast<std::uint64_t>(each);
    }

    /// Whether `reason` is one of them.
    [[nodiscard]] constexpr bool has(throttle_reason reason) const noexcept {
        return (bits & static_cast<std::uint64_t>(reason)) != 0;
    }

    /// Such as "power cap, software thermal"; empty if there are none.
    [[nodiscard]] std::string describe() const {
        std::string text;
        std::uint64_t left = bits;
        const auto add = [&](const char* name) { text.append(text.empty() ? "" : ", ") += name; };
        for (const char* name :
             {"idle", "application clocks", "power cap", "hardware slowdown", "sync boost",
              "software thermal", "hardware thermal", "power brake", "display clock"}) {
            if ((left & 1U) != 0) add(name);
            left >>= 1U;
        }
        if (left != 0) add("other");
        return text;
    }

    /// Whether both have the same reasons.
    friend bool operator==(const throttle_reasons&, const throttle_reasons&) = default;

    std::uint64_t bits = 0;  ///< a newer driver may set some that have no name here
};

/// For how much of the driver's latest sampling period a GPU was busy.
struct gpu_utilization {
    unsigned kernels_percent = 0;  ///< some kernel was running, however small
    unsigned memory_percent = 0;   ///< its memory was being read or written

    /// Whether both are equal.
    friend bool operator==(const gpu_utilization&, const gpu_utilization&) = default;
};

/// A device's memory in bytes, over all processes. What is neither used nor free is the driver's.
struct memory_usage {
    std::uint64_t total = 0;  ///< all that there is
    std::uint64_t used = 0;   ///< what is allocated
    std::uint64_t free = 0;   ///< what can still be

    /// Whether all are equal.
    friend bool operator==(const memory_usage&, const memory_usage&) = default;
};

/// A GPU's readings. Each is empty if the device does not tell, or this user may not ask.
struct health {
    std::optional<gpu_utilization> utilization{};           ///< how busy it is
    std::optional<memory_usage> memory{};                   ///< how full it is
    std::optional<unsigned> temperature_celsius{};          ///< of the chip
    std::optional<double> power_watts{};                    ///< what the board draws
    std::optional<double> power_limit_watts{};              ///< the limit that is in force
    std::optional<unsigned> sm_clock_mhz{};                 ///< of the multiprocessors
    std::optional<unsigned> max_sm_clock_mhz{};             ///< the most that it can be
    std::optional<unsigned> memory_clock_mhz{};             ///< of the device's memory
    std::optional<unsigned> performance_state{};            ///< from 0, the fastest, to 15
    std::optional<throttle_reasons> throttling{};           ///< what holds the clocks down
    std::optional<std::uint64_t> corrected_ecc_errors{};    ///< since the driver was loaded
    std::optional<std::uint64_t> uncorrected_ecc_errors{};  ///< likewise

    /// Whether all the readings are equal.
    friend bool operator==(const health&, const health&) = default;
};

/// What a GPU reports. All values but the last are NVML's event types.
enum class health_event_kind : std::uint64_t {
    corrected_ecc_error = 0x1,       ///< a flipped bit in its memory was put right
    uncorrected_ecc_error = 0x2,     ///< data in its memory was lost
    performance_state_change = 0x4,  ///< see `health::performance_state`
    xid_error = 0x8,                 ///< the driver reported a fault, of whichever process
    clock_change = 0x10,             ///< see `health::sm_clock_mhz` and `health::throttling`
    power_source_change = 0x80,      ///< the machine went to or from its battery
    gpu_lost = 1ULL << 63U,          ///< it can no longer be reached
};

/// One report from a GPU.
struct health_event {
    health_event_kind kind{};  ///< what it is about
    unsigned xid = 0;          ///< for `xid_error`, such as 31 for a bad address; else 0

    /// Whether both say the same.
    friend bool operator==(const health_event&, const health_event&) = default;
};

}  // namespace cudrive::inline v2
