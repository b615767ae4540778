#pragma once

#include <cudrive/core/health_types.hpp>
#include <cudrive/driver/call_site.hpp>
#include <cudrive/gpu/device.hpp>
#include <cudrive/loader/nvml_types.hpp>
#include <cudrive/notify/detail/nvml_calls.hpp>
#include <cudrive/notify/detail/nvml_devices.hpp>
#include <cudrive/notify/nvml_category.hpp>

#include <source_location>

namespace cudrive::inline v2 {

/// Asks for all of a GPU's readings. That can take milliseconds, so a task should `offload` it. It
/// works after a fault too. Throws if there is no NVML, or the GPU cannot be reached.
[[nodiscard]] inline health read_health(
    const device& gpu, std::source_location where = std::source_location::current()) {
    namespace nvml = detail::nvml;
    const detail::call_site site = detail::health_call(gpu, "reading the health", where);
    auto [own, board] = detail::nvml_devices::find(gpu, site);

    // Drivers refuse a reading in many ways. Only those that concern all readings are errors.
    const auto ask = [&](const auto& function, auto... arguments) {
        const nvml::result outcome = function(arguments...);
        if (outcome == nvml::result::gpu_is_lost || outcome == nvml::result::reset_required ||
            outcome == nvml::result::uninitialized) {
            nvml::check(site, function, outcome);
        }
        return outcome == nvml::result::success;
    };

    health now;
    if (nvml::utilization busy; ask(nvml::DeviceGetUtilizationRates, board, &busy))
        now.utilization = {busy.gpu, busy.memory};
    if (nvml::memory bytes; ask(nvml::DeviceGetMemoryInfo_v2, own, &bytes))
        now.memory = {bytes.total, bytes.used, bytes.free};

    unsigned value = 0;
    if (ask(nvml::DeviceGetTemperature, board, nvml::sensor::die, &value))
        now.temperature_celsius = value;
    if (ask(nvml::DeviceGetPowerUsage, board, &value)) now.power_watts = value / 1000.0;
    if (ask(nvml::DeviceGetEnforcedPowerLimit, board, &value))
        now.power_limit_watts = value / 1000.0;
    if (ask(nvml::DeviceGetClockInfo, board, nvml::clock::sm, &value)) now.sm_clock_mhz = value;
    if (ask(nvml::DeviceGetMaxClockInfo, board, nvml::clock::sm, &value))
        now.max_sm_clock_mhz = value;
    if (ask(nvml::DeviceGetClockInfo, board, nvml::clock::memory, &value))
        now.memory_clock_mhz = value;

    int state = 0;
    if (ask(nvml::DeviceGetPerformanceState, board, &state) &&
        state != nvml::unknown_performance_state) {
        now.performance_state = static_cast<unsigned>(state);
    }

    unsigned long long wide = 0;
    if (ask(nvml::DeviceGetCurrentClocksThrottleReasons, board, &wide))
        now.throttling = throttle_reasons{throttle_reason{wide}};
    constexpr auto period = nvml::ecc_period::since_driver_load;
    if (ask(nvml::DeviceGetTotalEccErrors, board, nvml::ecc_error::corrected, period, &wide))
        now.corrected_ecc_errors = wide;
    if (ask(nvml::DeviceGetTotalEccErrors, board, nvml::ecc_error::uncorrected, period, &wide))
        now.uncorrected_ecc_errors = wide;
    return now;
}

}  // namespace cudrive::inline v2
