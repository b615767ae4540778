#include <cudrive/jit.hpp>

#include "support/kernels.hpp"
#include "support/simulator.hpp"
#include "support/test.hpp"

#include <atomic>
#include <memory>
#include <stdexcept>
#include <thread>

namespace test {
namespace {

constexpr std::string_view kernel_source = R"(
struct wide { double values[3]; char tag; };
__device__ int table[4] = {1, 2, 3, 4};
__device__ unsigned long long now() {
    unsigned long long time;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
    return time;
}
extern "C" {
__global__ void nothing() {}
__global__ void crash() { __trap(); }
__global__ void dawdle(unsigned long long nanoseconds) {
    for (const auto start = now(); now() - start < nanoseconds;) {}
}
__global__ void hold(volatile unsigned* open) {
    for (const auto start = now(); *open == 0 && now() - start < 30000000000ULL;) {}
}
__global__ void add(const int* from, int* to, int amount, unsigned n) {
    const unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) to[i] = from[i] + amount;
}
__global__ void mix(char small, wide big, double* sum) {
    *sum = small + big.values[0] + big.values[1] + big.values[2] + big.tag;
}
})";

cudrive::library load(const cudrive::context& home) {
    return simulated() ? cudrive::library{home, cudrive::sim::image}
                       : cudrive::library{home, kernel_image()};
}

}  // namespace

void add_stand_ins(cudrive::sim::simulator& to) {
    using cudrive::sim::grid;
    to.global("table", std::array{1, 2, 3, 4});
    to.kernel("nothing", [](grid) {});
    to.kernel("crash", [](grid) { throw std::runtime_error{"trap"}; });
    to.kernel("dawdle", [](grid, unsigned long long nanoseconds) {
        std::this_thread::sleep_for(std::chrono::nanoseconds{nanoseconds});
    });
    to.kernel("add",
              [](cudrive::sim::thread t, const int* from, int* into, int amount, unsigned n) {
                  const unsigned i = (t.block_idx.x * t.block_dim.x) + t.thread_idx.x;
                  if (i < n) into[i] = from[i] + amount;
              });
    to.kernel("mix", [](grid, char small, wide big, double* sum) {
        *sum = small + big.values[0] + big.values[1] + big.values[2] + big.tag;
    });
}

const cudrive::jit::image& kernel_image() {
    static const auto image = cudrive::jit::compile(cudrive::device{0}.arch(), kernel_source);
    return image;
}

kernels::kernels(const cudrive::context& home) : code{load(home)} {}

gate::gate(const cudrive::stream& held, const kernels& loaded) {
    if (simulated()) {
        const auto hold = std::make_shared<cudrive::sim::hold>(
            cudrive::with_native(held, [](CUstream handle) { return sim().hold(handle); }));
        open_ = [hold] { hold->release(); };
        return;
    }
    // On a stream of its own, since a buffer refuses the per-thread one.
    auto flag =
        std::make_shared<cudrive::pinned_buffer<unsigned>>(cudrive::stream{held.context()}, 1);
    (*flag)[0] = 0;
    if (!cudrive::detail::timeline_of(held).per_thread()) flag->used_on(held);
    cudrive::launch(held, cudrive::kernel<void(unsigned*)>{loaded.code, "hold"}, {}, flag->span());
    open_ = [flag] { std::atomic_ref{(*flag)[0]}.store(1); };
}

}  // namespace test
