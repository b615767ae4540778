// Functions and modules that other code has loaded.
#include <cudrive/batch.hpp>
#include <cudrive/gpu.hpp>
#include <cudrive/graph.hpp>
#include <cudrive/kernel/occupancy.hpp>

#include "support/rig.hpp"
#include "support/test.hpp"

#include <vector>

namespace {
namespace borrowed_test {

using namespace cudrive;
using test::error_from;
using test::mentions;

DRIVER_TEST("a borrowed function is checked, and runs directly, in a batch and in a graph") {
    const test::rig r;
    CUmodule module = nullptr;
    const context_scope current{r.gpu};
    const void* image = test::simulated() ? static_cast<const void*>(".version 8.0")
                                          : test::kernel_image().bytes().data();
    REQUIRE(api::cuModuleLoadData(&module, image) == CUDA_SUCCESS);
    {
        const auto theirs = untyped_kernel::borrow(r.gpu, module, "add");
        CUfunction function = nullptr;
        REQUIRE(api::cuModuleGetFunction(&function, module, "add") == CUDA_SUCCESS);
        CHECK(theirs == untyped_kernel::borrow(r.gpu, function));
        CHECK(theirs != untyped_kernel::borrow(r.gpu, module, "nothing"));
        CHECK(theirs.name() == "add");
        CHECK(mentions(error_from([&] { (void)kernel<void(int*)>{theirs}; }), "4 parameters"));
        CHECK(mentions(error_from([&] { (void)untyped_kernel::borrow(r.gpu, module, "absent"); }),
                       "'absent'"));
        CHECK(mentions(error_from([&] { (void)untyped_kernel::borrow(r.gpu, nullptr); }), "null"));

        const kernel<void(const int*, int*, int, unsigned)> add{theirs};
        device_buffer<int> x{r.stream, 2};
        fill(r.stream, x, 0);
        const auto step = [&](std::size_t shared_bytes = 0) {
            launch(r.stream, add, {.block = 2, .shared_bytes = shared_bytes}, x, x, 1, 2U);
        };
        constexpr std::size_t large = 60'000;
        CHECK(mentions(error_from([&] { step(large); }), "allow_shared_bytes"));
        add.allow_shared_bytes(large);
        CHECK(add.attribute(kernel_attributes::allowed_shared_bytes) == large);
        step(large);

        for (int round = 0; round < 4; ++round) {
            sync_wait(batch(r.stream, [&] {
                for (int i = 0; i < 3; ++i) step();
            }));
        }
        CHECK(batch_cache::of(r.gpu).stats().replayed > 0);

        const graph captured = capture(r.stream, [&] { step(); });
        CHECK(runs_kernel(captured.nodes().front(), add));
        CHECK_FALSE(runs_kernel(captured.nodes().front(), r.run.add));
        launch(r.stream, executable_graph{captured});
        CHECK(test::contents(r.stream, x) == std::vector{14, 14});
    }
    r.gpu.drain();
    CHECK(api::cuModuleUnload(module) == CUDA_SUCCESS);
}

}  // namespace borrowed_test
}  // namespace
