// Driver 580 never frees a block of each executable graph that has a user object and was launched.
// So cudrive attaches none unless other code may launch the graph, and then only one.
#include <cudrive/api/driver.hpp>
#include <cudrive/gpu.hpp>
#include <cudrive/graph.hpp>

#include "support/allocations.hpp"
#include "support/rig.hpp"
#include "support/test.hpp"

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstdio>
#include <functional>

namespace {
namespace graph_leak_test {

using namespace cudrive;

constexpr double noise = 8;  // bytes; malloc's smallest block is 32

bool cannot_measure() {
    if (test::not_for_memcheck("the tool holds on to freed memory")) return true;
    if (test::malloc_bytes() != 0) return false;
    test::skip("this malloc does not say how much is in use");
    return true;
}

/// The bytes of host memory that each `step` loses, in the median of several rounds.
double loss(const char* name, const test::rig& r, const std::function<void()>& step) {
    constexpr int steps = 500;
    std::array<std::int64_t, 7> growth{};
    for (std::int64_t& round : growth) {
        const std::int64_t before = test::malloc_bytes();
        for (int i = 0; i < steps; ++i) {
            step();
            r.stream.synchronize();
            if (i % 20 == 19) r.gpu.drain();  // or a longer queue than ever would count as a loss
        }
        round = test::malloc_bytes() - before;
    }
    std::ranges::sort(growth);
    const double each = static_cast<double>(growth[growth.size() / 2]) / steps;
    std::printf("# bytes lost by %s: %.1f\n", name, each);
    return each;
}

void run_bare_graph(CUstream on) {
    const CUDA_HOST_NODE_PARAMS nothing{[](void* /*data*/) {}, nullptr};
    CUgraph source = nullptr;
    CUgraphNode node = nullptr;
    CUuserObject object = nullptr;
    CUgraphExec replay = nullptr;
    REQUIRE(api::cuGraphCreate(&source, 0) == CUDA_SUCCESS);
    REQUIRE(api::cuGraphAddHostNode(&node, source, nullptr, 0, &nothing) == CUDA_SUCCESS);
    REQUIRE(api::cuUserObjectCreate(&object, on, nothing.fn, 1,
                                    CU_USER_OBJECT_NO_DESTRUCTOR_SYNC) == CUDA_SUCCESS);
    REQUIRE(api::cuGraphRetainUserObject(source, object, 1, CU_GRAPH_USER_OBJECT_MOVE) ==
            CUDA_SUCCESS);
    REQUIRE(api::cuGraphInstantiateWithFlags(&replay, source, 0) == CUDA_SUCCESS);
    REQUIRE(api::cuGraphLaunch(replay, on) == CUDA_SUCCESS);
    REQUIRE(api::cuGraphExecDestroy(replay) == CUDA_SUCCESS);
    REQUIRE(api::cuGraphDestroy(source) == CUDA_SUCCESS);
}

graph kernels_and_a_closure(const test::rig& r) {
    return capture(r.stream, [&] {
        launch(r.stream, r.run.nothing, {});
        launch(r.stream, r.run.nothing, {});
        host_call(r.stream, [] {});
    });
}

GPU_TEST("survival: an executable graph loses no host memory, unless its handle is taken") {
    if (cannot_measure()) return;
    const test::rig r;
    const context_scope current{r.gpu};
    const double bare = loss("a bare graph", r, [&] { run_bare_graph(r.stream.native()); });
    const double ours = loss("an executable graph", r,
                             [&] { launch(r.stream, executable_graph{kernels_and_a_closure(r)}); });
    const double shared = loss("one whose graph's handle was taken", r, [&] {
        const graph source = kernels_and_a_closure(r);
        (void)source.native();
        launch(r.stream, executable_graph{source});
    });
    CHECK(ours <= noise);
    CHECK(shared <= bare + noise);
}

GPU_TEST("survival: capturing, updating and launching a graph lose no host memory") {
    if (cannot_measure()) return;
    const test::rig r;
    const executable_graph replay{kernels_and_a_closure(r)};
    const double ours = loss("an update", r, [&] {
        replay.update(kernels_and_a_closure(r));
        launch(r.stream, replay);
    });
    CHECK(ours <= noise);
}

}  // namespace graph_leak_test
}  // namespace
