#pragma once

#include <cudrive/core/os/types.hpp>
#include <cudrive/loader/lazy_library.hpp>
#include <cudrive/loader/search.hpp>

#include <cuda.h>

static_assert(CUDA_VERSION >= 12000, "cudrive needs the headers of CUDA 12.0 or later");

namespace cudrive::inline v2::detail {

inline void search_for_driver(library_search& search) noexcept {
    if (os::windows) {
        search.try_system_folder("nvcuda.dll");
        return;
    }
    // The unversioned name belongs to the toolkit's stub as often as to a driver.
    search.try_system("libcuda.so.1");
    // Where WSL and container runtimes mount it, not always telling the system's loader.
    search.try_file("/usr/lib/wsl/lib/libcuda.so.1");
    search.try_file("/usr/local/nvidia/lib64/libcuda.so.1");
}

inline int read_driver_version(const lazy_library& driver) noexcept {
    void* function = driver.find("cuDriverGetVersion");
    int number = 0;
    const CUresult result = reinterpret_cast<CUresult (*)(int*)>(function)(&number);
    return result == CUDA_ERROR_STUB_LIBRARY ? stub_version : number;
}

inline constexpr library_spec driver_spec{.title = "the CUDA driver",
                                          .variable = "CUDRIVE_DRIVER_LIBRARY",
                                          .landmark = "cuDriverGetVersion",
                                          .search = search_for_driver,
                                          .read_version = read_driver_version};

inline constinit lazy_library driver_library{driver_spec};

}  // namespace cudrive::inline v2::detail
