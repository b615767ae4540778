// As a release that is newer than cudrive's tables would be: it has one more function, which
// depends on the default stream.
#pragma once
#pragma GCC system_header

#include_next <cuda.h>

#define cuFromTheFuture __CUDA_API_PTSZ(cuFromTheFuture)
extern "C" CUresult cuFromTheFuture(int* answer);
