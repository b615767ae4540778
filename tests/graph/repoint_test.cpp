// Finding the nodes of a capture, and giving its copies and fills other memory.
#include <cudrive/compile_kernel.hpp>
#include <cudrive/graph.hpp>
#include <cudrive/memory.hpp>

#include "support/rig.hpp"
#include "support/test.hpp"

#include <algorithm>
#include <vector>

namespace {
namespace repoint_test {

using namespace cudrive;
using test::error_from;
using test::mentions;

DRIVER_TEST("graph: nodes come after those that they follow, and tell their kernels") {
    const test::rig r;
    device_buffer<int> x{r.stream, 4};
    const graph built{r.gpu};
    const graph_node last = built.add_kernel({}, r.run.nothing, {});
    const graph_node middle = built.add_kernel({}, r.run.add, {.block = 4}, x, x, 1, 4U);
    const graph_node first = built.add_fill({}, x, 0);
    built.add_edge(middle, last);
    built.add_edge(first, middle);
    CHECK(built.nodes() == std::vector{first, middle, last});

    CHECK(kernel_name(middle) == "add");
    CHECK(runs_kernel(middle, r.run.add));
    CHECK(!runs_kernel(last, r.run.add));
    CHECK(!runs_kernel(first, r.run.add));
    CHECK(mentions(error_from([&] { (void)kernel_name(first); }), "not a kernel node"));
}

GPU_TEST("graph: a node's kernel has its name in the source") {
    const test::rig r;
    const auto sum =
        compile_kernel<void()>(r.gpu, "template <int> __global__ void sum() {}", "sum<4>");
    CHECK(kernel_name(graph{r.gpu}.add_kernel({}, sum, {})) == "sum<4>");
}

DRIVER_TEST("graph: a captured copy and fill can be repointed, and let go of what they had") {
    const test::rig r;
    const memory_pool pool{r.gpu};
    device_buffer<int> filled{r.stream, 8, pool};
    device_buffer<int> source{r.stream, 8, pool};
    pinned_buffer<int> host{r.stream, 8};
    const graph step = capture(r.stream, [&] {
        fill(r.stream, filled, 1);
        copy(r.stream, source, host);
    });
    const std::vector<graph_node> nodes = step.nodes();
    const executable_graph replay{step};

    device_buffer<int> next{r.stream, 8, pool};
    set_fill(replay, nodes[0], next.first(6), 7);
    set_copy(replay, nodes[1], next.first(5), host.subspan(3));
    next = {};  // the executable graph keeps it
    std::ranges::fill(host, 0);
    launch(r.other, replay);
    r.other.synchronize();
    CHECK(std::ranges::equal(host, std::vector{0, 0, 0, 7, 7, 7, 7, 7}));

    set_fill(replay, nodes[0], filled, 2);
    set_copy(replay, nodes[1], filled, host);
    r.gpu.drain();
    CHECK(pool.stats().used == 2 * filled.size_bytes());
    launch(r.stream, replay);
    r.stream.synchronize();
    CHECK(std::ranges::count(host, 2) == 8);

    CHECK(mentions(error_from([&] { set_copy(replay, nodes[0], filled, host); }), "such a node"));
    CHECK(mentions(error_from([&] { set_fill(replay, nodes[0], filled.first(0), 1); }), "disable"));
}

}  // namespace repoint_test
}  // namespace
