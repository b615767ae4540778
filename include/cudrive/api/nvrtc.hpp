/// Every function of `nvrtc.h`, as `cudrive::api::nvrtcVersion` and so on, with no link to NVRTC.
/// Nothing here throws. A call that cannot be bound returns `NVRTC_ERROR_INTERNAL_ERROR`.
#pragma once

#include <cudrive/core/fixed_text.hpp>
#include <cudrive/core/os/library.hpp>
#include <cudrive/core/os/path.hpp>
#include <cudrive/core/os/types.hpp>
#include <cudrive/core/version.hpp>
#include <cudrive/loader/compiler_search.hpp>
#include <cudrive/loader/entry_point.hpp>
#include <cudrive/loader/lazy_library.hpp>

#include <cuda.h>  // for CUDA_VERSION, since nvrtc.h states none
#include <nvrtc.h>

#include <string_view>

namespace cudrive::inline v2::detail {

template <>
struct unbound_result<nvrtcResult> {
    static constexpr nvrtcResult of(loader_errc /*why*/) noexcept {
        return NVRTC_ERROR_INTERNAL_ERROR;
    }
};

inline constexpr compiler_files nvrtc_files =
    os::windows
        ? compiler_files{.name = with_major("nvrtc64_", "0_0.dll"),
                         .cuda12_wheel = "cuda_nvrtc/bin"}
        : compiler_files{.name = with_major("libnvrtc.so."), .cuda12_wheel = "cuda_nvrtc/lib"};

inline int read_nvrtc_version(const lazy_library& nvrtc) noexcept {
    return major_and_minor<nvrtcResult, int>(nvrtc.find("nvrtcVersion"));
}

/// NVRTC asks the system's loader for its builtins by name, which finds none for a wheel, or
/// another toolkit's. A copy that is loaded comes first, so this loads the one beside NVRTC.
inline void load_nvrtc_builtins(const lazy_library& nvrtc) noexcept {
    const os::path_text real = os::real_path(os::path_text{}.append(nvrtc.description()).c_str());
    if (real.empty()) return;
    const std::string_view folder = os::folder_of(real.view());
    const fixed_text<15> major = decimal(nvrtc.version() / 1000);
    const fixed_text<15> minor = decimal(nvrtc.version() % 1000 / 10);

    os::path_text file;
    if (os::windows) {
        file.append(folder, "nvrtc-builtins64_", major.view(), minor.view(), ".dll");
    } else {
        const bool alternative = real.view().substr(folder.size()).starts_with("libnvrtc.alt.");
        file.append(folder, "libnvrtc-builtins", alternative ? ".alt" : "", ".so.", major.view(),
                    ".", minor.view());
    }
    // If it is absent, NVRTC's own search goes ahead, and its log names the file.
    if (os::exists(file.c_str())) os::open_library(file.c_str());
}

inline constexpr library_spec nvrtc_spec{.title = "NVRTC",
                                         .variable = "CUDRIVE_NVRTC_LIBRARY",
                                         .landmark = "nvrtcVersion",
                                         .search = search_for_compiler<nvrtc_files>,
                                         .read_version = read_nvrtc_version,
                                         .prepare = load_nvrtc_builtins};

inline constinit lazy_library nvrtc_library{nvrtc_spec};

namespace symbols {
#define CUDRIVE_FUNCTION(name) CUDRIVE_DETAIL_SYMBOL(nvrtc_library, symbol::find_export, name)
#include <cudrive/api/generated/nvrtc.inc>
#undef CUDRIVE_FUNCTION
}  // namespace symbols
}  // namespace cudrive::inline v2::detail

namespace cudrive::inline v2::api {
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
#define CUDRIVE_FUNCTION(name) CUDRIVE_DETAIL_ENTRY_POINT(name)
#include <cudrive/api/generated/nvrtc.inc>
#undef CUDRIVE_FUNCTION
#pragma GCC diagnostic pop
}  // namespace cudrive::inline v2::api
