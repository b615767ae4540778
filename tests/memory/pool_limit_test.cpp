// How much memory a pool with a limit holds, and what it refuses.
#include <cudrive/api/driver.hpp>
#include <cudrive/async.hpp>
#include <cudrive/gpu.hpp>
#include <cudrive/memory.hpp>

#include "support/rig.hpp"
#include "support/simulator.hpp"
#include "support/test.hpp"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <optional>
#include <random>
#include <thread>
#include <vector>

namespace {
namespace pool_limit_test {

using namespace cudrive;
using test::error_from;

constexpr std::size_t mib = std::size_t{1} << 20U;
constexpr std::size_t pool_granule = 32 * mib;

DRIVER_TEST("a pool's limit counts a dropped buffer until its stream has got there") {
    const test::rig r;
    const memory_pool pool{r.gpu, {.limit = 128 * mib}};
    const auto request = [&](const stream& on) { device_buffer<char>{on, 100 * mib, pool}; };
    {
        const test::gate gate{r.stream, r.run};
        for (int i = 0; i < 10; ++i) request(r.stream);
        const error refused = error_from([&] { request(r.other); });
        CHECK(refused.is_out_of_memory());
        CHECK(test::mentions(refused, "with 104857600 in use"));
        (void)device_buffer<char>{r.other, 28 * mib, pool};

        r.other.wait(r.stream);
        request(r.other);
        CHECK(error_from([&] { request(stream{r.gpu}); }).is_out_of_memory());
        CHECK(!r.stream.query());
    }
    r.other.synchronize();
    request(stream{r.gpu});
    CHECK(pool.stats().peak_reserved <= (128 * mib) + pool_granule);
}

DRIVER_TEST("a limited pool holds no more than that, however many busy streams ask") {
    const test::rig r;
    const memory_pool pool{r.gpu, {.limit = 128 * mib}};
    std::vector<stream> streams{r.stream, r.other, stream{r.gpu}, stream{r.gpu}};
    std::mt19937 random{3};  // NOLINT(cert-msc*): the same each time
    std::size_t most_held = 0;
    const auto granted_of_300 = [&](auto size) {
        int granted = 0;
        for (int i = 0; i < 300; ++i) {
            const stream& on = streams[random() % streams.size()];
            try {
                const device_buffer<char> scratch{on, size(), pool};
                launch(on, r.run.dawdle, {}, 1'000'000ULL);
                most_held = std::max(most_held, pool.stats().reserved);
                ++granted;
            } catch (const error& refused) {
                CHECK(refused.is_out_of_memory());
            }
        }
        for (const stream& each : streams) sync_wait(each);
        return granted;
    };
    CHECK(granted_of_300([] { return 60 * mib; }) > 30);
    CHECK(pool.stats().peak_reserved <= (128 * mib) + pool_granule);

    // About one round in four leaves the room in pieces.
    for (int round = 0; round < (test::simulated() ? 1 : 20); ++round)
        CHECK(granted_of_300([&] { return 1 + (random() % (100 * mib)); }) > 30);
    CHECK(most_held <= (128 * mib) + pool_granule);
}

DRIVER_TEST("a larger buffer at the limit waits for its stream, and the pool does not grow") {
    const test::rig r;
    const memory_pool pool{r.gpu, {.limit = 128 * mib}};
    const test::gate gate{r.stream, r.run};
    (void)device_buffer<char>{r.stream, 100 * mib, pool};
    std::atomic<bool> opened{false};
    const std::jthread opener{[&] {
        std::this_thread::sleep_for(std::chrono::milliseconds{50});
        opened = true;
        gate.open();
    }};
    const device_buffer<char> larger{r.stream, 120 * mib, pool};
    CHECK(opened.load());
    CHECK(pool.stats().peak_reserved <= (128 * mib) + pool_granule);
}

SIM_TEST("a free behind the unseen work of a borrowed stream counts, after a drain too") {
    const test::rig r;
    const memory_pool pool{r.gpu, {.limit = 128 * mib}};
    const context_scope current{r.gpu};
    CUstream theirs = nullptr;
    REQUIRE(api::cuStreamCreate(&theirs, CU_STREAM_NON_BLOCKING) == CUDA_SUCCESS);
    {
        std::optional<device_buffer<char>> first{std::in_place, stream::borrow(theirs), 100 * mib,
                                                 pool};
        r.gpu.drain();
        const sim::hold held = test::sim().hold(theirs);
        first.reset();
        const auto another = [&] { device_buffer<char>{r.other, 100 * mib, pool}; };
        CHECK(error_from(another).is_out_of_memory());
    }
    r.gpu.drain();
    CHECK(api::cuStreamDestroy(theirs) == CUDA_SUCCESS);
}

GPU_TEST("a free that is done is not joined to a later one") {
    const test::rig r;
    const memory_pool pool{r.gpu, {.limit = 128 * mib}};
    std::optional<device_buffer<char>> large{std::in_place, r.stream, 100 * mib, pool};
    std::optional<device_buffer<char>> beside{std::in_place, r.stream, mib, pool};
    {
        const test::gate gate{r.stream, r.run};
        large.reset();
    }
    r.stream.synchronize();
    const test::gate gate{r.stream, r.run};
    beside.reset();
    CHECK_NOTHROW(device_buffer<char>{r.other, 90 * mib, pool});
}

GPU_TEST("buffers that were side by side make room for a larger one, with no wait") {
    const test::rig r;
    const memory_pool pool{r.gpu, {.limit = 128 * mib}};
    (void)device_buffer<char>{r.stream, 128 * mib, pool};
    r.stream.synchronize();
    const test::gate gate{r.stream, r.run};
    {
        const device_buffer<char> first{r.stream, 60 * mib, pool};
        const device_buffer<char> second{r.stream, 60 * mib, pool};
    }
    const device_buffer<char> larger{r.stream, 120 * mib, pool};
    CHECK(!r.stream.query());
    CHECK(pool.stats().peak_reserved <= (128 * mib) + pool_granule);
}

DRIVER_TEST("a buffer that its stream's queued frees cannot hold leaves those counted") {
    const test::rig r;
    const memory_pool pool{r.gpu, {.limit = 128 * mib}};
    const test::gate gate{r.stream, r.run};
    for (const std::size_t size : {50U, 90U, 90U, 40U})
        (void)device_buffer<char>{r.stream, size * mib, pool};
    CHECK(error_from([&] { device_buffer<char>{r.other, 30 * mib, pool}; }).is_out_of_memory());
    CHECK(pool.stats().peak_reserved <= (128 * mib) + pool_granule);
}

DRIVER_TEST("frees that a stream has waited for stop counting then, and not after its later work") {
    const test::rig r;
    const memory_pool pool{r.gpu, {.limit = 128 * mib}};
    std::optional<test::gate> first{std::in_place, r.stream, r.run};
    (void)device_buffer<char>{r.stream, 128 * mib, pool};
    (void)device_buffer<char>{r.stream, 1};
    r.other.wait(r.stream);
    const device_buffer<char> small{r.other, mib, pool};
    first.reset();
    r.other.synchronize();

    const stream third{r.gpu};
    const test::gate later{r.other, r.run};
    CHECK_NOTHROW(device_buffer<char>{third, 64 * mib, pool});
}

DRIVER_TEST("frees that a borrowed stream has waited for still count") {
    const test::rig r;
    const memory_pool pool{r.gpu, {.limit = 128 * mib}};
    CUstream handle = nullptr;
    const context_scope current{r.gpu};
    REQUIRE(api::cuStreamCreate(&handle, CU_STREAM_NON_BLOCKING) == CUDA_SUCCESS);
    {
        const stream borrowed = stream::borrow(handle);
        const test::gate gate{r.stream, r.run};
        (void)device_buffer<char>{r.stream, 128 * mib, pool};
        borrowed.wait(r.stream);
        const device_buffer<char> small{borrowed, mib, pool};
        CHECK(
            error_from([&] { device_buffer<char>{r.other, 120 * mib, pool}; }).is_out_of_memory());
    }
    r.gpu.drain();
    CHECK(api::cuStreamDestroy(handle) == CUDA_SUCCESS);
}

DRIVER_TEST("a free that is done and trimmed does not count again when the pool grows") {
    const test::rig r;
    const memory_pool pool{r.gpu, {.limit = 128 * mib}};
    {
        const test::gate earlier{r.stream, r.run};
        (void)device_buffer<char>{r.stream, 64 * mib, pool};
    }
    r.stream.synchronize();
    pool.trim();

    const test::gate later{r.stream, r.run};
    const device_buffer<char> again{r.stream, 64 * mib, pool};
    CHECK_NOTHROW(device_buffer<char>{r.other, 64 * mib, pool});
}

DRIVER_TEST("threads whose buffers fit a limit together are never refused") {
    const test::rig r;
    const memory_pool pool{r.gpu, {.limit = 2 * mib}};
    const auto request = [&](const stream& on) {
        CHECK_NOTHROW(device_buffer<char>{on, mib, pool});
    };
    const std::jthread busy{[&](const std::stop_token& stop) {
        while (!stop.stop_requested()) {
            const test::gate gate{r.stream, r.run};
            for (int i = 0; i < 100; ++i) request(r.stream);
            gate.open();
            r.stream.synchronize();
        }
    }};
    for (int i = 0; i < 2000; ++i) {
        request(r.other);
        r.other.synchronize();
    }
}

SIM_TEST("a buffer that waits for its own stream's frees gives up after ten seconds") {
    const test::rig r;
    const memory_pool pool{r.gpu, {.limit = 128 * mib}};
    const sim::hold stuck = test::sim().hold(r.stream);
    (void)device_buffer<char>{r.stream, 100 * mib, pool};
    const error refused = error_from([&] { device_buffer<char>{r.stream, 120 * mib, pool}; });
    CHECK(refused.is_out_of_memory());
    CHECK(test::mentions(refused, "with 104857600 in use"));
}

}  // namespace pool_limit_test
}  // namespace
