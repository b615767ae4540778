// Kernels in the styles of public projects, with the includes that those have. Each takes `n` by
// `n` floats, and writes as many. nvcc and NVRTC both compile this file.
#include <cuda.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>
#include <float.h>
#include <math.h>
#include <stdint.h>
#include <stdio.h>

#include <algorithm>
#include <cassert>
#include <cmath>
#include <cstdint>
#include <cstdlib>
#include <iostream>
#include <limits>
#include <type_traits>

template <int Tile, class T>
__device__ void square_tiles(const T* in, T* out, uint32_t n) {
    static_assert(std::is_floating_point<T>::value);
    assert(n % Tile == 0 && blockDim.x == n);
    __shared__ T row[Tile];
    T sum = 0;
    for (std::size_t start = 0; start < n; start += Tile) {
        if (threadIdx.x < Tile) row[threadIdx.x] = in[blockIdx.x * n + start + threadIdx.x];
        __syncthreads();
        for (int k = 0; k < Tile; ++k)
            sum = std::fma(row[k], in[(start + k) * n + threadIdx.x], sum);
        __syncthreads();
    }
    out[blockIdx.x * n + threadIdx.x] = sum;
}

__device__ float warp_max(float value) {
    for (int step = 16; step > 0; step /= 2)
        value = fmaxf(value, __shfl_xor_sync(UINT32_MAX, value, step));
    return value;
}

extern "C" {

__global__ void product(const float* in, float* out, uint32_t n) {
    square_tiles<16>(in, out, n);
}

__global__ void softmax(const float* in, float* out, uint32_t n) {
    const size_t i = blockIdx.x * n + threadIdx.x;
    const float mine = threadIdx.x % 32 == 31 ? -INFINITY : in[i];
    const float raised = std::exp(mine - warp_max(mine));
    float sum = raised;
    for (int step = 16; step > 0; step /= 2) sum += __shfl_xor_sync(UINT32_MAX, sum, step);
    out[i] = raised / (sum + FLT_EPSILON);
}

__global__ void gelu(const float* in, float* out, uint32_t n) {
    const float x = in[blockIdx.x * n + threadIdx.x];
    out[blockIdx.x * n + threadIdx.x] =
        0.5F * x * (1 + std::tanh(sqrtf(2 / M_PI) * (x + 0.044715F * x * x * x)));
}

__global__ void quantise(const float* in, float* out, uint32_t n) {
    const size_t i = blockIdx.x * n + threadIdx.x;
    const __half scale = __float2half(warp_max(fabsf(in[i])) / std::numeric_limits<int8_t>::max());
    const float steps = std::round(in[i] / __half2float(scale));
    out[i] = static_cast<std::int8_t>(std::clamp(steps, -127.0F, 127.0F)) * __half2float(scale);
}
}
