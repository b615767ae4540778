#include "program.hpp"

#include <cuda.h>

#include <cstdio>

namespace {

int fail(CUresult result) {
    const char* name = nullptr;
    const char* text = nullptr;
    cuGetErrorName(result, &name);
    cuGetErrorString(result, &text);
    std::printf("%s: %s\n", name, text);
    const CUresult named = cuGetErrorName(CUDA_ERROR_OUT_OF_MEMORY, &name);
    std::printf("naming another code gave %d and %s\n", named, name);
    return 1;
}

}  // namespace

int main(int argc, char** /*argv*/) {
    const decltype(&cuInit) init = &cuInit;
    if (const CUresult result = ::cuInit(0); result != CUDA_SUCCESS) return fail(result);
    if (init != init_of_other_file() || init(0) != CUDA_SUCCESS) return 2;

    if (argc > 2) {
        int answer = 0;
        const decltype(&cuFromTheFuture) future = &::cuFromTheFuture;  // see future/cuda.h
        const CUresult result = future(&answer);
        std::printf("future %d %d\n", result, answer);
        use_other_headers();
        return 0;
    }
    if (argc > 1) {
        std::printf("%d %d %d\n", cuStreamQuery(nullptr), query_per_thread(),
                    query_per_thread_by_lookup());
        return 0;
    }
    unsigned stored = 0;
    if (const CUresult result = store_on_gpu(42, &stored); result != CUDA_SUCCESS) {
        return fail(result);
    }
    std::printf("the kernel stored %u\n", stored);
}
