// What the bare driver gets wrong, or makes hard, around captures.
#include <cudrive/graph.hpp>
#include <cudrive/memory.hpp>

#include "graph/graph_rig.hpp"
#include "support/capture.hpp"
#include "support/simulator.hpp"
#include "support/test.hpp"

#include <algorithm>
#include <atomic>
#include <barrier>
#include <cstdint>
#include <optional>
#include <thread>

namespace {
namespace graph_faults_test {

using namespace cudrive;
using test::error_from;
using test::mentions;

DRIVER_TEST("capture: every operation and every graph call works with no current context") {
    test::graph_rig r;
    pinned_buffer<int> in{r.stream, 4};
    pinned_buffer<int> out{r.stream, 12};
    pinned_buffer<double> wide{r.stream, 2};
    pinned_buffer<std::uint32_t> word{r.stream, 1};
    device_buffer<double> doubles{r.stream, 2};
    const event timed{r.gpu, {.timing = true}};
    const auto step = [&](int amount) {
        return capture(r.stream, [&] {
            copy(r.stream, in, r.x);
            r.other.wait(r.stream);
            r.add(r.other, amount);
            r.other.record(timed);
            r.stream.wait(timed);
            copy(r.stream, r.x, out.first(4));
            copy(r.stream, pitched_span{r.x, {2, 2}}, out.subspan(4, 4));
            copy_batch(r.stream, {{r.x, out.subspan(8)}});
            fill(r.stream, doubles, amount + 0.1);
            copy(r.stream, doubles, wide);
            host_call(r.stream, [] {});
        });
    };
    std::ranges::fill(in, 1);
    std::jthread{[&] {
        REQUIRE(test::current_context() == nullptr);
        const graph first = step(1);
        const executable_graph replay{first};
        replay.update(step(6));
        replay.upload(r.stream);
        launch(r.stream, replay);
        const auto rest = [&] {
            const device_buffer<int> scratch{r.stream, 4};
            write_value(r.stream, word, 5U);
            wait_value(r.stream, word, 5U);
        };
        launch(r.stream, executable_graph{capture(r.stream, rest)});
        r.stream.synchronize();
        CHECK(!to_graphviz(first).empty());
        CHECK(test::current_context() == nullptr);
    }}.join();
    CHECK(std::ranges::count(out, 7) == 12);
    CHECK(wide[1] == 6.1);
    CHECK(word[0] == 5);
}

SIM_TEST("simulator: it refuses a copy that is captured with no context") {
    const test::graph_rig r;
    const CUdeviceptr x = detail::device_address(r.x.data());
    test::capture theirs{r.stream};
    CHECK(api::cuMemcpyAsync(x, x + 4, 4, r.stream.native()) == CUDA_ERROR_INVALID_CONTEXT);
}

DRIVER_TEST("capture: synchronising the context throws on any thread, and leaves it whole") {
    test::graph_rig r;
    const auto refused = [&] {
        CHECK(mentions(error_from([&] { context{r.gpu}.synchronize(); }), "being captured"));
    };
    const auto work = [&] {
        refused();
        std::jthread{refused}.join();
        r.add(r.stream, 1);
    };
    SUBCASE("ours") {
        CHECK(r.after(executable_graph{capture(r.stream, work)}) == 1);
    }
    SUBCASE("someone else's") {
        test::capture theirs{r.stream};
        work();
        CHECK(theirs.end() == 1);
    }
    CHECK_NOTHROW(context{r.gpu}.synchronize());
}

DRIVER_TEST("capture: it survives a thread that keeps synchronising the context") {
    test::graph_rig r;
    std::atomic<int> rounds{0};
    const std::jthread other{[&](const std::stop_token& stop) {
        for (; !stop.stop_requested(); ++rounds) {
            try {
                context{r.gpu}.synchronize();
            } catch (const error& e) {
                CHECK(e.code() == std::errc::operation_not_supported);
            }
        }
    }};
    for (int i = 1; i <= 200 || rounds < 200; ++i) {
        REQUIRE(r.after(executable_graph{capture(r.stream, [&] { r.add(r.stream, 1); })}) == i);
    }
}

DRIVER_TEST("capture: it survives a thread that keeps dropping what its streams have used") {
    const test::graph_rig r;
    const stream home{r.gpu};
    const int rounds = test::simulated() ? 20 : 400;
    for (int i = 0; i < rounds; ++i) {
        std::vector<device_buffer<int>> used;
        for (int j = 0; j < 50; ++j) {
            used.emplace_back(home, 1).used_on(r.stream);
            used.back().used_on(r.other);
            used.emplace_back(r.stream, 1);
            used.emplace_back(r.other, 1);
        }
        std::atomic<bool> dropped{false};
        const std::jthread dropper{[&] {
            used.clear();
            dropped = true;
        }};
        while (!dropped) {
            const graph captured = capture(r.stream, [&] {
                r.other.wait(r.stream);
                launch(r.other, r.run.nothing, {});
                r.stream.wait(r.other);
            });
            REQUIRE(captured.nodes().size() == 1);
        }
    }
    r.gpu.drain();
    CHECK(test::take_reported().empty());
}

DRIVER_TEST("capture: timing events time the latest launch, and still join streams") {
    test::graph_rig r;
    const event from{r.gpu, {.timing = true}};
    const event to{r.gpu, {.timing = true}};
    const auto taking = [&](unsigned long long nanoseconds) {
        return capture(r.stream, [&] {
            stream::borrow(r.stream.native()).record(from);
            REQUIRE(api::cuStreamWaitEvent(r.other.native(), from.native(), 0) == CUDA_SUCCESS);
            launch(r.other, r.run.dawdle, {}, nanoseconds);
            r.add(r.other, 1);
            r.other.record(to);
            r.stream.wait(to);
        });
    };
    const executable_graph replay{taking(2'000'000)};
    CHECK(r.after(replay) == 1);
    CHECK(elapsed(from, to).count() >= 1.9);

    replay.update(taking(20'000'000));
    launch(r.stream, replay);
    r.other.wait(to);
    CHECK(test::contents(r.other, r.x).back() == 2);
    CHECK(elapsed(from, to).count() >= 19);
}

DRIVER_TEST("capture: a buffer that a stream of another context used keeps its free node") {
    const test::graph_rig r;
    const test::foreign_context foreign{r.gpu};
    const stream there{foreign.borrowed()};
    const graph captured = capture(r.stream, [&] {
        device_buffer<int> scratch{r.stream, 4};
        there.wait(r.stream);
        scratch.used_on(there);
        launch(there, r.run.nothing, {});
    });
    CHECK(test::kinds_in(captured) ==
          std::vector{node_kind::kernel, node_kind::allocate, node_kind::free});
    CHECK(captured.edges().size() >= 2);
}

DRIVER_TEST("graph: one thread drops its copies while another copies it again, or drops it") {
    const test::graph_rig r;
    const int rounds = test::simulated() ? 200 : 10'000;
    std::optional<executable_graph> replay;
    std::optional<graph> parent;
    std::barrier together{2};
    std::jthread dropper{[&] {
        for (int i = 0; i < rounds; ++i) {
            together.arrive_and_wait();
            replay.reset();
            parent.reset();
            together.arrive_and_wait();
        }
    }};
    std::atomic<int> runs{0};
    for (int i = 0; i < rounds; ++i) {
        std::optional source = capture(r.stream, [&] {
            launch(r.stream, r.run.nothing, {});
            host_call(r.stream, [&] { ++runs; });
        });
        launch(r.stream, replay.emplace(*source));
        parent.emplace(r.gpu).add_child({}, *source);
        together.arrive_and_wait();
        if (i % 2 == 0) (void)executable_graph{*source};
        source.reset();
        together.arrive_and_wait();
        r.stream.synchronize();
    }
    CHECK(runs == rounds);
}

}  // namespace graph_faults_test
}  // namespace
