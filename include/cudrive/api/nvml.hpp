/// Every function of `nvml.h`, as `cudrive::api::nvmlDeviceGetName` and so on, with no link to
/// NVML. Nothing here throws. A call that cannot be bound returns `NVML_ERROR_LIBRARY_NOT_FOUND`,
/// or `NVML_ERROR_FUNCTION_NOT_FOUND` if the library is there.
///
/// Without `nvml.h`, `CUDRIVE_HAS_NVML` is 0 and this header declares nothing.
#pragma once

#if __has_include(<nvml.h>)
#include <nvml.h>
#define CUDRIVE_HAS_NVML 1
#else
#define CUDRIVE_HAS_NVML 0
#endif

#if CUDRIVE_HAS_NVML

#include <cudrive/core/version.hpp>
#include <cudrive/loader/entry_point.hpp>
#include <cudrive/loader/errc.hpp>
#include <cudrive/loader/nvml_library.hpp>
#include <cudrive/loader/symbol.hpp>

#include <cuda.h>  // for CUDA_VERSION, since nvml.h states only a major version

namespace cudrive::inline v2::detail {

template <>
struct unbound_result<nvmlReturn_t> {
    static constexpr nvmlReturn_t of(loader_errc why) noexcept {
        const bool open = why == loader_errc::symbol_not_found || why == loader_errc::not_supported;
        return open ? NVML_ERROR_FUNCTION_NOT_FOUND : NVML_ERROR_LIBRARY_NOT_FOUND;
    }
};

// The table has the names with their suffixes, and nvml.h's macros lead a call of `nvmlInit` to
// `nvmlInit_v2`. So it is the same table with NVML_NO_UNVERSIONED_FUNC_DEFS.
namespace symbols {
#define CUDRIVE_FUNCTION(name) inline constinit symbol name{nvml_library, #name, 0};
#include <cudrive/api/generated/nvml.inc>
#undef CUDRIVE_FUNCTION
}  // namespace symbols
}  // namespace cudrive::inline v2::detail

namespace cudrive::inline v2::api {
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
#define CUDRIVE_FUNCTION(name) CUDRIVE_DETAIL_ENTRY_POINT(name)
#include <cudrive/api/generated/nvml.inc>
#undef CUDRIVE_FUNCTION
#pragma GCC diagnostic pop
}  // namespace cudrive::inline v2::api

#endif
