// A buffer's first use on another stream, and streams that are someone else's.
#include <cudrive/async.hpp>
#include <cudrive/graph.hpp>
#include <cudrive/texture.hpp>

#include "lifetime/lifetime_rig.hpp"
#include "support/capture.hpp"
#include "support/simulator.hpp"
#include "support/test.hpp"

#include <chrono>
#include <optional>
#include <span>
#include <vector>

namespace {
namespace allocation_order_test {

using namespace cudrive;
using test::error_from;
using test::lifetime_rig;
using test::mentions;

DRIVER_TEST("order: a new buffer's first use elsewhere does not spoil the work on an older one") {
    lifetime_rig r;
    device_buffer<int> older = r.filled(1);
    const test::gate gate{r.stream, r.run};
    r.read(r.stream, older);
    older = {};
    device_buffer<int> x{r.stream, lifetime_rig::count};
    stream user = r.other;
    SUBCASE("the buffer") {
        fill(user, x, 9);
    }
    SUBCASE("a span, on the per-thread stream") {
        user = stream::borrow(r.gpu, CU_STREAM_PER_THREAD);
        fill(user, x.span(), 9);
    }
    SUBCASE("a graph") {
        launch(user, executable_graph{capture(user, [&] { fill(user, x, 9); })});
    }
    SUBCASE("a graph in whose capture it was announced") {
        const auto work = [&] {
            x.used_on(user);
            fill(user, device_span<int>{x.data(), x.size()}, 9);
        };
        launch(user, executable_graph{capture(user, work)});
    }
    SUBCASE("while its own stream is being captured") {
        (void)capture(r.stream, [&] { fill(user, x, 9); });
    }
    SUBCASE("raw work, announced by used_on") {
        x.used_on(user);
        fill(user, device_span<int>{x.data(), x.size()}, 9);
    }
    CHECK(!user.query());
    gate.open();
    CHECK(r.result() == 1);
    CHECK(test::contents(r.stream, x).back() == 9);
}

SIM_TEST("order: one event serves all streams, and each waits once") {
    const lifetime_rig r;
    device_buffer<int> older{r.stream, 4};
    device_buffer<int> x{r.stream, 4};
    const stream third{r.gpu};
    for (const stream& user : {r.other, third, r.other, third}) {
        fill(user, x.subspan(user == third ? 1 : 0, 1), 1);
        fill(user, older.subspan(user == third ? 1 : 0, 1), 1);
    }
    CHECK(test::sim().calls("cuEventRecord") == 1);
    CHECK(test::sim().calls("cuStreamWaitEvent") == 2);
}

SIM_TEST("order: a stream that is already after the allocation gets no further wait") {
    const lifetime_rig r;
    const stream third{r.gpu};
    device_buffer<int> x{r.stream, 4};
    const event allocated = r.stream.record();
    // clang-format off
    SUBCASE("it waited for the stream") { r.other.wait(r.stream); }
    SUBCASE("it waited for an event") { r.other.wait(allocated); }
    SUBCASE("it waited for a stream that had") { third.wait(r.stream); r.other.wait(third); }
    SUBCASE("the host synchronised the stream") { r.stream.synchronize(); }
    SUBCASE("the host queried the stream") { CHECK(r.stream.query()); }
    SUBCASE("the host awaited the stream") { sync_wait(r.stream); }
    SUBCASE("the host synchronised an event") { allocated.synchronize(); }
    SUBCASE("the host queried an event") { CHECK(allocated.query()); }
    SUBCASE("the host awaited an event") { sync_wait(allocated); }
    SUBCASE("the host saw a stream that had waited") { third.wait(r.stream); third.synchronize(); }
    SUBCASE("another wrapper waited") { stream::borrow(r.other.native()).wait(r.stream); }
    SUBCASE("the host synchronised the context") { context{r.gpu}.synchronize(); }
    // clang-format on
    const auto waits = test::sim().calls("cuStreamWaitEvent");
    fill(r.other, x, 1);
    CHECK(test::sim().calls("cuStreamWaitEvent") == waits);

    device_buffer<int> newer{r.stream, 4};
    fill(r.other, newer, 1);
    CHECK(test::sim().calls("cuStreamWaitEvent") == waits + 1);
}

SIM_TEST("order: a wait that says nothing of the allocation does not count") {
    const lifetime_rig r;
    const stream third{r.gpu};
    const event point{r.gpu};
    const test::gate gate{r.stream, r.run};
    device_buffer<int> x{r.stream, 4};
    SUBCASE("the event was recorded anew elsewhere") {
        r.stream.record(point);
        third.record(point);
        r.other.wait(point);
    }
    SUBCASE("other code recorded it anew, and the host saw that") {
        r.stream.record(point);
        REQUIRE(api::cuEventRecord(point.native(), third.native()) == CUDA_SUCCESS);
        point.synchronize();
    }
    SUBCASE("the stream in between waited only later") {
        const device_buffer<int> unrelated{third, 4};
        third.record(point);
        third.wait(r.stream);
        r.other.wait(point);
        point.synchronize();
    }
    SUBCASE("the host's wait timed out") {
        CHECK(sync_wait(wait(r.stream, std::chrono::milliseconds{1})) == wait_status::timed_out);
    }
    fill(r.other, x, 1);
    CHECK(!r.other.record().query());
    gate.open();
    CHECK(test::contents(r.other, x).back() == 1);
}

DRIVER_TEST("order: it is refused where someone else's capture hides the allocation") {
    const lifetime_rig r;
    device_buffer<int> x{r.stream, 4};
    test::capture theirs{r.stream};
    CHECK(mentions(error_from([&] { fill(r.other, x, 1); }), "before the capture"));
    CHECK(theirs.end() == 0);
    fill(r.other, x, 1);
}

/// A stream that other code owns.
class raw_stream {
public:
    explicit raw_stream(const device& gpu) {
        const context_scope current{gpu};
        REQUIRE(api::cuStreamCreate(&handle_, CU_STREAM_NON_BLOCKING) == CUDA_SUCCESS);
    }

    [[nodiscard]] stream wrapper() const { return stream::borrow(handle_); }

    void finish_and_destroy() const {
        REQUIRE(api::cuStreamSynchronize(handle_) == CUDA_SUCCESS);
        REQUIRE(api::cuStreamDestroy(handle_) == CUDA_SUCCESS);
    }

private:
    CUstream handle_ = nullptr;
};

DRIVER_TEST("borrowed: a stream may be destroyed before what was used on it") {
    lifetime_rig r;
    const raw_stream theirs{r.gpu};
    device_buffer<int> x = r.filled(1);
    std::optional<executable_graph> replay;
    SUBCASE("a buffer") {
        r.read(theirs.wrapper(), x);
    }
    SUBCASE("a graph that was launched on it") {
        replay.emplace(capture(r.stream, [&] { r.read(r.stream, x); }));
        launch(theirs.wrapper(), *replay);
    }
    SUBCASE("a graph that keeps a buffer which was made on it") {
        device_buffer<int> made{theirs.wrapper(), lifetime_rig::count};
        copy(made.stream(), x, made);
        made.used_on(theirs.wrapper());
        replay.emplace(capture(r.stream, [&] { r.read(r.stream, made); }));
    }
    theirs.finish_and_destroy();
    if (replay) launch(r.other, *replay);
    CHECK(r.result() == 1);
    replay.reset();
    x = {};
    CHECK(r.kept() == 0);
}

DRIVER_TEST("borrowed: work that outlasts its wrapper still holds the buffer") {
    lifetime_rig r;
    const raw_stream theirs{r.gpu};
    device_buffer<int> x = r.filled(1);
    {
        const stream held = theirs.wrapper();
        const test::gate gate{held, r.run};
        SUBCASE("ours") {
            r.read(theirs.wrapper(), x);
        }
        SUBCASE("raw work after used_on") {
            x.used_on(theirs.wrapper());
            copy(held, device_span<int>{x.data(), 1}, r.out);
        }
        x = {};
        const device_buffer<int> next = r.filled(9);
        CHECK(r.pending() == 2);
    }
    CHECK(r.result() == 1);
    theirs.finish_and_destroy();
    CHECK(r.kept() == 0);
}

DRIVER_TEST("borrowed: after a drain, even a wrapper may outlive its stream") {
    lifetime_rig r;
    const raw_stream theirs{r.gpu};
    const stream stale = theirs.wrapper();
    device_buffer<int> x = r.filled(1);
    std::optional<executable_graph> replay{capture(stale, [&] { r.read(stale, x); })};
    launch(stale, *replay);
    texture{r.gpu, x.span()}.used_on(stale);
    r.gpu.drain();
    theirs.finish_and_destroy();
    CHECK(r.result() == 1);
    replay.reset();
    x = {};
    CHECK(r.kept() == 0);
}

DRIVER_TEST("borrowed: work after a drain is followed too") {
    lifetime_rig r;
    const raw_stream theirs{r.gpu};
    {
        const stream on = theirs.wrapper();
        std::optional<executable_graph> replay;
        device_buffer<int> x = r.filled(1);
        replay.emplace(capture(r.stream, [&] { r.read(r.stream, x); }));
        launch(on, *replay);
        r.gpu.drain();
        const test::gate gate{on, r.run};
        // clang-format off
        SUBCASE("a launch") { r.read(on, x); }
        SUBCASE("a graph") { launch(on, *replay); }
        // clang-format on
        replay.reset();
        x = {};
        CHECK(r.pending() == 1);
    }
    CHECK(r.kept() == 0);
    theirs.finish_and_destroy();
}

SIM_TEST("borrowed: what keeps a wrapper lets go of it as it is dropped") {
    lifetime_rig r;
    const raw_stream theirs{r.gpu};
    std::vector<int> samples(8);
    std::optional<graph> keeper;
    SUBCASE("registered memory") {
        registered_memory{r.gpu, std::span{samples}}.used_on(theirs.wrapper());
    }
    SUBCASE("a graph's buffer, in a callback") {
        device_buffer<int> made{theirs.wrapper(), 4};
        keeper = capture(r.stream, [&] { r.read(r.stream, made); });
        host_call(r.stream, [&] { made = {}; });
        r.stream.synchronize();
        r.gpu.drain();
    }
    theirs.finish_and_destroy();
    keeper.reset();
    r.gpu.drain();
    CHECK(memory_pool::of(r.gpu).stats().used == 0);
}

SIM_TEST("borrowed: a long-lived buffer does not collect a wrapper from each call") {
    lifetime_rig r;
    const raw_stream theirs{r.gpu};
    device_buffer<int> weights = r.filled(1);
    for (int i = 0; i < 300; ++i) {
        weights.used_on(theirs.wrapper());
        r.read(theirs.wrapper(), weights);
        r.gpu.drain();
    }
    CHECK(detail::access::used_resource(weights)->uses().all().size() < 20);
    weights = {};
    r.out = {};
    theirs.finish_and_destroy();
    CHECK(r.kept() == 0);
}

}  // namespace allocation_order_test
}  // namespace
