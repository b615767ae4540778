/// Every function of `nvJitLink.h`, as `cudrive::api::nvJitLinkCreate` and so on, with no link to
/// nvJitLink. Nothing here throws. A call that cannot be bound returns `NVJITLINK_ERROR_INTERNAL`.
///
/// Without `nvJitLink.h`, `CUDRIVE_HAS_NVJITLINK` is 0 and this header declares nothing.
#pragma once

// NVJITLINK_NO_INLINE takes away the declarations from which the signatures come.
#if __has_include(<nvJitLink.h>) && !defined(NVJITLINK_NO_INLINE)
#include <nvJitLink.h>
#define CUDRIVE_HAS_NVJITLINK 1
#else
#define CUDRIVE_HAS_NVJITLINK 0
#endif

#if CUDRIVE_HAS_NVJITLINK

#include <cudrive/core/fixed_text.hpp>
#include <cudrive/core/os/types.hpp>
#include <cudrive/core/version.hpp>
#include <cudrive/loader/compiler_search.hpp>
#include <cudrive/loader/entry_point.hpp>
#include <cudrive/loader/lazy_library.hpp>

#include <cuda.h>  // for CUDA_VERSION, since nvJitLink.h states none

#include <string_view>

namespace cudrive::inline v2::detail {

template <>
struct unbound_result<nvJitLinkResult> {
    static constexpr nvJitLinkResult of(loader_errc /*why*/) noexcept {
        return NVJITLINK_ERROR_INTERNAL;
    }
};

inline constexpr compiler_files nvjitlink_files =
    os::windows
        ? compiler_files{.name = with_major("nvJitLink_", "0_0.dll"),
                         .cuda12_wheel = "nvjitlink/bin"}
        : compiler_files{.name = with_major("libnvJitLink.so."), .cuda12_wheel = "nvjitlink/lib"};

/// The export behind a function of the header, such as "__nvJitLinkCreate_13_0". A library has
/// those of its own minor release and of all before it.
constexpr fixed_text<63> nvjitlink_export(std::string_view function,
                                          int minor = CUDA_VERSION % 1000 / 10) noexcept {
    if (function == "nvJitLinkVersion") return fixed_text<63>{}.append(function);
    return fixed_text<63>{}.append("__", function, "_", cuda_major.view(), "_",
                                   decimal(minor).view());
}

inline constexpr fixed_text<63> nvjitlink_landmark = nvjitlink_export("nvJitLinkCreate", 0);

inline int read_nvjitlink_version(const lazy_library& nvjitlink) noexcept {
    if (void* function = nvjitlink.find("nvJitLinkVersion")) {
        return major_and_minor<nvJitLinkResult, unsigned>(function);
    }
    // Before CUDA 12.3, only the names of the exports tell.
    int minor = 0;
    while (nvjitlink.find(nvjitlink_export("nvJitLinkCreate", minor + 1).c_str()) != nullptr)
        ++minor;
    return (CUDA_VERSION / 1000 * 1000) + (minor * 10);
}

inline constexpr library_spec nvjitlink_spec{.title = "nvJitLink",
                                             .variable = "CUDRIVE_NVJITLINK_LIBRARY",
                                             .landmark = nvjitlink_landmark.c_str(),
                                             .search = search_for_compiler<nvjitlink_files>,
                                             .read_version = read_nvjitlink_version};

inline constinit lazy_library nvjitlink_library{nvjitlink_spec};

namespace symbols {
#define CUDRIVE_FUNCTION(name)                                               \
    inline constexpr fixed_text<63> name##_export = nvjitlink_export(#name); \
    inline constinit symbol name{nvjitlink_library, name##_export.c_str(), CUDA_VERSION};
#include <cudrive/api/generated/nvjitlink.inc>
#undef CUDRIVE_FUNCTION
}  // namespace symbols
}  // namespace cudrive::inline v2::detail

namespace cudrive::inline v2::api {
#define CUDRIVE_FUNCTION(name) CUDRIVE_DETAIL_ENTRY_POINT(name)
#include <cudrive/api/generated/nvjitlink.inc>
#undef CUDRIVE_FUNCTION
}  // namespace cudrive::inline v2::api

#endif
