// What graphs keep alive, and when they let go of it.
#include <cudrive/graph.hpp>
#include <cudrive/memory.hpp>
#include <cudrive/texture.hpp>

#include "lifetime/lifetime_rig.hpp"
#include "support/simulator.hpp"
#include "support/test.hpp"

#include <optional>
#include <thread>
#include <vector>

namespace {
namespace keeping_test {

using namespace cudrive;
using test::error_from;
using test::lifetime_rig;
using test::mentions;

graph reading(lifetime_rig& r, int value) {
    const device_buffer<int> x = r.filled(value);
    return capture(r.stream, [&] { r.read(r.stream, x); });
}

DRIVER_TEST("keeping: a graph has its buffers, however it got them") {
    lifetime_rig r;
    std::optional<executable_graph> replay;
    SUBCASE("by capture") {
        replay.emplace(reading(r, 1));
    }
    SUBCASE("on a stream that joined, from another thread") {
        const device_buffer<int> x = r.filled(1);
        replay.emplace(capture(r.stream, [&] {
            r.other.wait(r.stream);
            std::jthread{[&] { r.read(r.other, x.first(1)); }}.join();
            r.stream.wait(r.other);
        }));
    }
    SUBCASE("by used_on, for a raw call") {
        const device_buffer<int> x = r.filled(1);
        replay.emplace(capture(r.stream, [&] {
            x.used_on(r.stream);
            r.read(r.stream, x.data());
        }));
    }
    SUBCASE("by nodes") {
        const graph own{r.gpu};
        own.add_kernel({}, r.run.add, {}, r.filled(1), r.out, 0, 1U);
        replay.emplace(own);
    }
    SUBCASE("by a fill and a copy") {
        const graph own{r.gpu};
        device_buffer<int> x = r.filled(0);
        own.add_copy(own.add_fill({}, x, 1), x.first(1), r.out);
        replay.emplace(own);
    }
    SUBCASE("by a child") {
        const graph own{r.gpu};
        own.add_child({}, reading(r, 1));
        replay.emplace(own);
    }
    CHECK(r.kept() == 1);
    const device_buffer<int> next = r.filled(9);
    launch(r.stream, *replay);
    CHECK(r.result() == 1);
    replay.reset();
    CHECK(r.kept() == 1);
}

DRIVER_TEST("keeping: a pinned temporary that is dropped inside the capture") {
    lifetime_rig r;
    const executable_graph replay{capture(r.stream, [&] {
        pinned_buffer<int> scratch{r.stream, lifetime_rig::count};
        scratch[0] = 1;
        r.read(r.stream, scratch);
    })};
    r.gpu.drain();
    pinned_buffer<int> next{r.stream, lifetime_rig::count};
    next[0] = 9;
    launch(r.stream, replay);
    CHECK(r.result() == 1);
}

DRIVER_TEST("keeping: a texture, and the buffer under it") {
    lifetime_rig r;
    std::optional<graph> captured;
    {
        device_buffer<int> x = r.filled(1);
        const texture over{r.gpu, x.span()};
        captured = capture(r.stream, [&] { over.used_on(r.stream); });
    }
    CHECK(r.kept() == 1);
    captured.reset();
    CHECK(r.kept() == 0);
}

DRIVER_TEST("keeping: a launch on any stream has the memory until it is done") {
    lifetime_rig r;
    std::optional<executable_graph> replay{reading(r, 1)};
    const graph later = reading(r, 2);
    stream on = r.other;
    bool raw = false;
    // clang-format off
    SUBCASE("another") {}
    SUBCASE("the per-thread one") { on = stream::borrow(r.gpu, CU_STREAM_PER_THREAD); }
    SUBCASE("by a raw call") { raw = true; }
    // clang-format on
    for (const bool updating : {true, false}) {
        const test::gate gate{on, r.run};
        if (raw) {
            REQUIRE(api::cuGraphLaunch(replay->native(), on.native()) == CUDA_SUCCESS);
        } else {
            launch(on, *replay);
        }
        if (updating) {
            replay->update(reading(r, 3));
        } else {
            replay.reset();
        }
        const device_buffer<int> next = r.filled(9);
        CHECK(r.pending() == (updating ? 4 : 3));
        gate.open();
        CHECK(r.result() == (updating ? 1 : 3));
        CHECK(r.kept() == (updating ? 3 : 2));
    }
}

DRIVER_TEST("keeping: new arguments are kept, and those that they replace are let go") {
    lifetime_rig r;
    std::optional<executable_graph> replay;
    const auto change = [&](const auto& node) {
        for (const int value : {2, 3}) set_arguments(*replay, node, r.filled(value), r.out, 0, 1U);
    };
    SUBCASE("of a captured node") {
        const graph source = reading(r, 1);
        replay.emplace(source);
        change(kernel_node{source.nodes().front(), r.run.add});
    }
    SUBCASE("of a node that was added") {
        const graph source{r.gpu};
        const auto node = source.add_kernel({}, r.run.add, {}, r.filled(1), r.out, 0, 1U);
        replay.emplace(source);
        change(node);
    }
    CHECK(r.kept() == 1);
    const device_buffer<int> next = r.filled(9);
    launch(r.other, *replay);
    CHECK(r.result() == 3);
}

DRIVER_TEST("keeping: a buffer stays while any node has it, and a refused change keeps nothing") {
    lifetime_rig r;
    std::optional<executable_graph> replay;
    {
        device_buffer<int> shared = r.filled(1);
        pinned_buffer<int> unread{r.stream, 1};
        const graph source{r.gpu};
        const auto first = source.add_kernel({}, r.run.add, {}, shared, unread, 0, 1U);
        source.add_kernel(first, r.run.add, {}, shared, r.out, 0, 1U);
        replay.emplace(source);
        set_arguments(*replay, first, r.filled(2), unread, 0, 1U);
        CHECK_THROWS_AS(set_launch(*replay, first, {.block = 2048}, r.filled(3), unread, 0, 1U),
                        error);
        CHECK_THROWS_AS(replay->update(reading(r, 4)), error);
    }
    CHECK(r.kept() == 2);
    launch(r.stream, *replay);
    CHECK(r.result() == 1);
}

DRIVER_TEST("keeping: raw copies of a graph have its buffers") {
    lifetime_rig r;
    const context_scope current{r.gpu};
    CUgraphExec replay = nullptr;
    SUBCASE("once its handle has been taken") {
        REQUIRE(api::cuGraphInstantiateWithFlags(&replay, reading(r, 1).native(), 0) == 0);
    }
    SUBCASE("if other code began the capture") {
        const device_buffer<int> x = r.filled(1);
        CUgraph raw = nullptr;
        REQUIRE(api::cuStreamBeginCapture(r.stream.native(), CU_STREAM_CAPTURE_MODE_GLOBAL) == 0);
        r.read(r.stream, x);
        REQUIRE(api::cuStreamEndCapture(r.stream.native(), &raw) == CUDA_SUCCESS);
        REQUIRE(api::cuGraphInstantiateWithFlags(&replay, raw, 0) == CUDA_SUCCESS);
        REQUIRE(api::cuGraphDestroy(raw) == CUDA_SUCCESS);
    }
    CHECK(r.kept() == 1);
    CHECK(api::cuGraphLaunch(replay, r.other.native()) == CUDA_SUCCESS);
    CHECK(r.result() == 1);
    CHECK(api::cuGraphExecDestroy(replay) == CUDA_SUCCESS);
    CHECK(test::eventually([&] { return r.kept() == 0; }));
}

SIM_TEST("keeping: the driver gets a user object only with the handle, and then one") {
    lifetime_rig r;
    const graph captured = capture(r.stream, [&] {
        r.read(r.stream, r.out);
        host_call(r.stream, [] {});
    });
    launch(r.stream, executable_graph{captured});
    CHECK(captured == graph{captured});
    CHECK(captured.edges().size() == 1);
    CHECK(test::sim().calls("cuUserObjectCreate") == 0);
    CHECK(captured.native() == captured.native());
    CHECK(test::sim().calls("cuUserObjectCreate") == 1);
}

/// What the driver holds for graphs' allocations, once it has given back all that it can.
std::size_t graph_memory(const lifetime_rig& r) {
    r.gpu.drain();
    context{r.gpu}.synchronize();
    memory_pool::of(r.gpu).trim();
    if (test::simulated()) return test::sim().live().device_allocations;
    cuuint64_t held = 0;
    CHECK(api::cuDeviceGetGraphMemAttribute(r.gpu.native(), CU_GRAPH_MEM_ATTR_RESERVED_MEM_CURRENT,
                                            &held) == CUDA_SUCCESS);
    return held;
}

DRIVER_TEST("keeping: a graph's own memory is freed after the last launch, and trimmed") {
    lifetime_rig r;
    const std::size_t before = graph_memory(r);
    std::optional<executable_graph> replay;
    const auto scratch_for = [&](device_buffer<int>& scratch) {
        scratch = device_buffer<int>{r.stream, std::size_t{1} << 20U};
        fill(r.stream, scratch, 5);
        r.read(r.stream, scratch);
    };
    SUBCASE("a buffer that is dropped between the capture and the launch") {
        device_buffer<int> scratch;
        replay.emplace(capture(r.stream, [&] { scratch_for(scratch); }));
    }
    SUBCASE("a node that nothing frees") {
        const graph built{r.gpu};
        const auto scratch = built.add_allocate<int>({}, 4);
        built.add_copy(built.add_fill(scratch, scratch.span(), 5), scratch.span().first(1), r.out);
        replay.emplace(built);
    }
    r.gpu.drain();
    launch(r.stream, *replay);
    launch(r.other, *replay);
    CHECK(r.result() == 5);
    CHECK(graph_memory(r) > before);
    replay.reset();
    CHECK(graph_memory(r) == before);
}

DRIVER_TEST("keeping: a buffer outlives its graph, and one that never ran frees nobody else's") {
    lifetime_rig r;
    const auto computed = [&](int value, bool run) {
        device_buffer<int> made;
        const executable_graph replay{capture(r.stream, [&] {
            made = device_buffer<int>{r.stream, 4};
            fill(r.stream, made, value);
        })};
        if (run) launch(r.stream, replay);
        return made;
    };
    device_buffer<int> never = computed(1, false);
    const device_buffer<int> result = computed(2, true);
    r.gpu.drain();
    never = {};
    r.gpu.drain();
    const device_buffer<int> next = computed(3, true);
    CHECK(test::contents(r.stream, result).back() == 2);
    CHECK(test::contents(r.stream, next).back() == 3);
}

DRIVER_TEST("keeping: a graph does not launch once its registered memory has ended") {
    lifetime_rig r;
    std::vector<int> samples(100'000, 1);
    std::optional<executable_graph> replay;
    const auto use = [&](const auto& host) {
        replay.emplace(capture(r.stream, [&] { r.read(r.stream, host); }));
        launch(r.stream, *replay);
        CHECK(r.result() == 1);
    };
    SUBCASE("a view that is dropped") {
        use(registered_memory{r.gpu, std::span{samples}});
    }
    SUBCASE("a container that is taken back") {
        registered_memory host{r.gpu, std::move(samples)};
        use(host);
        samples = host.unregister();
    }
    CHECK(!pointer_info::of(samples.data()).kind);
    CHECK(mentions(error_from([&] { launch(r.stream, *replay); }), "registration has ended"));
}

}  // namespace keeping_test
}  // namespace
