/// Every function of `cuda.h`, as `cudrive::api::cuInit` and so on, with no link to the driver.
/// Nothing here throws. A call that cannot be bound returns:
///
/// - `CUDA_ERROR_SHARED_OBJECT_INIT_FAILED` if there is no driver;
/// - `CUDA_ERROR_STUB_LIBRARY` if the toolkit's stub was found in its place;
/// - `CUDA_ERROR_SHARED_OBJECT_SYMBOL_NOT_FOUND` if the driver is too old for the function.
#pragma once

#include <cudrive/api/driver_binding.hpp>
#include <cudrive/core/version.hpp>
#include <cudrive/loader/driver_library.hpp>
#include <cudrive/loader/entry_point.hpp>

#include <cuda.h>

namespace cudrive::inline v2::detail::symbols {
#define CUDRIVE_FUNCTION(name) CUDRIVE_DETAIL_SYMBOL(driver_library, find_driver_export, name)
#include <cudrive/api/generated/driver.inc>
#undef CUDRIVE_FUNCTION
}  // namespace cudrive::inline v2::detail::symbols

namespace cudrive::inline v2::api {
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
#define CUDRIVE_FUNCTION(name) CUDRIVE_DETAIL_ENTRY_POINT(name)
#include <cudrive/api/generated/driver.inc>
#undef CUDRIVE_FUNCTION
#pragma GCC diagnostic pop
}  // namespace cudrive::inline v2::api
