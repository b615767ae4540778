#include <cudrive/api/driver.hpp>
#include <cudrive/async.hpp>
#include <cudrive/gpu.hpp>
#include <cudrive/memory/managed_buffer.hpp>
#include <cudrive/sim.hpp>

#include "support/capture.hpp"
#include "support/process.hpp"
#include "support/rig.hpp"
#include "support/simulator.hpp"
#include "support/test.hpp"

#include <stdexcept>
#include <thread>
#include <vector>

namespace {
namespace simulator_test {

using namespace cudrive;
using test::error_from;
using test::mentions;

SIM_TEST("a stand-in runs once a thread, or once a launch") {
    std::vector<unsigned> visits(2 * 3 * 4 * 5);  // NOLINT(*-implicit-widening-*)
    std::vector<std::size_t> launches;
    test::sim()
        .kernel("each",
                [&](sim::thread t, unsigned step) {
                    const unsigned block = (t.block_idx.y * t.grid_dim.x) + t.block_idx.x;
                    visits.at((block * 20) + (t.thread_idx.z * t.block_dim.x) + t.thread_idx.x) +=
                        step;
                })
        .kernel("once", [&](const sim::grid& g) { launches.push_back(g.shared_bytes); });
    const test::rig r;
    const launch_config shape{.grid = {2, 3}, .block = {4, 1, 5}, .shared_bytes = 64};
    launch(r.stream, kernel<void(unsigned)>{r.run.code, "each"}, shape, 7U);
    launch(r.stream, kernel<void()>{r.run.code, "once"}, shape);
    r.stream.synchronize();
    CHECK(visits == std::vector<unsigned>(120, 7));
    CHECK(launches == std::vector<std::size_t>{64});
}

SIM_TEST("the simulator refuses freed memory, and faults on memory freed under queued work") {
    const test::rig r;
    const device_span<int> stale{device_buffer<int>{r.stream, 4}.data(), 4};
    CHECK(mentions(error_from([&] { fill(r.stream, stale, 0); }), "has been freed"));

    SUBCASE("a kernel is given it") {
        launch(r.other, r.run.add, {}, stale, stale, 0, 0U);
    }
    SUBCASE("a bare pointer's stream was never noted") {
        const sim::hold held = test::sim().hold(r.other.native());
        fill(r.other, device_span<int>{device_buffer<int>{r.stream, 4}.data(), 4}, 0);
        r.stream.synchronize();
    }
    const error fault = error_from([&] { r.other.synchronize(); });
    CHECK(fault.code() == driver_code(CUDA_ERROR_ILLEGAL_ADDRESS));
    CHECK(mentions(fault, "freed"));
}

SIM_TEST("the simulator faults on memory that its stream has yet to allocate") {
    const test::rig r;
    const sim::hold held = test::sim().hold(r.stream.native());
    sim::hold until_dropped = test::sim().hold(r.other.native());
    fill(r.other, device_span<int>{device_buffer<int>{r.stream, 4}.data(), 4}, 0);
    until_dropped.release();
    CHECK(mentions(error_from([&] { r.other.synchronize(); }), "before its stream had allocated"));
}

SIM_TEST("a stand-in's exception explains the fault") {
    test::sim().kernel("picky", [](sim::grid) { throw std::runtime_error{"not like that"}; });
    const stream on{device{0}};
    launch(on, kernel<void()>{library{on.context(), sim::image}, "picky"}, {});
    CHECK(mentions(error_from([&] { sync_wait(on); }), "'picky' threw: not like that"));
}

SIM_TEST("reset reports memory that would have gone with its context") {
    const stream legacy = stream::borrow(device{0}, nullptr);
    const pinned_buffer<int> pinned{legacy, 1};
    const managed_buffer<int> managed{legacy, 1};
    CHECK(test::sim().reset().describe() == "device allocations: 1, pinned allocations: 1");
}

SIM_TEST("the simulator fails just the call that was planned") {
    const test::rig r;
    test::sim().fail("cuLaunchKernel", 2, CUDA_ERROR_INVALID_VALUE);
    launch(r.stream, r.run.nothing, {});
    CHECK(error_from([&] { launch(r.stream, r.run.nothing, {}); }).code() ==
          driver_code(CUDA_ERROR_INVALID_VALUE));
    launch(r.stream, r.run.nothing, {});
    CHECK(test::sim().calls("cuLaunchKernel") == 3);
    CHECK(mentions(error_from([] { test::sim().fail("cuLaunch"); }), "no function 'cuLaunch'"));
    CHECK(mentions(error_from([] { test::sim().fault(2); }), "no device 2"));
}

SIM_TEST("reset reports leaks, and the next case starts clean") {
    const test::rig r;
    const device_buffer<int> kept{r.stream, 1};
    const sim::hold held = test::sim().hold(r.stream.native());
    test::sim().fault(0);
    CHECK(test::sim().reset().describe() == "streams: 2, libraries: 1, device allocations: 1");
    CHECK(test::sim().calls() == 0);
    CHECK(mentions(error_from([&] { r.stream.synchronize(); }), "has been reset"));

    CHECK(stream{device{0}}.query());
    CHECK(mentions(error_from([] { test::kernels{device{0}}; }), "No stand-in"));
}

SIM_TEST("what the simulator lacks is not supported") {
    CHECK(api::cuGraphicsUnregisterResource(nullptr) == CUDA_ERROR_NOT_SUPPORTED);
    CHECK(mentions(api::cuGraphicsUnregisterResource.why_unavailable(), "the simulator"));
}

SIM_TEST("the simulator cannot be installed once another driver has been tried") {
    if (test::isolated({.own_driver = true})) return;
    (void)api::cuInit.available();
    CHECK(mentions(error_from([] { sim::install(); }), "before the first use"));
}

DRIVER_TEST("both drivers break a capture for another thread's bare query") {
    const test::rig r;
    test::capture capture{r.stream};
    std::jthread{[&] {
        CHECK(api::cuStreamQuery(r.other.native()) == CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    }}.join();
    CHECK(capture.end() == -1);
}

DRIVER_TEST("both drivers need a context to create, and order the legacy stream") {
    if (test::not_for_memcheck("the tool changes when kernels run")) return;
    const test::rig r;
    CUstream handle = nullptr;
    CHECK(api::cuStreamCreate(&handle, 0) == CUDA_ERROR_INVALID_CONTEXT);

    const stream legacy = stream::borrow(r.gpu, nullptr);
    const stream per_thread = stream::borrow(r.gpu, CU_STREAM_PER_THREAD);
    const test::gate gate{legacy, r.run};
    launch(per_thread, r.run.nothing, {});
    launch(r.stream, r.run.nothing, {});
    r.stream.synchronize();
    CHECK(!per_thread.query());
    gate.open();
    per_thread.synchronize();
}

}  // namespace simulator_test
}  // namespace
