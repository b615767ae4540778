#include <cudrive/async.hpp>
#include <cudrive/graph.hpp>

#include "graph/graph_rig.hpp"
#include "support/simulator.hpp"
#include "support/test.hpp"

#include <atomic>
#include <memory>
#include <optional>
#include <stdexcept>
#include <thread>
#include <vector>

namespace {
namespace capture_test {

using namespace cudrive;
using test::error_from;
using test::mentions;

DRIVER_TEST("capture: nothing runs until a launch, and then at every launch") {
    test::graph_rig r;
    pinned_buffer<int> seen{r.stream, 4};
    const graph captured = capture(r.stream, [&] {
        r.add(r.stream, 2);
        copy(r.stream, r.x, seen);
    });
    CHECK(test::contents(r.stream, r.x).back() == 0);
    CHECK(test::kinds_in(captured) == std::vector{node_kind::kernel, node_kind::copy});

    const executable_graph replay{captured, {.node_priorities = true}};
    replay.upload(r.stream);
    for (int i = 0; i < 3; ++i) launch(r.stream, replay);
    sync_wait(r.stream);
    CHECK(seen[3] == 6);
}

DRIVER_TEST("capture: streams fork and join, and one that is not joined is named") {
    test::graph_rig r;
    const graph forked = capture(r.stream, [&] {
        launch(r.stream, r.run.nothing, {});
        r.other.wait(r.stream);
        launch(r.stream, r.run.nothing, {});
        r.add(r.other, 1);
        r.stream.wait(r.other);
        r.add(r.stream, 10);
    });
    CHECK(forked.nodes().size() == 4);
    CHECK(forked.edges().size() == 4);
    CHECK(r.after(executable_graph{forked}) == 11);

    const auto loose = [&] {
        r.other.wait(r.stream);
        r.add(r.other, 1);
    };
    CHECK(mentions(error_from([&] { (void)capture(r.stream, loose); }), "must wait for each"));
    r.add(r.other, 1);
    CHECK(test::contents(r.other, r.x).back() == 12);
}

DRIVER_TEST("capture: an exception ends it, passes through, and leaves nothing") {
    test::graph_rig r;
    const auto owned = std::make_shared<int>();
    const auto work = [&] {
        const device_buffer<int> scratch{r.stream, 4};
        r.other.wait(r.stream);
        r.add(r.other, 1);
        host_call(r.stream, [owned] {});
        throw std::runtime_error{"mine"};
    };
    CHECK_THROWS_WITH((void)capture(r.stream, work), "mine");
    r.add(r.other, 5);
    r.stream.wait(r.other);
    CHECK(test::contents(r.stream, r.x).back() == 5);
    CHECK(r.released([&] { return owned.use_count() == 1; }));
}

DRIVER_TEST("capture: what cannot be captured is refused, and the capture goes on") {
    test::graph_rig r;
    const executable_graph inner{capture(r.stream, [&] { r.add(r.stream, 1); })};
    const graph outer = capture(r.stream, [&] {
        CHECK(mentions(error_from([&] { launch(r.stream, inner); }), "captured"));
        CHECK(mentions(error_from([&] { (void)capture(r.stream, [] {}); }), "captured"));
        r.add(r.stream, 7);
    });
    CHECK(r.after(executable_graph{outer}) == 7);
    CHECK(mentions(error_from([&] { (void)capture(stream::borrow(r.gpu, nullptr), [] {}); }),
                   "legacy"));
}

DRIVER_TEST("capture: a raw call that breaks it is an error, and the stream works again") {
    test::graph_rig r;
    const auto work = [&] {
        const device_buffer<int> scratch{r.stream, 4};
        CHECK(api::cuStreamQuery(r.stream.native()) != CUDA_SUCCESS);
    };
    CHECK(error_from([&] { (void)capture(r.stream, work); }).code() ==
          driver_code(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED));
    r.add(r.stream, 1);
    CHECK(test::contents(r.stream, r.x).back() == 1);
}

DRIVER_TEST("capture: a host call lives as long as any graph that can run it") {
    test::graph_rig r;
    const auto calls = std::make_shared<std::atomic<int>>();
    auto replay = [&] {
        const graph parent{r.gpu};
        parent.add_child({},
                         capture(r.stream, [&] { host_call(r.stream, [calls] { ++*calls; }); }));
        return std::make_unique<executable_graph>(parent);
    }();
    r.gpu.drain();
    launch(r.stream, *replay);
    launch(r.stream, *replay);

    const test::gate held{r.stream, r.run};
    launch(r.stream, *replay);
    replay.reset();
    CHECK(!r.stream.query());  // dropping it did not wait
    CHECK(calls.use_count() == 2);
    held.open();
    r.stream.synchronize();
    CHECK(*calls == 3);
    CHECK(r.released([&] { return calls.use_count() == 1; }));
}

DRIVER_TEST("capture: what a graph kept is released where CUDA may be called") {
    test::graph_rig r;
    const auto could_call = std::make_shared<std::atomic<bool>>();
    {
        const std::shared_ptr<void> witness{
            nullptr, [could_call, gpu = r.gpu](void*) { *could_call = gpu.free_memory() > 0; }};
        device_buffer<int> owned{r.other, 1000};
        launch(r.stream, executable_graph{capture(r.stream, [&] {
                   host_call(r.stream, [witness, kept = std::move(owned)] {});
               })});
    }
    r.stream.synchronize();
    CHECK(r.released([&] { return *could_call && memory_pool::of(r.gpu).stats().used == 16; }));
}

DRIVER_TEST("capture: a kernel outlives its library's owners, whoever began the capture") {
    test::graph_rig r;
    std::optional<test::kernels> own{std::in_place, r.gpu};
    const auto library_state = detail::weak_ref{detail::access::state(own->code).get()};
    const context_scope current{r.gpu};
    CUgraph raw = nullptr;
    REQUIRE(api::cuStreamBeginCapture(r.stream.native(), CU_STREAM_CAPTURE_MODE_GLOBAL) == 0);
    launch(r.stream, own->add, {.block = 4}, r.x, r.x, 3, 4U);
    REQUIRE(api::cuStreamEndCapture(r.stream.native(), &raw) == CUDA_SUCCESS);
    own.reset();
    r.gpu.drain();
    REQUIRE(static_cast<bool>(library_state.lock()));

    CUgraphExec replay = nullptr;
    REQUIRE(api::cuGraphInstantiateWithFlags(&replay, raw, 0) == CUDA_SUCCESS);
    CHECK(api::cuGraphDestroy(raw) == CUDA_SUCCESS);
    CHECK(api::cuGraphLaunch(replay, r.stream.native()) == CUDA_SUCCESS);
    CHECK(test::contents(r.stream, r.x).back() == 3);
    CHECK(api::cuGraphExecDestroy(replay) == CUDA_SUCCESS);
    CHECK(r.released([&] { return !library_state.lock(); }));
}

DRIVER_TEST("capture: a buffer made and dropped inside is two nodes, around all its uses") {
    test::graph_rig r;
    const graph captured = capture(r.stream, [&] {
        device_buffer<int> scratch{r.stream, 4};
        r.other.wait(r.stream);
        launch(r.other, r.run.add, {.block = 4}, r.x, scratch, 5, 4U);
        copy(r.other, scratch, r.x);
    });
    CHECK(test::kinds_in(captured) ==
          std::vector{node_kind::kernel, node_kind::copy, node_kind::allocate, node_kind::free});
    const executable_graph replay{captured};
    CHECK(r.after(replay) == 5);
    CHECK(r.after(replay) == 10);
    CHECK(memory_pool::of(r.gpu).stats().used == r.x.size_bytes());
}

DRIVER_TEST("capture: a buffer that outlives it holds each launch's result") {
    test::graph_rig r;
    for (const int launches : {0, 1, 3}) {
        device_buffer<int> result;
        const executable_graph replay{capture(r.stream, [&] {
            result = device_buffer<int>{r.stream, 4};
            r.add(r.stream, 1);
            copy(r.stream, r.x, result);
        })};
        for (int i = 0; i < launches; ++i) {
            const int expected = r.after(replay);
            CHECK(test::contents(r.stream, result).back() == expected);
        }
        result = {};
        r.gpu.drain();
    }
}

DRIVER_TEST("capture: an older buffer that is dropped inside is released after it") {
    test::graph_rig r;
    std::optional<device_buffer<int>> older{std::in_place, r.stream, 4};
    const graph captured = capture(r.stream, [&] {
        older.reset();
        r.gpu.drain();
        CHECK(memory_pool::of(r.gpu).stats().used == 32);
    });
    CHECK(captured.nodes().empty());
    CHECK(r.released([&] { return memory_pool::of(r.gpu).stats().used == 16; }));
}

DRIVER_TEST("capture: another thread's graphs do not disturb one in global mode") {
    test::graph_rig r;
    const auto elsewhere = [&] {
        const graph built{r.gpu};
        const auto scratch = built.add_allocate<int>({}, 4);
        built.add_free(built.add_host(scratch, [] {}), scratch);
        const executable_graph replay{built};
        replay.upload(r.other);
        launch(r.other, replay);
        r.other.synchronize();
    };
    const auto work = [&] {
        std::jthread{[&] { CHECK_NOTHROW(elsewhere()); }}.join();
        r.add(r.stream, 1);
    };
    CHECK(r.after(executable_graph{capture(r.stream, work, {.mode = capture_mode::global})}) == 1);
}

DRIVER_TEST("update: a new capture of the same shape replaces the parameters") {
    test::graph_rig r;
    const auto calls = std::make_shared<std::atomic<int>>();
    const auto adding = [&](int amount) {
        return capture(r.stream, [&] {
            r.add(r.stream, amount);
            host_call(r.stream, [calls, amount] { *calls += amount; });
        });
    };
    const executable_graph replay{adding(1)};
    CHECK(r.after(replay) == 1);
    replay.update(adding(20));
    r.gpu.drain();
    CHECK(r.after(replay) == 21);
    CHECK(*calls == 21);

    const graph shorter = capture(r.stream, [&] { r.add(r.stream, 300); });
    CHECK(mentions(error_from([&] { replay.update(shorter); }), "nodes or edges differ"));
    CHECK(r.after(replay) == 41);
}

DRIVER_TEST("update: a captured node takes new arguments once its kernel is named") {
    test::graph_rig r;
    const graph captured = capture(r.stream, [&] { r.add(r.stream, 1); });
    const graph_node only = captured.nodes().front();
    CHECK(mentions(error_from([&] { (void)kernel_node{only, r.run.nothing}; }), "'nothing'"));
    const executable_graph replay{captured};
    set_arguments(replay, kernel_node{only, r.run.add}, r.x, r.x, 9, 4U);
    CHECK(r.after(replay) == 9);
}

SIM_TEST("a graph's launch is one enqueueing call, with no allocation") {
    test::graph_rig r;
    const executable_graph replay{capture(r.stream, [&] { r.add(r.stream, 1); })};
    const std::size_t before = test::allocations();
    launch(r.stream, replay);
    const std::size_t made = test::allocations() - before;
    CHECK(made == 0);
    CHECK(test::sim().calls("cuGraphLaunch") == 1);
    r.stream.synchronize();
}

GPU_TEST("capture: kernels that overlap can be listed and replayed") {
    test::graph_rig r;
    if (r.gpu.arch().major_version() < 9) return test::skip("it needs sm_90");
    const graph captured = capture(r.stream, [&] {
        launch(r.stream, r.run.nothing, {});
        launch(r.stream, r.run.add, {.block = 4, .overlap_previous = true}, r.x, r.x, 1, 4U);
    });
    CHECK(captured.edges().size() == 1);
    CHECK(r.after(executable_graph{captured}) == 1);
}

}  // namespace capture_test
}  // namespace
