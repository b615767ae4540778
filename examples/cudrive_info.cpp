// Prints each CUDA library's file and version, or what was tried, and then the devices and their
// health.
#include <cudrive/api/cufile.hpp>
#include <cudrive/api/driver.hpp>
#include <cudrive/api/nvfatbin.hpp>
#include <cudrive/api/nvjitlink.hpp>
#include <cudrive/api/nvml.hpp>
#include <cudrive/api/nvrtc.hpp>
#include <cudrive/api/nvvm.hpp>
#include <cudrive/gpu.hpp>
#include <cudrive/health.hpp>

#include <cstdio>
#include <optional>
#include <string>

namespace {

namespace api = cudrive::api;

void print_library_of(const api::entry_point_base& function) {
    const api::library_info library = function.library();
    if (library.path.empty()) {
        std::printf("%s: unavailable. %s\n", library.name.c_str(), library.why_unavailable.c_str());
        return;
    }
    std::printf("%s: %d.%d, %s\n", library.name.c_str(), library.version / 1000,
                library.version % 1000 / 10, library.path.c_str());
    if (!function.available()) std::printf("  %s\n", function.why_unavailable().c_str());
}

template <class Number>
void print_reading(const char* name, const std::optional<Number>& reading, const char* unit = "") {
    if (reading) std::printf("    %s: %.0f%s\n", name, static_cast<double>(*reading), unit);
}

void print_health(const cudrive::health& now) {
    if (now.utilization) {
        std::printf("    utilisation: %u%% kernels, %u%% memory\n",
                    now.utilization->kernels_percent, now.utilization->memory_percent);
    }
    if (now.memory) print_reading("memory in use", std::optional{now.memory->used >> 20U}, " MiB");
    print_reading("temperature", now.temperature_celsius, " C");
    print_reading("power", now.power_watts, " W");
    print_reading("power limit", now.power_limit_watts, " W");
    print_reading("SM clock", now.sm_clock_mhz, " MHz");
    print_reading("maximum SM clock", now.max_sm_clock_mhz, " MHz");
    print_reading("memory clock", now.memory_clock_mhz, " MHz");
    print_reading("performance state", now.performance_state);
    if (now.throttling) {
        const std::string reasons = now.throttling->describe();
        std::printf("    throttling: %s\n", reasons.empty() ? "none" : reasons.c_str());
    }
    print_reading("corrected ECC errors", now.corrected_ecc_errors);
    print_reading("uncorrected ECC errors", now.uncorrected_ecc_errors);
}

void print_devices() {
    const int count = cudrive::device::count();
    std::printf("devices: %d\n", count);
    for (int ordinal = 0; ordinal < count; ++ordinal) {
        const cudrive::device gpu{ordinal};
        std::printf("  %d: %s, %s, %zu MiB\n", ordinal, gpu.name().c_str(),
                    gpu.arch().name().c_str(), gpu.total_memory() >> 20U);
        try {
            print_health(cudrive::read_health(gpu));
        } catch (const cudrive::error& failure) {
            std::printf("    %s\n", failure.what());
        }
    }
}

}  // namespace

int main() {
    std::printf("headers: CUDA %d.%d\n", CUDA_VERSION / 1000, CUDA_VERSION % 1000 / 10);
    print_library_of(api::cuInit);
    print_library_of(api::nvrtcCompileProgram);
#if CUDRIVE_HAS_NVJITLINK
    print_library_of(api::nvJitLinkCreate);
#else
    std::puts("nvJitLink: built without nvJitLink.h");
#endif
#if CUDRIVE_HAS_NVVM
    print_library_of(api::nvvmCompileProgram);
#else
    std::puts("NVVM: built without nvvm.h");
#endif
#if CUDRIVE_HAS_NVFATBIN
    print_library_of(api::nvFatbinCreate);
#else
    std::puts("nvFatbin: built without nvFatbin.h");
#endif
#if CUDRIVE_HAS_CUFILE
    print_library_of(api::cuFileRead);
#else
    std::puts("cuFile: built without cufile.h");
#endif
#if CUDRIVE_HAS_NVML
    print_library_of(api::nvmlInit);
#else
    std::puts("NVML: built without nvml.h, which the readings do not need");
#endif

    try {
        print_devices();
    } catch (const cudrive::error& failure) {
        std::printf("devices: %s\n", failure.what());
        return 1;
    }
}
