// Driver 580 hangs a thread that collects a pool's frees while the pool is being destroyed.
#include <cudrive/api/driver.hpp>
#include <cudrive/gpu.hpp>

#include "support/capture.hpp"
#include "support/process.hpp"
#include "support/rig.hpp"
#include "support/simulator.hpp"
#include "support/system.hpp"
#include "support/test.hpp"

#include <atomic>
#include <chrono>
#include <optional>
#include <thread>
#include <vector>

namespace {
namespace pool_race_test {

using namespace cudrive;

void free_into(const memory_pool& pool, const stream& on) {
    device_buffer<int> values{on, 4, pool};
    fill(on, values, 1);
}

// Freed memory is overwritten, so that the driver's use of it hangs and does not pass unseen.
GPU_TEST("survival: pools can be dropped while their streams are synchronised and call back") {
    if (test::not_for_memcheck("the tool is too slow for a race")) {
        return;
    }
    const test::isolation poisoned{
        .env = {"GLIBC_TUNABLES=glibc.malloc.tcache_count=0:glibc.malloc.perturb=165"}};
    if (test::isolated(poisoned)) return;
    test::set_watchdog(30);

    constexpr int threads = 4;
    constexpr int pools_each = 300;
    constexpr int calls_each = 8;
    const device gpu{0};
    std::atomic<int> calls{0};
    const auto churn = [&](int me) {
        const stream on{gpu};
        for (int i = 0; i < pools_each; ++i) {
            free_into(memory_pool{gpu}, on);
            // The release queue destroys the pool at some point of this.
            for (int call = 0; call < calls_each; ++call) {
                std::this_thread::sleep_for(std::chrono::microseconds{call == 0 ? i : 0});
                if (me % 2 == 0) {
                    host_call(on, [&calls] { ++calls; });
                } else {
                    ++calls;
                }
                on.synchronize();
            }
            gpu.drain();
        }
    };
    std::vector<std::jthread> workers;
    workers.reserve(threads);
    for (int me = 0; me < threads; ++me) workers.emplace_back(churn, me);
    workers.clear();
    CHECK(calls == threads * pools_each * calls_each);
}

SIM_TEST("survival: a pool is destroyed only after an event behind each stream's frees") {
    const test::rig r;
    const test::gate gate{r.other, r.run};
    {
        const memory_pool pool{r.gpu};
        for (int i = 0; i < 3; ++i) free_into(pool, r.stream);
        free_into(pool, r.other);
    }
    CHECK(test::eventually([] { return test::sim().calls("cuEventSynchronize") == 1; }));
    CHECK(test::sim().live().pools == 1);
    gate.open();
    r.gpu.drain();
    CHECK(test::sim().calls("cuEventSynchronize") == 2);
    CHECK(test::sim().live().pools == 0);
}

SIM_TEST("survival: a pool's event follows the last free in a stream, not the first") {
    const test::rig r;
    std::optional<memory_pool> pool{std::in_place, r.gpu};
    free_into(*pool, r.stream);
    r.stream.synchronize();
    const test::gate gate{r.stream, r.run};
    free_into(*pool, r.stream);
    const auto queries = test::sim().calls("cuEventQuery");
    pool.reset();
    CHECK(test::eventually([&] { return test::sim().calls("cuEventQuery") > queries + 1; }));
    CHECK(test::sim().live().pools == 1);
}

SIM_TEST("survival: a free that the release queue makes is collected too") {
    const test::rig r;
    device_buffer<int>{r.stream, 4, memory_pool{r.gpu}}.used_on(r.other);
    r.gpu.drain();
    CHECK(test::sim().calls("cuEventSynchronize") == 1);
    CHECK(test::sim().live().pools == 0);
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

SIM_TEST("survival: a pool whose frees cannot be collected is reported and leaked") {
    for (const char* function : {"cuEventRecord", "cuEventQuery", "cuEventSynchronize"}) {
        CAPTURE(function);
        test::reset_sim();
        {
            const device gpu{0};
            test::sim().fail(function, 1);
            free_into(memory_pool{gpu}, stream{gpu});
            gpu.drain();
        }
        CHECK(test::take_reported().size() == 1);
        CHECK(test::sim().reset().pools == 1);
    }
}

DRIVER_TEST("survival: a pool outlives a borrowed context that freed into it") {
    const device gpu{0};
    const memory_pool pool{gpu};
    {
        const test::foreign_context foreign{gpu};
        free_into(pool, stream{foreign.borrowed()});
    }
    if (test::simulated()) CHECK(test::sim().calls("cuEventSynchronize") == 1);
    CHECK(pool.stats().used == 0);
}

DRIVER_TEST("survival: a pool can be dropped while a stream that freed into it is captured") {
    const test::rig r;
    std::optional<memory_pool> pool{std::in_place, r.gpu};
    free_into(*pool, r.stream);
    test::capture capture{r.stream};
    launch(r.stream, r.run.nothing, {});
    pool.reset();
    r.gpu.drain();
    CHECK(capture.end() == 1);
}

}  // namespace pool_race_test
}  // namespace
