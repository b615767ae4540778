/// Every function of `cufile.h`, as `cudrive::api::cuFileRead` and so on, with no link to cuFile.
/// Nothing here throws. A call that cannot be bound gives `CU_FILE_DRIVER_NOT_INITIALIZED`: as the
/// `err` of a status, or negated in place of a count. One that returns nothing does nothing.
///
/// Without `cufile.h`, `CUDRIVE_HAS_CUFILE` is 0 and this header declares nothing.
#pragma once

#if __has_include(<cufile.h>)
#include <cufile.h>
#define CUDRIVE_HAS_CUFILE 1
#else
#define CUDRIVE_HAS_CUFILE 0
#endif

#if CUDRIVE_HAS_CUFILE

#include <cudrive/core/version.hpp>
#include <cudrive/loader/cufile_library.hpp>
#include <cudrive/loader/entry_point.hpp>

#include <cuda.h>  // for CUDA_VERSION, since cufile.h states none

namespace cudrive::inline v2::detail {

template <>
struct unbound_result<CUfileError_t> {
    static constexpr CUfileError_t of(loader_errc /*why*/) noexcept {
        return {CU_FILE_DRIVER_NOT_INITIALIZED, CUDA_SUCCESS};
    }
};

namespace symbols {
// In two steps, so that the name is quoted after cufile.h has renamed it.
#define CUDRIVE_RENAMED(name) inline constinit symbol name{cufile_library, #name, 0};
#define CUDRIVE_FUNCTION(name) CUDRIVE_RENAMED(name)
#include <cudrive/api/generated/cufile.inc>
#undef CUDRIVE_FUNCTION
#undef CUDRIVE_RENAMED
}  // namespace symbols
}  // namespace cudrive::inline v2::detail

namespace cudrive::inline v2::api {
#define CUDRIVE_FUNCTION(name) CUDRIVE_DETAIL_ENTRY_POINT(name)
#include <cudrive/api/generated/cufile.inc>
#undef CUDRIVE_FUNCTION
}  // namespace cudrive::inline v2::api

#endif
