// Another library resets the primary context, as cudaDeviceReset does.
#include <cudrive/async.hpp>
#include <cudrive/batch.hpp>
#include <cudrive/device_channel.hpp>
#include <cudrive/driver/driver_state.hpp>
#include <cudrive/gpu.hpp>
#include <cudrive/graph.hpp>
#include <cudrive/ipc/buffer.hpp>
#include <cudrive/memory.hpp>

#include "support/process.hpp"
#include "support/rig.hpp"
#include "support/simulator.hpp"
#include "support/test.hpp"

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

namespace {
namespace reset_test {

using namespace cudrive;

constexpr std::size_t mib = std::size_t{1} << 20U;

bool runs_elsewhere() {
    return test::not_for_memcheck("the tool reports each stale handle") ||
           (!test::simulated() && test::isolated());
}

void reset(const device& gpu) {
    REQUIRE(api::cuDevicePrimaryCtxReset(gpu.native()) == CUDA_SUCCESS);
}

bool is_active(const device& gpu) {
    return detail::driver_state::primary_is_active(*detail::access::state(gpu));
}

// It uses all that is cached: streams, events, pinned memory, the pool and a batch's graph.
void serve_requests(const device& gpu) {
    const test::kernels run{gpu};
    const stream on{gpu};
    batch_cache::of(gpu).prepare();
    const std::size_t replayed = batch_cache::of(gpu).stats().replayed;
    for (int i = 0; i < 5; ++i) {
        pinned_buffer<int> value{on, 1};
        device_buffer<int> x{on, 1};
        value[0] = i;
        sync_wait(batch(on, [&] {
            copy(on, value, x);
            launch(on, run.add, {}, x, value, 2, 1U);
        }));
        sync_wait(on);
        CHECK(value[0] == i + 2);
    }
    CHECK(batch_cache::of(gpu).stats().replayed > replayed);
}

struct one_of_each : test::rig {
    one_of_each() {
        grown.resize(1);
        (void)other.native();
        fill(stream, on_device, 1);
        fill(other, pooled, 1);
        other.synchronize();
        stream.synchronize();
    }

    context primary{gpu};
    event point = stream.record({.timing = true});
    memory_pool pool{gpu};
    device_buffer<int> on_device{stream, 16 * mib};
    device_buffer<int> pooled{stream, 1, pool};
    pinned_buffer<int> pinned{stream, 1};
    managed_buffer<int> managed{stream, 1};
    growing_buffer<int> grown{gpu, {.max_size = mib}};
    graph recorded = capture(stream, [&] { fill(stream, on_device, 2); });
    executable_graph replay{recorded};
    queued_batch done = batch(stream, [&] { fill(stream, on_device, 3); });
    device_channel<int> messages{gpu};
};

// The simulator counts the executable graphs that a reset has taken along.
void check_no_memory_is_left() {
    if (!test::simulated()) return;
    const sim::resources left = test::sim().reset();
    CHECK(left.device_allocations + left.pinned_allocations == 0);
    CHECK(left.contexts + left.streams + left.events + left.libraries + left.pools == 0);
}

DRIVER_TEST("new objects work after each reset of the device") {
    if (runs_elsewhere()) return;
    for (const bool mapped : {false, true}) {
        if (test::simulated()) test::reset_sim({.host_virtual_memory = mapped});
        const device gpu{0};
        for (int life = 0; life < 2; ++life) {
            serve_requests(gpu);
            if (life == 0) gpu.drain();
            reset(gpu);
        }
        serve_requests(gpu);
        check_no_memory_is_left();
    }
}

DRIVER_TEST("objects from before a reset throw, alone or beside new ones") {
    if (runs_elsewhere()) return;
    {
        one_of_each old;
        reset(old.gpu);
        const test::rig fresh;
        device_buffer<int> x{fresh.stream, 1};
        const stream& on = fresh.stream;
        const std::vector<std::function<void()>> uses{
            [&] { (void)stream{old.primary}; },
            [&] { old.stream.synchronize(); },
            [&] { sync_wait(old.stream); },
            [&] { sync_wait(old.point); },
            [&] { sync_wait(old.done); },
            [&] { old.done.synchronize(); },
            [&] { (void)sync_wait(old.messages.receive()); },
            [&] { fill(old.stream, x, 0); },
            [&] { on.wait(old.point); },
            [&] { on.record(old.point); },
            [&] { fill(on, old.on_device, 0); },
            [&] { fill(on, old.pinned.span(), 0); },
            [&] { fill(on, old.managed, 0); },
            [&] { fill(on, old.grown, 0); },
            [&] { (void)elapsed(on.record({.timing = true}), old.point); },
            [&] { launch(on, old.replay); },
            [&] { old.replay.upload(on); },
            [&] { advise(old.gpu, old.managed, advice::read_mostly()); },
            [&] { set_l2_window(on, old.on_device); },
            [&] { executable_graph{capture(on, [&] { fill(on, x, 2); })}.update(old.recorded); },
            [&] { launch(on, old.run.add, {}, x, x, 1, 1U); },
            [&] { (void)batch(on, [&] { launch(on, old.run.add, {}, x, x, 1, 1U); }); },
            [&] { (void)capture(on, [&] { fill(on, old.pinned, 0); }); }};
        for (const auto& use : uses) {
            CAPTURE(&use - uses.data());
            const error refused = test::error_from(use);
            CHECK(refused.context_lost());
            CHECK(test::mentions(refused, "has been reset"));
        }
        CHECK(old.primary != context{old.gpu});
        const device_buffer<int> from_old_pool{on, 1, old.pool};
        serve_requests(old.gpu);
    }
    check_no_memory_is_left();
}

DRIVER_TEST("dropping them creates no context, and their memory is freed once there is one") {
    if (runs_elsewhere()) return;
    const device gpu{0};
    auto old = std::make_unique<one_of_each>();
    reset(gpu);
    const std::uint64_t destroyed = test::simulated() ? test::sim().calls("cuStreamDestroy") : 0;
    old.reset();
    gpu.drain();
    if (test::simulated()) CHECK(test::sim().calls("cuStreamDestroy") == destroyed);
    CHECK(!is_active(gpu));

    const context again{gpu};
    gpu.drain();
    CHECK(memory_pool::of(gpu).stats().used == 0);
    again.synchronize();
    memory_pool::of(gpu).trim();
    CHECK(memory_pool::of(gpu).stats().reserved == 0);
    check_no_memory_is_left();
}

DRIVER_TEST("what a graph has left allocated is freed after a reset") {
    if (runs_elsewhere()) return;
    const device gpu{0};
    {
        const stream on{gpu};
        device_buffer<int> x;
        const executable_graph allocating{capture(on, [&] { x = device_buffer<int>{on, mib}; })};
        launch(on, allocating);
        on.synchronize();
        reset(gpu);
    }
    gpu.drain();
    CHECK(!is_active(gpu));
    (void)context{gpu};
    gpu.drain();
    if (test::simulated()) return check_no_memory_is_left();
    cuuint64_t held = 1;
    REQUIRE(api::cuDeviceGraphMemTrim(gpu.native()) == CUDA_SUCCESS);
    api::cuDeviceGetGraphMemAttribute(gpu.native(), CU_GRAPH_MEM_ATTR_RESERVED_MEM_CURRENT, &held);
    CHECK(held == 0);
}

DRIVER_TEST("dropping that memory does not wait for the new context's work") {
    if (runs_elsewhere()) return;
    {
        const stream on{device{0}};
        device_buffer<int> x;
        std::optional<executable_graph> allocating{
            capture(on, [&] { x = device_buffer<int>{on, mib}; })};
        launch(on, *allocating);
        on.synchronize();
        reset(on.device());

        const test::rig fresh;
        const test::gate gate{fresh.stream, fresh.run};
        x = {};
        allocating.reset();
        CHECK(!fresh.stream.query());
    }
    check_no_memory_is_left();
}

SIM_TEST("a shareable pool's buffer on another device's stream is freed after the pool's reset") {
    if (test::windows) return test::skip("Windows has no shareable pools");
    const device gpu{0};
    const stream far{device{1}};
    const memory_pool pool{gpu, {.shareable = true}};
    std::optional<device_buffer<int>> x{std::in_place, far, 1, pool};
    reset(gpu);
    (void)context{gpu};
    x.reset();
    far.device().drain();
    CHECK(test::sim().live().device_allocations == 0);
}

SIM_TEST("a buffer of an imported pool is closed after a reset") {
    if (test::windows) return test::skip("Windows has no shareable pools");
    const device gpu{0};
    const stream far{device{1}};
    const memory_pool pool{far.device(), {.shareable = true}};
    const device_buffer<int> x{far, mib, pool};
    {
        const ipc::imported_pool imported{gpu, ipc::export_pool(pool).native()};
        const auto opened = ipc::import_buffer<int>(stream{gpu}, ipc::export_buffer(x), imported);
        reset(gpu);
    }
    (void)context{gpu};
    gpu.drain();
    CHECK(test::sim().calls("cuMemFree") == 1);
}

DRIVER_TEST("a reset is seen in a primary context that was only borrowed") {
    if (runs_elsewhere()) return;
    const device gpu{0};
    CUcontext theirs = nullptr;
    REQUIRE(api::cuDevicePrimaryCtxRetain(&theirs, gpu.native()) == CUDA_SUCCESS);
    {
        const stream old{context::borrow(theirs)};
        const pinned_buffer<int> pinned{old, 1};
        reset(gpu);
        CHECK(test::error_from([&] { sync_wait(old); }).context_lost());
    }
    gpu.drain();
    CHECK(api::cuDevicePrimaryCtxRelease(gpu.native()) == CUDA_SUCCESS);
}

DRIVER_TEST("waits that are pending on a loop throw after a reset") {
    if (runs_elsewhere()) return;
    {
        const one_of_each old;
        const auto resetting = [&]() -> task<> { co_return reset(old.gpu); };
        const auto waits = [&] { sync_wait(when_all(old.messages.receive(), resetting())); };
        CHECK(test::mentions(test::error_from(waits), "has been reset"));
    }
    (void)context{device{0}};
    check_no_memory_is_left();
}

SIM_TEST("a buffer is refused after a reset on another device's stream that has used it") {
    const device gpu{0};
    const stream far{device{1}};
    pinned_buffer<int> pinned{stream{gpu}, 1};
    fill(far, pinned, 1);
    far.synchronize();
    reset(gpu);
    CHECK(test::mentions(test::error_from([&] { fill(far, pinned, 2); }), "has been reset"));
}

SIM_TEST("pinned memory ends with its context") {
    const device gpu{0};
    void* pinned = nullptr;
    {
        const context_scope current{gpu};
        REQUIRE(api::cuMemHostAlloc(&pinned, 4, 0) == CUDA_SUCCESS);
    }
    reset(gpu);
    const context_scope current{gpu};
    CHECK(api::cuMemFreeHost(pinned) == CUDA_ERROR_INVALID_VALUE);
}

}  // namespace reset_test
}  // namespace
