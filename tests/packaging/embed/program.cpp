// Runs an embedded kernel, and sees a wrong signature refused. With --simulate it needs no GPU.
#include <cudrive/gpu.hpp>
#include <cudrive/sim.hpp>

#include "scale.hpp"

#include <cstdio>

int main(int argc, char** /*argv*/) {
    if (argc > 1)
        cudrive::sim::install().kernel("scale_float",
                                       [](cudrive::sim::grid, float* x) { *x *= 3; });
    const cudrive::device gpu{0};
    const cudrive::stream stream{gpu};
    const cudrive::library code{gpu, scale_image};
    cudrive::pinned_buffer<float> x{stream, 1};
    x[0] = 14;
    cudrive::launch(stream, cudrive::kernel<void(float*)>{code, "scale_float"}, {}, x);
    stream.synchronize();
    try {
        const cudrive::kernel<void(int*)> wrong{code, "scale_float"};
    } catch (const cudrive::error& refusal) {
        std::puts(refusal.what());
        return x[0] == 42 ? 0 : 1;
    }
    return 1;
}
