#include <cudrive/jit.hpp>

#include "rig.hpp"

#include <stdexcept>
#include <string>
#include <string_view>

namespace bench {
namespace {

constexpr std::string_view source = R"(
__device__ unsigned long long now() {
    unsigned long long time;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
    return time;
}

extern "C" __global__ void tiny(int* out, int a, int b) { *out = a + b; }

extern "C" __global__ void sum(int* out, const int* a, const int* b, const int* c) {
    *out = *a + *b + *c;
}

extern "C" __global__ void dawdle(unsigned long long nanoseconds) {
    const unsigned long long start = now();
    while (now() - start < nanoseconds) {}
}

extern "C" __global__ void stage(int* to, const int* from, int amount,
                                 unsigned long long nanoseconds) {
    const unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    to[i] = from[i] + amount;
    if (nanoseconds == 0 || i != 0) return;
    const unsigned long long start = now();
    while (now() - start < nanoseconds) {}
}

extern "C" __global__ void twin_stage(int* to, const int* from, int amount, unsigned long long) {
    const unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    to[i] = from[i] + amount;
}

extern "C" __global__ void set_word(volatile unsigned* word, unsigned* counter) {
    const unsigned count = ++*counter;
    __threadfence_system();
    *word = count;
}

extern "C" __global__ void gate(const volatile unsigned* open, unsigned long long limit) {
    const unsigned long long start = now();
    while (*open == 0 && now() - start < limit) {}
})";

}  // namespace

void fail(CUresult result, std::source_location where) {
    const char* name = "an unknown driver error";
    cuGetErrorName(result, &name);
    throw std::runtime_error{std::string{name != nullptr ? name : "?"} + " at " +
                             where.file_name() + ":" + std::to_string(where.line())};
}

four_buffers::four_buffers(const rig& r, const cudrive::stream& home)
    : sum{r.code, "sum"}, out{home, 8}, a{home, 8}, b{home, 8}, c{home, 8} {
    check(cuKernelGetFunction(&bare_sum, sum.native()));
}

rig::rig() : code{context, cudrive::jit::compile(gpu.arch(), source)} {
    check(cuCtxSetCurrent(context.native()));
    check(cuKernelGetFunction(&bare_tiny, tiny.native()));
    check(cuKernelGetFunction(&bare_dawdle, dawdle.native()));
    stream.synchronize();  // other streams use `scratch` too
}

std::vector<cudrive::stream> rig::make_streams(std::size_t count) const {
    std::vector<cudrive::stream> streams;
    streams.reserve(count);
    for (std::size_t i = 0; i < count; ++i) streams.emplace_back(context);
    return streams;
}

bare_event make_bare_event(unsigned flags) {
    CUevent made = nullptr;
    check(cuEventCreate(&made, flags | CU_EVENT_DISABLE_TIMING));
    return {made, cuEventDestroy};
}

host_words::host_words(std::size_t count) {
    void* memory = nullptr;
    check(cuMemHostAlloc(&memory, count * sizeof(line), CU_MEMHOSTALLOC_DEVICEMAP));
    memory_.reset(memory);
    check(cuMemHostGetDevicePointer(&base_, memory, 0));
    std::uninitialized_value_construct_n(static_cast<line*>(memory), count);
}

}  // namespace bench
