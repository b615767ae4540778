/// Defines the functions of `cuda.h`, `cudaGL.h`, `cudaProfiler.h`, `nvrtc.h` and `nvJitLink.h`
/// themselves, so that an existing program links no CUDA library and starts where there is no
/// driver. Compile each of its files with `-include cudrive/api/dropin.hpp`. Calls bind and fail as
/// those of `cudrive::api` do.
///
/// With `CUDRIVE_DROPIN_DRIVER_ONLY`, NVRTC and nvJitLink are left to the linker.
#pragma once

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
#pragma GCC diagnostic ignored "-Wredundant-decls"

// This must be the first to read cuda.h.
#include <cudrive/api/dropin/driver.hpp>
#include <cudrive/api/dropin/extras.hpp>
#ifndef CUDRIVE_DROPIN_DRIVER_ONLY
#include <cudrive/api/dropin/compilers.hpp>
#endif

#pragma GCC diagnostic pop
