// A cuBLAS matrix product in the middle of a batch. Any library that takes a stream works this way.
#include <cudrive/batch.hpp>

#include <cublas_v2.h>

#include <algorithm>
#include <cstddef>
#include <cstdio>
#include <functional>
#include <memory>
#include <stdexcept>

namespace {

constexpr int side = 256;
constexpr std::size_t elements = std::size_t{side} * side;
constexpr int rounds = 4;

void check(cublasStatus_t status) {
    if (status != CUBLAS_STATUS_SUCCESS) throw std::runtime_error{cublasGetStatusString(status)};
}

/// c = a b, on whichever stream the handle has.
void multiply(cublasHandle_t blas, const float* a, const float* b, float* c) {
    const float one = 1;
    const float zero = 0;
    check(cublasSgemm(blas, CUBLAS_OP_N, CUBLAS_OP_N, side, side, side, &one, a, side, b, side,
                      &zero, c, side));
}

/// Has `product` multiply constant matrices, between a batch's other calls, and prints the outcome.
bool run(const char* name, const cudrive::stream& stream, cudrive::batch_options options,
         const std::function<void(const float*, const float*, float*)>& product) {
    const cudrive::batch_cache cache = cudrive::batch_cache::of(stream.device());
    const std::size_t replayed = cache.stats().replayed;
    cudrive::pinned_buffer<float> host{stream, elements};
    int correct = 0;
    for (int round = 1; round <= rounds; ++round) {
        const auto value = static_cast<float>(round);
        std::ranges::fill(host, value);
        const auto calls = [&] {
            cudrive::device_buffer<float> a{stream, elements};
            cudrive::device_buffer<float> b{stream, elements};
            cudrive::device_buffer<float> c{stream, elements};
            cudrive::copy(stream, host, a);
            cudrive::fill(stream, b, 2.0F);
            product(a.data(), b.data(), c.data());
            cudrive::copy(stream, c, host);
        };
        cudrive::sync_wait(cudrive::batch(stream, calls, options));
        correct +=
            std::ranges::all_of(host, [&](float each) { return each == 2 * value * side; }) ? 1 : 0;
    }
    std::printf("%s: %d of %d correct, %s\n", name, correct, rounds,
                cache.stats().replayed > replayed ? "replayed" : "direct");
    return correct == rounds;
}

}  // namespace

int main() try {
    const cudrive::device gpu{0};
    const cudrive::stream stream{gpu};
    cudrive::batch_cache::of(gpu).prepare();
    const cudrive::context_scope current{gpu};  // cuBLAS works on the current device
    cublasHandle_t blas = nullptr;
    check(cublasCreate(&blas));
    const std::unique_ptr<cublasContext, decltype(&cublasDestroy)> owner{blas, cublasDestroy};

    // The usual way: cuBLAS has the stream only while it is lent.
    bool right = run("lent", stream, {}, [&](const float* a, const float* b, float* c) {
        cudrive::with_native(stream, [&](CUstream handle) {
            check(cublasSetStream(blas, handle));
            multiply(blas, a, b, c);
        });
    });

    // Once it has the stream for good it may queue work at any time, so batches run directly,
    check(cublasSetStream(blas, stream.native()));
    right &= run("given", stream, {},
                 [&](const float* a, const float* b, float* c) { multiply(blas, a, b, c); });

    // unless the program vouches that every such call is inside `with_native`.
    right &= run(
        "trusted", stream, {.trust_handle = true}, [&](const float* a, const float* b, float* c) {
            cudrive::with_native(stream, [&](CUstream /*handle*/) { multiply(blas, a, b, c); });
        });
    return right ? 0 : 1;
} catch (const std::exception& failure) {
    std::fprintf(stderr, "%s\n", failure.what());
    return 1;
}
