#include <cudrive/graph.hpp>
#include <cudrive/timing.hpp>

#include "batch/batch_rig.hpp"
#include "support/rig.hpp"
#include "support/test.hpp"

#include <chrono>
#include <optional>

namespace {
namespace timer_test {

using namespace cudrive;
using namespace std::chrono_literals;

// Only lower bounds are checked, since a busy machine stretches any work. A GPU's clock may tick
// coarsely, so they leave some room.
constexpr unsigned long long three_ms = 3'000'000;

DRIVER_TEST("timer: it waits at neither end, and gives the same time polled or awaited") {
    const test::rig r;
    const test::gate closed{r.stream, r.run};
    const gpu_timer timer{r.stream};
    launch(r.stream, r.run.dawdle, {}, three_ms);
    const timed_work first = timer.stop();
    launch(r.stream, r.run.dawdle, {}, three_ms);
    const timed_work both = timer.stop();
    (void)timer.stop();  // dropped while its work is queued

    CHECK(!first.try_elapsed());
    CHECK(sync_wait(wait(both.end_event(), 1ms)) == wait_status::timed_out);
    closed.open();
    const timed_work::duration whole = sync_wait(both);
    CHECK(both.try_elapsed() == whole);
    REQUIRE(first.try_elapsed());
    CHECK(first.try_elapsed()->count() >= 2.5);
    CHECK(whole.count() >= first.try_elapsed()->count() + 2.5);
}

DRIVER_TEST("timer: it works around a batch and inside one, which is still replayed") {
    test::batch_rig r;
    std::optional<timed_work> inside;
    for (int i = 0; i < 4; ++i) {
        const gpu_timer around{r.stream};
        batch(r.stream, [&] {
            r.add(1);
            launch(r.stream, r.run.dawdle, {}, three_ms);
            const gpu_timer timer{r.stream};
            launch(r.stream, r.run.dawdle, {}, three_ms);
            r.add(1);
            inside = timer.stop();
        });
        const timed_work::duration whole = sync_wait(around.stop());
        REQUIRE(inside->try_elapsed());
        CHECK(inside->try_elapsed()->count() >= 2.5);
        CHECK(whole.count() >= inside->try_elapsed()->count() + 2.5);
    }
    CHECK(r.replayed() >= 2);
    CHECK(r.value() == 8);
}

DRIVER_TEST("timer: in a capture it times the graph's launch") {
    const test::rig r;
    std::optional<timed_work> work;
    const executable_graph replay{capture(r.stream, [&] {
        const gpu_timer timer{r.stream};
        launch(r.stream, r.run.dawdle, {}, three_ms);
        work = timer.stop();
    })};
    launch(r.stream, replay);
    CHECK(sync_wait(*work).count() >= 2.5);
}

SIM_TEST("timer: a fault is thrown, polled or awaited") {
    const test::rig r;
    const test::gate closed{r.stream, r.run};
    const gpu_timer timer{r.stream};
    launch(r.stream, r.run.crash, {});
    const timed_work work = timer.stop();
    closed.open();
    CHECK(test::error_from([&] { sync_wait(work); }).context_lost());
    CHECK(test::error_from([&] { (void)work.try_elapsed(); }).context_lost());
}

}  // namespace timer_test
}  // namespace
