// Exit, fork, and a driver that fails at every turn.
#include <cudrive/cudrive.hpp>
#include <cudrive/graph.hpp>
#include <cudrive/io.hpp>
#include <cudrive/memory.hpp>
#include <cudrive/texture.hpp>

#include "support/foreign.hpp"
#include "support/process.hpp"
#include "support/rig.hpp"
#include "support/simulator.hpp"
#include "support/test.hpp"

#ifndef _WIN32
#include <sys/wait.h>
#include <unistd.h>
#endif

#include <cstdlib>
#include <optional>
#include <thread>
#include <vector>

namespace {
namespace process_test {

using namespace cudrive;

struct belongings {
    test::rig r;
    device_buffer<int> there{r.stream, 16};
    pinned_buffer<int> here{r.stream, 16};
    event point = r.stream.record();
    memory_pool pool{r.gpu};
    device_buffer<int> pooled{r.stream, 16, pool};
    managed_buffer<int> managed{r.stream, 16};
    device_buffer<int> exportable = ipc::allocate<int>(r.stream, 16);
    growing_buffer<int> growing{r.gpu, {.max_size = 16}};
    registered_memory<std::vector<int>> registered;
    texture sampled{texel_array<int>{r.gpu, {4, 4}}};
    feed<notification> notices = notifications(r.gpu);
    executable_graph replay{capture(r.stream, [this] {
        launch(r.stream, r.run.nothing, {});
        host_call(r.stream, [owned = point] {});
    })};

    belongings() { growing.resize(16); }

    void keep_busy() {
        // Only now, since the driver may keep registered pages from a forked child.
        registered = {r.gpu, std::vector<int>(4096)};
        launch(r.stream, r.run.dawdle, {}, 200'000'000ULL);
        copy(r.other, there, here);
        copy(r.stream, pooled, managed);
        copy(r.stream, exportable, growing);
        copy(r.stream, there, registered.subspan(0, 16));
        registered.used_on(r.stream);
        sampled.used_on(r.stream);
        launch(r.stream, replay);
    }
};

// Made before main, and so destroyed after the driver has shut down.
std::optional<belongings> early;
task<> early_wait;

DRIVER_TEST("objects in statics and thread-locals, with work in flight, allow a clean exit") {
    // Memory that is still registered is left to the GPU.
    if (test::isolated({.env = {"LSAN_OPTIONS=detect_leaks=0"}})) return;
    early.emplace();
    static belongings late;
    thread_local belongings local;
    std::jthread{[] {
        thread_local belongings elsewhere;
        elsewhere.keep_busy();
    }}.join();
    for (belongings* each : {&*early, &late, &local}) each->keep_busy();
    early_wait = detail::as_task(early->r.stream);
    early_wait.start(background_loop());
    // An exception would end the process, so exit must leave this suspended.
    [](stream awaited) -> test::foreign { co_await awaited; }(early->r.stream);
    host_call(late.r.stream, [owned = device_buffer<int>{late.r.stream, 1}] {});
    CHECK(!late.r.stream.query());
    std::exit(0);  // NOLINT(concurrency-mt-unsafe): that is the test
}

DRIVER_TEST("a forked child is told of the fork, and exits cleanly") {
#ifdef _WIN32
    test::skip("Windows has no fork");
#else
    if (test::isolated({.env = {"LSAN_OPTIONS=detect_leaks=0"}})) return;
    std::optional<belongings> owned{std::in_place};
    owned->r.stream.synchronize();
    const pid_t child = fork();
    if (child == 0) {
        const auto names_fork = [](const auto& action) {
            return test::mentions(test::error_from(action), "fork");
        };
        const bool told = names_fork([&] { launch(owned->r.stream, owned->r.run.nothing, {}); }) &&
                          names_fork([] { (void)device::count(); }) &&
                          names_fork([&] { sync_wait(owned->r.stream); });
        owned.reset();
        // compute-sanitizer's own exit handler joins a thread that the child does not have.
        if (test::under_memcheck()) std::_Exit(told ? 0 : 1);
        std::exit(told ? 0 : 1);  // NOLINT(concurrency-mt-unsafe)
    }
    int status = -1;
    REQUIRE(waitpid(child, &status, 0) == child);
    CHECK(status == 0);
    owned->keep_busy();
    owned->r.stream.synchronize();
#endif
}

int whole_job() {
    const test::rig r;
    std::vector<int> values(4, 1);
    device_buffer<int> there{r.stream, 4};
    pinned_buffer<int> here{r.stream, 4};
    sync_wait(io::upload(r.stream, values, there));
    launch(r.other, r.run.add, {.block = 4}, there, here, 2, 4U);
    host_call(r.other, [] {});
    sync_wait(when_all(r.other, r.other.record()));
    return here[3];
}

SIM_TEST("whichever step fails, the job throws or is right, and leaks nothing unreported") {
    test::fail_each_call([] { return whole_job() == 3; });
    test::fail_each_allocation([] { return whole_job() == 3; });
}

}  // namespace process_test
}  // namespace
