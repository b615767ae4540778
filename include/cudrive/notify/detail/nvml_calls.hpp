/// The NVML functions of `health.hpp`: `nvml::EventSetFree` is `nvmlEventSetFree`. None of them
/// changes a setting.
#pragma once

#include <cudrive/loader/entry_point.hpp>
#include <cudrive/loader/errc.hpp>
#include <cudrive/loader/nvml_library.hpp>
#include <cudrive/loader/nvml_types.hpp>
#include <cudrive/loader/symbol.hpp>

// nvml.h deprecates the functions for the temperature and for throttling, but the first drivers for
// CUDA 12 lack those that replace them.
// clang-format off
#define CUDRIVE_DETAIL_NVML_CALLS(X) \
    X(DeviceGetClockInfo, result(device, clock, unsigned*)) \
    X(DeviceGetCurrentClocksThrottleReasons, result(device, unsigned long long*)) \
    X(DeviceGetDeviceHandleFromMigDeviceHandle, result(device, device*)) \
    X(DeviceGetEnforcedPowerLimit, result(device, unsigned*)) \
    X(DeviceGetHandleByUUID, result(const char*, device*)) \
    X(DeviceGetMaxClockInfo, result(device, clock, unsigned*)) \
    X(DeviceGetMemoryInfo_v2, result(device, memory*)) \
    X(DeviceGetPerformanceState, result(device, int*)) \
    X(DeviceGetPowerUsage, result(device, unsigned*)) \
    X(DeviceGetSupportedEventTypes, result(device, unsigned long long*)) \
    X(DeviceGetTemperature, result(device, sensor, unsigned*)) \
    X(DeviceGetTotalEccErrors, result(device, ecc_error, ecc_period, unsigned long long*)) \
    X(DeviceGetUtilizationRates, result(device, utilization*)) \
    X(DeviceRegisterEvents, result(device, unsigned long long, event_set)) \
    X(ErrorString, const char*(result)) \
    X(EventSetCreate, result(event_set*)) \
    X(EventSetFree, result(event_set)) \
    X(EventSetWait_v2, result(event_set, event*, unsigned)) \
    X(Init_v2, result())
// clang-format on

namespace cudrive::inline v2::detail {

template <>
struct unbound_result<nvml::result> {
    static constexpr nvml::result of(loader_errc why) noexcept {
        const bool open = why == loader_errc::symbol_not_found || why == loader_errc::not_supported;
        return open ? nvml::result::function_not_found : nvml::result::library_not_found;
    }
};

namespace nvml {
#define CUDRIVE_CALL(name, ...)                                           \
    inline constinit symbol name##_symbol{nvml_library, "nvml" #name, 0}; \
    inline constexpr api::entry_point<__VA_ARGS__> name{name##_symbol};
CUDRIVE_DETAIL_NVML_CALLS(CUDRIVE_CALL)
#undef CUDRIVE_CALL
}  // namespace nvml
}  // namespace cudrive::inline v2::detail
