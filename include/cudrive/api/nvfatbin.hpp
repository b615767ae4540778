/// Every function of `nvFatbin.h`, as `cudrive::api::nvFatbinCreate` and so on, with no link to
/// nvFatbin. Nothing here throws. A call that cannot be bound returns `NVFATBIN_ERROR_INTERNAL`.
///
/// Without `nvFatbin.h`, `CUDRIVE_HAS_NVFATBIN` is 0 and this header declares nothing.
#pragma once

#if __has_include(<nvFatbin.h>)
#include <nvFatbin.h>
#define CUDRIVE_HAS_NVFATBIN 1
#else
#define CUDRIVE_HAS_NVFATBIN 0
#endif

#if CUDRIVE_HAS_NVFATBIN

#include <cudrive/core/os/types.hpp>
#include <cudrive/core/version.hpp>
#include <cudrive/loader/compiler_search.hpp>
#include <cudrive/loader/entry_point.hpp>
#include <cudrive/loader/lazy_library.hpp>

#include <cuda.h>  // for CUDA_VERSION, since nvFatbin.h states none

namespace cudrive::inline v2::detail {

template <>
struct unbound_result<nvFatbinResult> {
    static constexpr nvFatbinResult of(loader_errc /*why*/) noexcept {
        return NVFATBIN_ERROR_INTERNAL;
    }
};

inline constexpr compiler_files nvfatbin_files =
    os::windows
        ? compiler_files{.name = with_major("nvfatbin_", "0_0.dll"), .cuda12_wheel = "nvfatbin/bin"}
        : compiler_files{.name = with_major("libnvfatbin.so."), .cuda12_wheel = "nvfatbin/lib"};

inline int read_nvfatbin_version(const lazy_library& nvfatbin) noexcept {
    return major_and_minor<nvFatbinResult, unsigned>(nvfatbin.find("nvFatbinVersion"));
}

inline constexpr library_spec nvfatbin_spec{.title = "nvFatbin",
                                            .variable = "CUDRIVE_NVFATBIN_LIBRARY",
                                            .landmark = "nvFatbinVersion",
                                            .search = search_for_compiler<nvfatbin_files>,
                                            .read_version = read_nvfatbin_version};

inline constinit lazy_library nvfatbin_library{nvfatbin_spec};

namespace symbols {
#define CUDRIVE_FUNCTION(name) CUDRIVE_DETAIL_SYMBOL(nvfatbin_library, symbol::find_export, name)
#include <cudrive/api/generated/nvfatbin.inc>
#undef CUDRIVE_FUNCTION
}  // namespace symbols
}  // namespace cudrive::inline v2::detail

namespace cudrive::inline v2::api {
#define CUDRIVE_FUNCTION(name) CUDRIVE_DETAIL_ENTRY_POINT(name)
#include <cudrive/api/generated/nvfatbin.inc>
#undef CUDRIVE_FUNCTION
}  // namespace cudrive::inline v2::api

#endif
