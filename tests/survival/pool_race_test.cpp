// How pools end. Driver 580 can hang a thread that synchronises a stream, or runs its host
// functions, while a pool that the stream has met is being destroyed.
#include <cudrive/api/driver.hpp>
#include <cudrive/gpu.hpp>

#include "support/capture.hpp"
#include "support/process.hpp"
#include "support/rig.hpp"
#include "support/simulator.hpp"
#include "support/system.hpp"
#include "support/test.hpp"

#include <atomic>
#include <thread>
#include <vector>

namespace {
namespace pool_race_test {

using namespace cudrive;

void free_into(const memory_pool& pool, const stream& on) {
    device_buffer<int> values{on, 4, pool};
    fill(on, values, 1);
}

// The driver looks at all of a stream's pools whenever it has a free to collect in any.
int churn(const pool_options& options, bool calls_back, int pools) {
    const test::rig r;
    int right = 0;
    for (int i = 0; i < pools; ++i) {
        memory_pool pool{r.gpu, options};
        free_into(pool, r.stream);
        device_buffer<int>{r.stream, 4, pool}.used_on(r.other);
        pool = memory_pool::of(r.gpu);  // the release queue ends the old one during what follows
        std::atomic<int> calls{0};
        for (int call = 0; call < 20; ++call) {
            free_into(memory_pool::of(r.gpu), r.stream);
            if (calls_back) host_call(r.stream, [&calls] { ++calls; });
            r.stream.synchronize();
        }
        r.gpu.drain();
        if (calls == (calls_back ? 20 : 0)) ++right;
    }
    return right;
}

// Freed memory is overwritten, so that the driver's use of it would hang. The window is narrow, and
// unsafe code can pass this: it is the next case that holds cudrive to the rule.
GPU_TEST("survival: pools can be dropped while their streams are synchronised and call back") {
    if (test::not_for_memcheck("the tool is too slow for a race")) return;
    const test::isolation poisoned{
        .env = {"GLIBC_TUNABLES=glibc.malloc.tcache_count=0:glibc.malloc.perturb=165"}};
    if (test::isolated(poisoned)) return;
    test::set_watchdog(60);

    constexpr int pools = 300;
    std::vector<std::jthread> workers;
    for (const bool shareable : {false, !test::windows}) {
        for (const bool calls_back : {false, true}) {
            workers.emplace_back(
                [=] { CHECK(churn({.shareable = shareable}, calls_back, pools) == pools); });
        }
    }
}

SIM_TEST("survival: no pool is destroyed while a stream that has used it exists") {
    for (const bool shareable : {false, !test::windows}) {
        CAPTURE(shareable);
        CHECK(churn({.shareable = shareable}, true, 3) == 3);
        CHECK(test::streams_exposed_to_pool_race() == 0);
    }
}

SIM_TEST("survival: the simulator notices a pool that is destroyed before its streams") {
    {
        const test::rig r;
        CUmemPoolProps properties{};
        properties.allocType = CU_MEM_ALLOCATION_TYPE_PINNED;
        properties.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
        CUmemoryPool pool = nullptr;
        CUdeviceptr address = 0;
        REQUIRE(api::cuMemPoolCreate(&pool, &properties) == CUDA_SUCCESS);
        CHECK(api::cuMemAllocFromPoolAsync(&address, 4, pool, r.stream.native()) == CUDA_SUCCESS);
        CHECK(api::cuMemFreeAsync(address, r.other.native()) == CUDA_SUCCESS);
        CHECK(api::cuMemPoolDestroy(pool) == CUDA_SUCCESS);
    }
    CHECK(test::streams_exposed_to_pool_race() == 2);
    CHECK(test::sim().reset().empty());
}

DRIVER_TEST("survival: a dropped pool gives its memory back unasked, and starts afresh") {
    const test::rig r;
    CUmemoryPool handle = nullptr;
    {
        const memory_pool pool{r.gpu, {.limit = 1U << 30U}};
        handle = pool.native();
        free_into(pool, r.stream);
        free_into(pool, r.other);
        CHECK(test::reserved_by(handle) > 0);
        if (test::simulated()) pool.allow_access(device{1});
    }
    r.gpu.drain();
    CHECK(test::reserved_by(handle) == 0);

    const memory_pool next{r.gpu};
    CHECK(next.native() == handle);
    const pool_stats stats = next.stats();
    CHECK(stats.peak_used == 0);
    CHECK(stats.peak_reserved == 0);
    CHECK(stats.limit == no_limit);
    free_into(next, r.stream);
    r.stream.synchronize();
    CHECK(next.stats().reserved > 0);
    if (!test::simulated()) return;
    CHECK(!next.accessible_from(device{1}));
    CHECK(test::sim().calls("cuMemPoolDestroy") == 0);
}

DRIVER_TEST("survival: a shareable pool waits for no stream, and frees only after the work") {
    if (test::windows) return test::skip("Windows has no shareable pools");
    const test::rig r;
    {
        const memory_pool pool{r.gpu, {.release_threshold = 0, .shareable = true}};
        const device_buffer<int> kept{r.other, 4, pool};
        const test::gate gate{r.stream, r.run};
        for (int i = 0; i < 3; ++i) {
            const device_buffer<int> held{r.stream, 4, pool};
            const device_buffer<int> idle{r.other, 4, pool};
        }
        CHECK(pool.stats().used >= 4 * 16);
        CHECK(!r.stream.query());
        gate.open();
        r.gpu.drain();
        CHECK(pool.stats().used == 16);
    }
    r.gpu.drain();
    if (test::simulated()) CHECK(test::sim().calls("cuMemPoolDestroy") == 1);
}

SIM_TEST("survival: a device's own pool is never a dropped one") {
    const device gpu{0};
    CUmemoryPool dropped = memory_pool{gpu}.native();
    gpu.drain();
    CHECK(memory_pool::of(gpu).native() != dropped);
    CHECK(test::sim().calls("cuMemPoolGetAccess") == 0);  // no peer is asked about needlessly
}

SIM_TEST("survival: a pool is emptied only after an event behind each stream's last free") {
    const test::rig r;
    memory_pool pool{r.gpu};
    for (int i = 0; i < 3; ++i) free_into(pool, r.stream);
    free_into(pool, r.other);
    r.other.synchronize();
    const test::gate gate{r.other, r.run};
    free_into(pool, r.other);
    pool = memory_pool::of(r.gpu);
    CHECK(test::eventually([] { return test::sim().calls("cuEventQuery") > 5; }));
    CHECK(test::sim().calls("cuMemPoolTrimTo") == 0);
    gate.open();
    r.gpu.drain();
    CHECK(test::sim().calls("cuEventSynchronize") == 2);
    CHECK(test::sim().calls("cuMemPoolTrimTo") == 1);
}

DRIVER_TEST("survival: a pool collects the frees of more streams than it keeps events for") {
    constexpr std::size_t count = 200;
    const device gpu{0};
    std::vector<stream> streams;
    streams.reserve(count);
    {
        const memory_pool pool{gpu};
        while (streams.size() < count) {
            free_into(pool, streams.emplace_back(gpu));
            gpu.drain();
        }
        CHECK(pool.stats().used == 0);
        if (test::simulated()) CHECK(test::sim().live().events == 65);
    }
    gpu.drain();
    if (test::simulated()) CHECK(test::sim().calls("cuEventSynchronize") == count);
}

SIM_TEST("survival: a pool whose frees cannot be collected is reported, and not leaked") {
    const stream on{device{0}};
    for (const char* function : {"cuEventRecord", "cuEventQuery", "cuEventSynchronize"}) {
        CAPTURE(function);
        test::sim().fail(function, 1);
        free_into(memory_pool{device{0}}, on);
        device{0}.drain();
        CHECK(test::take_reported().size() == 1);
        CHECK(test::sim().live().pools == 1);
    }
}

DRIVER_TEST("survival: a pool outlives a borrowed context that freed into it") {
    const device gpu{0};
    for (const bool shareable : {false, !test::windows}) {
        CAPTURE(shareable);
        const memory_pool pool{gpu, {.shareable = shareable}};
        {
            const test::foreign_context foreign{gpu};
            const stream on{foreign.borrowed()};
            device_buffer<int> values{on, 2, pool};
            fill(on, values, 7);
            CHECK(test::contents(on, values) == std::vector{7, 7});
        }
        if (test::simulated()) CHECK(test::sim().calls("cuEventSynchronize") >= 1);
        CHECK(pool.stats().used == 0);
    }
}

DRIVER_TEST("survival: a pool can be dropped while a stream that freed into it is captured") {
    const test::rig r;
    memory_pool pool{r.gpu};
    free_into(pool, r.stream);
    test::capture capture{r.stream};
    launch(r.stream, r.run.nothing, {});
    pool = memory_pool::of(r.gpu);
    r.gpu.drain();
    CHECK(capture.end() == 1);
}

}  // namespace pool_race_test
}  // namespace
