/// The part of NVML that `health.hpp` uses. It is in the driver's table, so that its calls can be
/// counted and failed alike, and so its results travel as `CUresult` values.
#pragma once

#include <cudrive/core/health_types.hpp>
#include <cudrive/loader/nvml_types.hpp>
#include <cudrive/sim/detail/board.hpp>
#include <cudrive/sim/detail/call.hpp>
#include <cudrive/sim/detail/exports.hpp>

#include <cuda.h>

#include <array>
#include <chrono>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <memory>
#include <optional>
#include <string_view>

namespace cudrive::inline v2::detail::simulated {

/// The event types of an H100.
inline constexpr unsigned long long offered_events = 0xFF9F;

constexpr CUresult nvml_code(nvml::result result) noexcept {
    return static_cast<CUresult>(result);
}

inline void require_argument(bool condition, const char* why) {
    require(condition, nvml_code(nvml::result::invalid_argument), why);
}

inline void require_nvml(const call& c) {
    require(c.m.nvml_initialised, nvml_code(nvml::result::uninitialized), "NVML has not started");
}

/// Even for a whole GPU, and odd for its MIG instance.
inline nvml::device nvml_handle(int device, bool instance = false) noexcept {
    return reinterpret_cast<nvml::device>(
        static_cast<std::uintptr_t>((instance ? 3 : 2) + 2 * device));
}

/// The device behind a handle, which must not be lost. Few functions take a MIG instance.
inline int nvml_ordinal(call& c, nvml::device handle, bool or_instance = false) {
    require_nvml(c);
    const int device = static_cast<int>(reinterpret_cast<std::uintptr_t>(handle) / 2) - 1;
    require_argument(device >= 0 && device < c.m.options.devices &&
                         (or_instance || handle == nvml_handle(device)),
                     "The handle is not a GPU's");
    require(!c.m.boards[device].lost, nvml_code(nvml::result::gpu_is_lost), "The GPU is lost");
    return device;
}

/// What a test has set, or else those of an idle GPU.
inline health readings(call& c, nvml::device handle, bool or_instance = false) {
    const int device = nvml_ordinal(c, handle, or_instance);
    const std::uint64_t total = c.m.options.device_memory;
    const std::uint64_t used = c.m.memory.device_bytes(device);
    return c.m.boards[device].readings.value_or(health{.utilization = gpu_utilization{},
                                                       .memory = {{total, used, total - used}},
                                                       .temperature_celsius = 30,
                                                       .power_watts = 50,
                                                       .power_limit_watts = 300,
                                                       .sm_clock_mhz = 1500,
                                                       .max_sm_clock_mhz = 1500,
                                                       .memory_clock_mhz = 2000,
                                                       .performance_state = 0,
                                                       .throttling = throttle_reasons{},
                                                       .corrected_ecc_errors = 0,
                                                       .uncorrected_ecc_errors = 0});
}

/// Writes a reading, if there is one.
template <class To, class From>
CUresult tell(To* to, const std::optional<From>& reading) {
    require_argument(to != nullptr, "An output pointer is null");
    if (!reading) return nvml_code(nvml::result::not_supported);
    *to = static_cast<To>(*reading);
    return CUDA_SUCCESS;
}

inline CUresult tell_milliwatts(unsigned* to, std::optional<double> watts) {
    if (watts) watts = std::round(*watts * 1000);
    return tell(to, watts);
}

inline std::shared_ptr<event_set> event_set_at(const call& c, nvml::event_set handle) {
    require_nvml(c);
    std::shared_ptr<event_set> found = c.m.event_sets.find(handle);
    require_argument(found != nullptr, "The event set is not a live one");
    return found;
}

/// NVML works without `cuInit`.
inline constexpr requirements nvml_needs{.init = false};

inline void export_nvml_readings(export_table& table) {
    using nvml::device;
    const auto add = [&](std::string_view name, auto body) { table.add(name, body, nvml_needs); };
    add("nvmlDeviceGetUtilizationRates", [](call& c, device gpu, nvml::utilization* to) {
        std::optional<nvml::utilization> told;
        if (const auto busy = readings(c, gpu).utilization)
            told = {busy->kernels_percent, busy->memory_percent};
        return tell(to, told);
    });
    add("nvmlDeviceGetMemoryInfo_v2", [](call& c, device gpu, nvml::memory* to) {
        require_argument(to != nullptr && to->version == nvml::memory{}.version, "Wrong version");
        std::optional<nvml::memory> told;
        if (const auto bytes = readings(c, gpu, true).memory)
            told = {.total = bytes->total, .free = bytes->free, .used = bytes->used};
        return tell(to, told);
    });
    add("nvmlDeviceGetTemperature", [](call& c, device gpu, nvml::sensor, unsigned* to) {
        return tell(to, readings(c, gpu).temperature_celsius);
    });
    add("nvmlDeviceGetPowerUsage", [](call& c, device gpu, unsigned* to) {
        return tell_milliwatts(to, readings(c, gpu).power_watts);
    });
    add("nvmlDeviceGetEnforcedPowerLimit", [](call& c, device gpu, unsigned* to) {
        return tell_milliwatts(to, readings(c, gpu).power_limit_watts);
    });
    add("nvmlDeviceGetClockInfo", [](call& c, device gpu, nvml::clock which, unsigned* to) {
        const health now = readings(c, gpu);
        return tell(to, which == nvml::clock::memory ? now.memory_clock_mhz : now.sm_clock_mhz);
    });
    add("nvmlDeviceGetMaxClockInfo", [](call& c, device gpu, nvml::clock which, unsigned* to) {
        const health now = readings(c, gpu);
        return tell(to, which == nvml::clock::memory ? now.memory_clock_mhz : now.max_sm_clock_mhz);
    });
    add("nvmlDeviceGetPerformanceState", [](call& c, device gpu, int* to) {
        const auto state = readings(c, gpu).performance_state;
        return tell(to, std::optional{state.value_or(nvml::unknown_performance_state)});
    });
    add("nvmlDeviceGetCurrentClocksThrottleReasons",
        [](call& c, device gpu, unsigned long long* to) {
            const auto reasons = readings(c, gpu).throttling;
            return tell(to, reasons ? std::optional{reasons->bits} : std::nullopt);
        });
    add("nvmlDeviceGetTotalEccErrors",
        [](call& c, device gpu, nvml::ecc_error which, nvml::ecc_period, unsigned long long* to) {
            const health now = readings(c, gpu);
            const bool corrected = which == nvml::ecc_error::corrected;
            return tell(to, corrected ? now.corrected_ecc_errors : now.uncorrected_ecc_errors);
        });
}

inline void export_nvml_events(export_table& table) {
    const auto add = [&](std::string_view name, auto body) { table.add(name, body, nvml_needs); };
    add("nvmlDeviceGetSupportedEventTypes", [](call& c, nvml::device gpu, unsigned long long* to) {
        (void)nvml_ordinal(c, gpu);
        return tell(to, std::optional{c.m.options.health_events ? offered_events : 0});
    });
    add("nvmlEventSetCreate", [](call& c, nvml::event_set* to) {
        require_nvml(c);
        require_argument(to != nullptr, "An output pointer is null");
        *to = static_cast<nvml::event_set>(
            c.m.event_sets.add(c.m.new_id(), std::make_shared<event_set>()));
    });
    add("nvmlEventSetFree", [](call& c, nvml::event_set set) {
        (void)event_set_at(c, set);
        c.m.event_sets.take(set);
    });
    add("nvmlDeviceRegisterEvents",
        [](call& c, nvml::device gpu, unsigned long long kinds, nvml::event_set handle) {
            const int device = nvml_ordinal(c, gpu);
            const std::shared_ptr<event_set> set = event_set_at(c, handle);
            require(c.m.options.health_events && (kinds & ~offered_events) == 0 &&
                        (set->device < 0 || set->device == device),
                    nvml_code(nvml::result::not_supported), "The set cannot have these events");
            set->device = device;
            set->kinds |= kinds;
        });
    add("nvmlEventSetWait_v2", [](call& c, nvml::event_set handle, nvml::event* to, unsigned most) {
        const std::shared_ptr<event_set> set = event_set_at(c, handle);
        require_argument(to != nullptr, "An output pointer is null");
        const auto lost = [&] { return c.m.boards[set->device].lost; };
        c.wait_at_most(std::chrono::milliseconds{most},
                       [&] { return !set->pending.empty() || lost(); });
        if (set->pending.empty())
            return nvml_code(lost() ? nvml::result::gpu_is_lost : nvml::result::timeout);
        const health_event next = set->pending.front();
        set->pending.pop_front();
        *to = {nvml_handle(set->device), static_cast<unsigned long long>(next.kind), next.xid, ~0U,
               ~0U};
        return CUDA_SUCCESS;
    });
}

inline void export_nvml(export_table& table) {
    const auto add = [&](std::string_view name, auto body) { table.add(name, body, nvml_needs); };
    add("nvmlInit_v2", [](call& c) { c.m.nvml_initialised = true; });
    add("nvmlDeviceGetHandleByUUID", [](call& c, const char* uuid, nvml::device* to) {
        require_nvml(c);
        require_argument(uuid != nullptr, "The UUID is null");
        const bool mig = c.m.options.mig_instances;
        for (int device = 0; device < c.m.options.devices; ++device) {
            std::array<char, 48> own{};  // as cuDeviceGetUuid gives it
            std::snprintf(own.data(), own.size(), "%s-c0de%02x00-0000-0000-0000-000000000000",
                          mig ? "MIG" : "GPU", static_cast<unsigned>(device) % 256);
            if (std::string_view{uuid} == own.data())
                return tell(to, std::optional{nvml_handle(device, mig)});
        }
        return nvml_code(nvml::result::not_found);
    });
    add("nvmlDeviceGetDeviceHandleFromMigDeviceHandle",
        [](call& c, nvml::device instance, nvml::device* to) {
            return tell(to, std::optional{nvml_handle(nvml_ordinal(c, instance, true))});
        });
    table.add_bare("nvmlErrorString", +[](nvml::result) { return "simulated"; });
    export_nvml_readings(table);
    export_nvml_events(table);
}

}  // namespace cudrive::inline v2::detail::simulated
