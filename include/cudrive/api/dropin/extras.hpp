/// The drop-in's functions of `cudaProfiler.h` and `cudaGL.h`. The second brings in `GL/gl.h`,
/// which must not come before a program's own loader for OpenGL, so its signatures are spelled out
/// here.
#pragma once

#include <cudrive/api/dropin/define.hpp>
#include <cudrive/api/dropin/driver.hpp>

#include <cuda.h>

#include <cstddef>

#if __has_include(<cudaProfiler.h>)
#include <cudaProfiler.h>
CUDRIVE_DETAIL_DEFINE(cuProfilerInitialize, call_export, decltype(cuProfilerInitialize))
CUDRIVE_DETAIL_DEFINE(cuProfilerStart, call_export, CUresult())
CUDRIVE_DETAIL_DEFINE(cuProfilerStop, call_export, CUresult())
#endif

#define CUDRIVE_FUNCTION(name, ...) CUDRIVE_DETAIL_DEFINE(name, call_export, CUresult(__VA_ARGS__))
CUDRIVE_FUNCTION(cuGraphicsGLRegisterBuffer, CUgraphicsResource*, unsigned, unsigned)
CUDRIVE_FUNCTION(cuGraphicsGLRegisterImage, CUgraphicsResource*, unsigned, unsigned, unsigned)
CUDRIVE_FUNCTION(cuGLCtxCreate_v2, CUcontext*, unsigned, CUdevice)
CUDRIVE_FUNCTION(cuGLInit)
CUDRIVE_FUNCTION(cuGLRegisterBufferObject, unsigned)
CUDRIVE_FUNCTION(cuGLUnregisterBufferObject, unsigned)
CUDRIVE_FUNCTION(cuGLSetBufferObjectMapFlags, unsigned, unsigned)
CUDRIVE_FUNCTION(cuGLMapBufferObject_v2, CUdeviceptr*, std::size_t*, unsigned)
CUDRIVE_FUNCTION(cuGLMapBufferObject_v2_ptds, CUdeviceptr*, std::size_t*, unsigned)
CUDRIVE_FUNCTION(cuGLMapBufferObjectAsync_v2, CUdeviceptr*, std::size_t*, unsigned, CUstream)
CUDRIVE_FUNCTION(cuGLMapBufferObjectAsync_v2_ptsz, CUdeviceptr*, std::size_t*, unsigned, CUstream)
CUDRIVE_FUNCTION(cuGLUnmapBufferObject, unsigned)
CUDRIVE_FUNCTION(cuGLUnmapBufferObjectAsync, unsigned, CUstream)
#undef CUDRIVE_FUNCTION

// This one takes an enumeration that only its header can declare, so it is defined by its symbol.
namespace cudrive::inline v2::detail {
CUDRIVE_DETAIL_HIDDEN inline CUresult gl_devices(unsigned* count, CUdevice* devices, unsigned most,
                                                 int which) asm("cuGLGetDevices_v2");

[[gnu::used]] inline CUresult gl_devices(unsigned* count, CUdevice* devices, unsigned most,
                                         int which) {
    return call_export<"cuGLGetDevices_v2", CUresult>(count, devices, most, which);
}
}  // namespace cudrive::inline v2::detail
