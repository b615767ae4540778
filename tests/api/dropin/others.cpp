// Uses NVIDIA's other headers.
#include "program.hpp"

#include <cuda.h>
#include <nvrtc.h>
#if __has_include(<nvJitLink.h>)
#include <nvJitLink.h>
#endif
#if __has_include(<cudaProfiler.h>)
#include <cudaProfiler.h>
#endif
#if __has_include(<cudaGL.h>) && __has_include(<GL/gl.h>)
#include <cudaGL.h>
#define HAS_GL
#endif

#include <cstdio>

#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

void use_other_headers() {
    nvrtcProgram program = nullptr;
    nvrtcCreateProgram(&program, "__global__ void k() {}", "k.cu", 0, nullptr, nullptr);
    const char* virtual_target = "-arch=compute_75";
    std::printf("%s\n", nvrtcGetErrorString(nvrtcCompileProgram(program, 1, &virtual_target)));
    nvrtcDestroyProgram(&program);

#if __has_include(<nvJitLink.h>)
    nvJitLinkHandle linker = nullptr;
    const char* target = "-arch=sm_75";
    if (nvJitLinkCreate(&linker, 1, &target) != NVJITLINK_SUCCESS) std::puts("nvJitLink failed");
    nvJitLinkDestroy(&linker);
#endif

    // The fake driver lacks the rest.
    const auto expect_missing = [](CUresult outcome) {
        if (outcome != CUDA_ERROR_SHARED_OBJECT_SYMBOL_NOT_FOUND) std::printf("got %d\n", outcome);
    };
    expect_missing(cuStreamSynchronize(nullptr));
#if __has_include(<cudaProfiler.h>)
    expect_missing(cuProfilerStart());
#endif
#ifdef HAS_GL
    expect_missing(cuGraphicsGLRegisterImage(nullptr, 1, GL_TEXTURE_2D, 0));
    expect_missing(cuGLGetDevices(nullptr, nullptr, 0, CU_GL_DEVICE_LIST_ALL));
    expect_missing(cuGLMapBufferObjectAsync(nullptr, nullptr, 1, nullptr));
#endif
}
