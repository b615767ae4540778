// When buffers' memory is reused, and the pool and the cache behind them.
#include <cudrive/api/driver.hpp>
#include <cudrive/gpu.hpp>

#include "support/capture.hpp"
#include "support/rig.hpp"
#include "support/simulator.hpp"
#include "support/test.hpp"

#include <algorithm>
#include <limits>
#include <optional>
#include <thread>
#include <vector>

namespace {
namespace buffer_test {

using namespace cudrive;
using test::error_from;
using test::mentions;

constexpr std::size_t mebibyte = std::size_t{1} << 20U;

DRIVER_TEST("a buffer dropped while another stream uses it is not reused early") {
    const test::rig r;
    constexpr unsigned n = 256;
    pinned_buffer<int> seen{r.other, n};
    std::optional<device_buffer<int>> source{std::in_place, r.stream, n};
    const int* address = source->data();
    fill(r.stream, *source, 1);
    r.stream.synchronize();

    const test::gate gate{r.other, r.run};
    SUBCASE("noted by launch") {
        launch(r.other, r.run.add, {.block = n}, *source, seen, 0, n);
    }
    SUBCASE("noted by copy") {
        copy(r.other, *source, seen);
    }
    SUBCASE("noted by hand, for a bare pointer") {
        copy(r.other, device_span<const int>{address, n}, seen);
        source->used_on(r.other);
    }
    SUBCASE("on a borrowed stream") {
        copy(stream::borrow(r.other.native()), *source, seen);
    }
    source.reset();

    device_buffer<int> next{r.stream, n};
    fill(r.stream, next, 2);
    r.stream.synchronize();  // its own stream is not held up
    CHECK(next.data() != address);
    CHECK(memory_pool::of(r.gpu).stats().used == 2 * next.size_bytes());

    gate.open();
    r.other.synchronize();
    CHECK(std::ranges::count(seen, 1) == n);
    r.gpu.drain();
    CHECK(memory_pool::of(r.gpu).stats().used == next.size_bytes());
}

DRIVER_TEST("a buffer waits for a stream that was dropped before it") {
    const test::rig r;
    std::optional<stream> brief{std::in_place, r.gpu};
    const test::gate gate{*brief, r.run};
    {
        device_buffer<int> values{r.stream, 4};
        r.stream.synchronize();
        fill(*brief, values, 1);
        brief.reset();
    }
    CHECK(memory_pool::of(r.gpu).stats().used == 16);
    gate.open();
    r.gpu.drain();
    CHECK(memory_pool::of(r.gpu).stats().used == 0);
    context{r.gpu}.synchronize();
}

DRIVER_TEST("a pinned block is reused, but only after its work") {
    const test::rig r;
    constexpr std::size_t n = 12'345;
    device_buffer<int> there{r.stream, n};
    const test::gate gate{r.stream, r.run};
    const int* address = nullptr;
    {
        pinned_buffer<int> first{r.stream, n};
        address = first.data();
        std::ranges::fill(first, 1);
        copy(r.stream, first, there);
    }
    pinned_buffer<int> second{r.stream, n};
    CHECK(second.data() != address);
    std::ranges::fill(second, 2);

    gate.open();
    CHECK(test::contents(r.stream, there) == std::vector<int>(n, 1));
    r.gpu.drain();
    CHECK(pinned_buffer<int>{r.stream, n}.data() == address);
}

SIM_TEST("a long-lived buffer keeps no stream alive, and forgets the finished ones") {
    const test::rig r;
    const device_buffer<int> weights{r.stream, 1};
    r.stream.synchronize();
    for (int i = 0; i < 300; ++i) weights.used_on(stream{r.gpu});
    r.gpu.drain();
    CHECK(test::sim().live().streams == 4);  // with a spare one, and the library's own
    CHECK(detail::access::used_resource(weights)->uses().all().size() < 20);
}

DRIVER_TEST("threads launch with one buffer on streams of their own") {
    const test::rig r;
    device_buffer<int> weights{r.stream, 8};
    fill(r.stream, weights, 10);
    r.stream.synchronize();
    std::vector<std::jthread> threads;
    threads.reserve(8);
    for (int i = 0; i < 8; ++i) {
        threads.emplace_back([&, i] {
            for (int round = 0; round < 20; ++round) {
                const stream own{r.gpu};
                pinned_buffer<int> out{own, 8};
                launch(own, r.run.add, {.block = 8}, std::as_const(weights), out, i, 8U);
                own.synchronize();
                CHECK(out[7] == 10 + i);
            }
        });
    }
}

DRIVER_TEST("buffers refuse the per-thread stream") {
    const test::rig r;
    const stream own = stream::borrow(r.gpu, CU_STREAM_PER_THREAD);
    device_buffer<int> values{r.stream, 1};
    CHECK(mentions(error_from([&] { device_buffer<int>{own, 1}; }), "per-thread"));
    CHECK(mentions(error_from([&] { fill(own, values, 1); }), "per-thread"));
}

DRIVER_TEST("our pool keeps its memory until trimmed, and the default pool is left alone") {
    const test::rig r;
    const memory_pool pool = memory_pool::of(r.gpu);
    (void)device_buffer<char>{r.stream, 64 * mebibyte};
    r.stream.synchronize();
    CHECK(pool.stats().used == 0);
    CHECK(pool.stats().reserved >= 64 * mebibyte);
    context{r.gpu}.synchronize();
    pool.trim();
    CHECK(pool.stats().reserved == 0);

    if (test::simulated()) return;
    CUmemoryPool standard = nullptr;
    cuuint64_t threshold = 1;
    REQUIRE(api::cuDeviceGetDefaultMemPool(&standard, r.gpu.native()) == CUDA_SUCCESS);
    api::cuMemPoolGetAttribute(standard, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &threshold);
    CHECK(standard != pool.native());
    CHECK(threshold == 0);
}

template <class Buffer, class Store>
void check_limit(const stream& on, Store store) {
    store.set_limit(3 * mebibyte);
    {
        std::optional<Buffer> first{std::in_place, on, 2 * mebibyte};
        const error e = error_from([&] { Buffer{on, 2 * mebibyte}; });
        CHECK(e.is_out_of_memory());
        CHECK(mentions(e, "limit of 3145728"));
        CHECK(store.stats().used == 2 * mebibyte);
        first.reset();
        on.device().drain();
        const Buffer larger{on, 3 * mebibyte};
        CHECK(store.stats().used == 3 * mebibyte);
    }
    store.set_limit(no_limit);
}

DRIVER_TEST("the pool and the cache can be capped, and the program goes on") {
    const test::rig r;
    const pinned_cache cache = pinned_cache::of(r.gpu);
    check_limit<device_buffer<char>>(r.stream, memory_pool::of(r.gpu));
    check_limit<pinned_buffer<char>>(r.stream, cache);
    r.gpu.drain();
    CHECK(cache.stats().used == 0);
    CHECK(cache.stats().reserved == 3 * mebibyte);  // the idle smaller blocks made way
    cache.trim();
    CHECK(cache.stats().reserved == 0);
}

DRIVER_TEST("the program goes on after the device runs out of memory") {
    if (test::not_for_memcheck("it takes the memory that the other shards need")) return;
    const test::rig r;
    const std::size_t too_much = 2 * r.gpu.total_memory();
    const error e = error_from([&] { device_buffer<char>{r.stream, too_much}; });
    CHECK(e.is_out_of_memory());
    CHECK(mentions(e, std::to_string(too_much)));
    CHECK(memory_pool::of(r.gpu).stats().used == 0);
    device_buffer<int> small{r.stream, 1};
    fill(r.stream, small, 4);
    CHECK(test::contents(r.stream, small) == std::vector{4});
}

SIM_TEST("idle pinned blocks make way when the host has no more") {
    bool mapped = false;
    SUBCASE("allocated") {}
    SUBCASE("mapped") {
        mapped = true;
    }
    test::reset_sim({.pinned_memory = 3 * mebibyte, .host_virtual_memory = mapped});
    const test::rig r;
    (void)pinned_buffer<char>{r.stream, 2 * mebibyte};
    const pinned_buffer<char> larger{r.stream, 3 * mebibyte};
    CHECK(test::sim().live().pinned_allocations == 1);
    constexpr std::size_t most = std::numeric_limits<std::ptrdiff_t>::max();
    CHECK(error_from([&] { pinned_buffer<char>{r.stream, most}; }).is_out_of_memory());
    CHECK(pinned_cache::of(r.gpu).stats().reserved == 3 * mebibyte);
}

SIM_TEST("pinned sizes of a kilobyte or more are rounded up by a quarter at most") {
    const test::rig r;
    for (std::size_t size = 1024; size < 4 * mebibyte; size += (size / 7) + 1) {
        const pinned_buffer<char> buffer{r.stream, size};
        const std::size_t used = pinned_cache::of(r.gpu).stats().used;
        CHECK(used >= size);
        CHECK(used <= size + (size / 4));
    }
}

DRIVER_TEST("clean-up and allocation never disturb a capture") {
    if (test::not_for_memcheck("under the tool, any cuLibraryUnload breaks a capture")) return;
    const test::rig r;
    std::optional<device_buffer<int>> older{std::in_place, r.stream, 4};
    std::optional<pinned_buffer<int>> older_pinned{std::in_place, r.stream, 4};
    std::optional<test::kernels> unused{std::in_place, r.gpu};
    r.stream.synchronize();

    test::capture capture{r.stream};
    launch(r.stream, r.run.nothing, {});
    older.reset();
    older_pinned.reset();
    CHECK(mentions(error_from([&] { r.stream.synchronize(); }), "captured"));
    std::jthread{[&] {
        device_buffer<int> there{r.other, 4};
        pinned_buffer<int> here{r.other, 777'777};
        copy(r.other, there, here.subspan(0, 4));
        r.other.record().synchronize();
        here = {};
        unused.reset();
        r.gpu.drain();
        CHECK(r.gpu.free_memory() > 0);
        memory_pool::of(r.gpu).set_limit(no_limit);
        pinned_cache::of(r.gpu).trim();
        memory_pool::of(r.gpu).trim();
        r.gpu.drain();
    }}.join();
    CHECK(memory_pool::of(r.gpu).stats().used == 16);
    CHECK(capture.end() == 1);

    r.gpu.drain();
    CHECK(memory_pool::of(r.gpu).stats().used == 0);
    CHECK(pinned_cache::of(r.gpu).stats().used == 0);
}

}  // namespace buffer_test
}  // namespace
