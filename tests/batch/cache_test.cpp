// Which batches get a graph, and what the cache holds.
#include <cudrive/batch.hpp>
#include <cudrive/memory.hpp>

#include "batch/batch_rig.hpp"

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <thread>
#include <vector>

namespace {
namespace batch_cache_test {

using namespace cudrive;
using namespace std::chrono_literals;
using test::batch_rig;

/// Adds one to `x`, in a shape of its own for each `which` below 256.
void run_shape(batch_rig& r, unsigned which) {
    batch(r.stream, [&] {
        r.add(1);
        for (unsigned bit = 0; bit < 8; ++bit) {
            (which >> bit) % 2 == 0 ? r.add(0) : launch(r.stream, r.run.nothing, {});
        }
    });
}

SIM_TEST("batch: a shape gets a graph when it comes back, and variants each have theirs") {
    batch_rig r;
    for (unsigned which = 0; which < 50; ++which) run_shape(r, which);
    CHECK(r.since(&direct_reasons::new_shape) == 50);
    CHECK(r.cache.stats().graphs == 0);
    for (unsigned i = 0; i < 20; ++i) run_shape(r, i % 2);
    CHECK(r.cache.stats().graphs == 2);
    CHECK(r.replayed() == 18);
    CHECK(r.since(&batch_stats::direct) == 50);
    CHECK(r.value() == 70);
}

DRIVER_TEST("batch: a stream that is held up holds up no other through a graph") {
    batch_rig r;
    const auto on = [&](const stream& which) {
        return batch(which, [&] { launch(which, r.run.nothing, {}); });
    };
    for (int i = 0; i < 3; ++i) sync_wait(on(r.stream));
    const test::gate closed{r.stream, r.run};
    const queued_batch held = on(r.stream);
    for (int i = 0; i < 3; ++i) CHECK(sync_wait(wait(on(r.other), 10s)) == wait_status::done);
    CHECK(!held.query());
    CHECK(r.cache.stats().graphs == 2);
}

DRIVER_TEST("batch: a stream that is made for one request gets an idle graph") {
    batch_rig r;
    std::vector<stream> streams;
    for (int i = 0; i < 10; ++i) {
        const stream& on = streams.emplace_back(r.gpu);
        sync_wait(batch(on, [&] { r.add(i, on); }));
    }
    CHECK(r.cache.stats().graphs == 1);
    CHECK(r.replayed() >= 8);
    CHECK(r.value() == 45);
}

DRIVER_TEST("batch: priorities and contexts have graphs of their own") {
    batch_rig r;
    const context part = split(r.gpu, {.multiprocessors = 2}).parts.at(0);
    for (const stream& on : {r.stream, stream{r.gpu, {.priority = -1}}, stream{part}}) {
        for (int i = 0; i < 3; ++i) sync_wait(batch(on, [&] { r.add(1, on); }));
    }
    CHECK(r.cache.stats().graphs == 3);
    CHECK(r.value() == 9);
}

DRIVER_TEST("batch: the cache keeps to its limit, and a shape that settles is replayed again") {
    batch_rig r;
    run_shape(r, 0);
    run_shape(r, 0);
    const std::size_t limit = r.cache.stats().bytes * 7 / 2;
    r.cache.set_limit(limit);
    constexpr unsigned rounds = 40 * 8;
    for (unsigned i = 0; i < rounds; ++i) {
        run_shape(r, i % 8);
        REQUIRE(r.cache.stats().bytes <= limit);
    }
    CHECK(r.since(&direct_reasons::no_room) > 0);
    CHECK(r.since(&batch_stats::built) < rounds / 20);  // it does not thrash

    for (int i = 0; i < 40; ++i) run_shape(r, 100);
    const std::size_t settled = r.replayed();
    run_shape(r, 100);
    CHECK(r.replayed() == settled + 1);

    r.cache.set_limit(0);
    CHECK(r.cache.stats().graphs == 0);
    run_shape(r, 100);
    CHECK(r.replayed() == settled + 1);
    CHECK(r.value() == rounds + 44);
}

DRIVER_TEST("batch: the cache keeps no buffer and no library, and their graphs go with them") {
    const batch_rig r;
    const memory_pool pool{r.gpu};
    const std::size_t libraries = test::simulated() ? test::sim().live().libraries : 0;
    {
        const test::kernels own{r.gpu};
        device_buffer<int> y{r.stream, 4, pool};
        r.repeat([&] { launch(r.stream, own.add, {.block = 4}, r.x, y, 1, 4U); });
        CHECK(r.cache.stats().graphs == 1);
    }
    CHECK(r.cache.stats().graphs == 0);
    CHECK(r.cache.stats().bytes == 0);
    r.gpu.drain();
    CHECK(pool.stats().used == 0);
    if (test::simulated()) CHECK(test::sim().live().libraries == libraries);
}

SIM_TEST("batch: the cache gives way when the device runs out of memory") {
    batch_rig r;
    r.repeat([&] { r.add(1); });
    CHECK(test::sim().live().graphs == 1);
    test::sim().fail("cuMemAllocFromPoolAsync", 1, CUDA_ERROR_OUT_OF_MEMORY);
    const device_buffer<int> needed{r.stream, 4};
    CHECK(r.cache.stats().graphs == 0);
    CHECK(test::eventually([] { return test::sim().live().graphs == 0; }));
}

SIM_TEST("batch: a graph that the driver refuses is tried again only after a while") {
    batch_rig r;
    test::sim().fail("cuGraphInstantiateWithFlags");
    r.repeat([&] { r.add(1); }, 100);
    CHECK(r.since(&direct_reasons::refused) == 99);
    CHECK(test::sim().calls("cuGraphInstantiateWithFlags") == 1);
    r.repeat([&] { r.add(1); }, 40);
    CHECK(r.replayed() > 0);
    CHECK(r.value() == 140);
}

SIM_TEST("batch: its own kernels are not loaded while others run, and it works without them") {
    const test::rig r;
    const batch_cache cache = batch_cache::of(r.gpu);
    pinned_buffer<int> x{r.stream, 4};
    const auto request = [&] {
        sync_wait(batch(r.stream, [&] {
            fill(r.stream, x, 1);
            launch(r.stream, r.run.add, {.block = 4}, x, x, 1, 4U);
        }));
        CHECK(x[3] == 2);
    };
    const test::gate busy{r.other, r.run};
    const std::uint64_t stalls = test::sim().stalls();
    for (int i = 0; i < 4; ++i) request();
    CHECK(test::sim().stalls() == stalls);
    CHECK(!cache.stats().prepared);
    CHECK(cache.stats().replayed == 2);

    busy.open();
    CHECK(test::eventually([&] {
        request();
        return cache.stats().prepared;
    }));
}

DRIVER_TEST("batch: default streams and other code's contexts run directly") {
    batch_rig r;
    const test::foreign_context foreign{r.gpu};
    for (const stream& on : {stream::borrow(r.gpu, nullptr), stream{foreign.borrowed()}}) {
        pinned_buffer<int> y{on, 4};
        for (int i = 0; i < 3; ++i) {
            sync_wait(batch(on, [&] { fill(on, y, i); }, {.trust_handle = true}));
            CHECK(y[3] == i);
        }
    }
    CHECK(r.since(&direct_reasons::nothing_listed) == 6);
}

}  // namespace batch_cache_test
}  // namespace
