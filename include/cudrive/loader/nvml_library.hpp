/// Where NVML is, for the raw layer and for `health.hpp`. Nothing here needs `nvml.h`.
#pragma once

#include <cudrive/core/os/types.hpp>
#include <cudrive/loader/driver_library.hpp>
#include <cudrive/loader/lazy_library.hpp>
#include <cudrive/loader/nvml_types.hpp>
#include <cudrive/loader/search.hpp>

namespace cudrive::inline v2::detail {

// It is installed with the driver, and has to match that, so no toolkit is searched.
inline void search_for_nvml(library_search& search) noexcept {
    search_driver_folders(search, os::windows ? "nvml.dll" : "libnvidia-ml.so.1");
}

/// The CUDA version of the driver that it came with, or 0 if it does not say.
inline int read_nvml_version(const lazy_library& library) noexcept {
    int version = 0;
    if (void* function = library.find("nvmlSystemGetCudaDriverVersion")) {
        reinterpret_cast<nvml::result (*)(int*)>(function)(&version);
    }
    return version;
}

inline constexpr library_spec nvml_spec{.title = "NVML",
                                        .variable = "CUDRIVE_NVML_LIBRARY",
                                        .landmark = "nvmlInit_v2",
                                        .search = search_for_nvml,
                                        .read_version = read_nvml_version};

inline constinit lazy_library nvml_library{nvml_spec};

}  // namespace cudrive::inline v2::detail
