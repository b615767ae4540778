/// Every function of `nvvm.h`, as `cudrive::api::nvvmVersion` and so on, with no link to NVVM.
/// Nothing here throws. A call that cannot be bound returns `NVVM_ERROR_PROGRAM_CREATION_FAILURE`.
///
/// Without `nvvm.h`, `CUDRIVE_HAS_NVVM` is 0 and this header declares nothing.
#pragma once

// A toolkit keeps this header in nvvm/include, beside its include or its targets folder.
#if __has_include(<nvvm.h>)
#include <nvvm.h>
#define CUDRIVE_HAS_NVVM 1
#elif __has_include(<../nvvm/include/nvvm.h>)
#include <../nvvm/include/nvvm.h>
#define CUDRIVE_HAS_NVVM 1
#elif __has_include(<../../../nvvm/include/nvvm.h>)
#include <../../../nvvm/include/nvvm.h>
#define CUDRIVE_HAS_NVVM 1
#else
#define CUDRIVE_HAS_NVVM 0
#endif

#if CUDRIVE_HAS_NVVM

#include <cudrive/core/fixed_text.hpp>
#include <cudrive/core/os/types.hpp>
#include <cudrive/core/version.hpp>
#include <cudrive/loader/compiler_search.hpp>
#include <cudrive/loader/entry_point.hpp>
#include <cudrive/loader/lazy_library.hpp>

#include <cuda.h>  // for CUDA_VERSION, since nvvm.h states none

namespace cudrive::inline v2::detail {

template <>
struct unbound_result<nvvmResult> {
    static constexpr nvvmResult of(loader_errc /*why*/) noexcept {
        return NVVM_ERROR_PROGRAM_CREATION_FAILURE;
    }
};

// NVVM counts its own versions: CUDA 12 and 13 both have libnvvm.so.4, which calls itself 2.0.
inline constexpr compiler_files nvvm_files =
    os::windows
        ? compiler_files{.name = fixed_text<31>{}.append("nvvm64_40_0.dll"),
                         .cuda12_wheel = "cuda_nvcc/nvvm/bin",
                         .toolkit_folder = CUDA_VERSION >= 13000 ? "nvvm/bin/x64" : "nvvm/bin"}
        : compiler_files{.name = fixed_text<31>{}.append("libnvvm.so.4"),
                         .cuda12_wheel = "cuda_nvcc/nvvm/lib64",
                         .cuda12_name = "libnvvm.so",
                         .toolkit_folder = "nvvm/lib64"};

inline int read_nvvm_version(const lazy_library& nvvm) noexcept {
    return major_and_minor<nvvmResult, int>(nvvm.find("nvvmVersion"));
}

inline constexpr library_spec nvvm_spec{.title = "NVVM",
                                        .variable = "CUDRIVE_NVVM_LIBRARY",
                                        .landmark = "nvvmVersion",
                                        .search = search_for_compiler<nvvm_files>,
                                        .read_version = read_nvvm_version};

inline constinit lazy_library nvvm_library{nvvm_spec};

namespace symbols {
#define CUDRIVE_FUNCTION(name) inline constinit symbol name{nvvm_library, #name, 0};
#include <cudrive/api/generated/nvvm.inc>
#undef CUDRIVE_FUNCTION
}  // namespace symbols
}  // namespace cudrive::inline v2::detail

namespace cudrive::inline v2::api {
#define CUDRIVE_FUNCTION(name) CUDRIVE_DETAIL_ENTRY_POINT(name)
#include <cudrive/api/generated/nvvm.inc>
#undef CUDRIVE_FUNCTION
}  // namespace cudrive::inline v2::api

#endif
