// How much memory pools, the pinned cache and growing buffers hold.
#include <cudrive/api/driver.hpp>
#include <cudrive/async.hpp>
#include <cudrive/gpu.hpp>
#include <cudrive/graph.hpp>
#include <cudrive/lifetime/release_queue.hpp>
#include <cudrive/memory.hpp>
#include <cudrive/memory/detail/chunk_allocator.hpp>
#include <cudrive/memory/detail/pool_access.hpp>

#include "support/rig.hpp"
#include "support/simulator.hpp"
#include "support/test.hpp"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <iterator>
#include <map>
#include <optional>
#include <random>
#include <thread>
#include <utility>
#include <vector>

namespace {
namespace limit_test {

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

TEST_CASE("blocks of any size are aligned and apart, and their chunks become whole again") {
    using allocator = detail::chunk_allocator;
    allocator blocks;
    std::map<std::uintptr_t, std::size_t> live;
    std::uintptr_t end = allocator::page;
    std::size_t used = 0;
    std::mt19937 random{2};  // NOLINT(cert-msc*): the same each time
    const auto give_back = [&] {
        const auto gone = std::next(live.begin(), static_cast<long>(random() % live.size()));
        blocks.give_back(gone->first);
        used -= gone->second;
        live.erase(gone);
    };
    bool right = true;
    for (int step = 0; step < 20'000; ++step) {
        if (live.size() > random() % 200) give_back();
        const std::size_t size = allocator::block_size(1 + (random() % (64U << random() % 20)));
        std::uintptr_t start = blocks.take(size);
        if (start == 0) {
            const std::size_t chunk = allocator::round_up(size, allocator::least_chunk);
            blocks.add(start = std::exchange(end, end + chunk), chunk, size);
        }
        const auto [at, added] = live.emplace(start, size);
        used += size;
        right = right && added && blocks.used() == used && start + size <= end &&
                start % (size >= 16384 ? 4096 : 256) == 0 &&
                (at == live.begin() || std::prev(at)->first + std::prev(at)->second <= start) &&
                (std::next(at) == live.end() || start + size <= std::next(at)->first);
    }
    CHECK(right);
    while (!live.empty()) give_back();
    CHECK(blocks.idle() == end - allocator::page);
    while (blocks.idle() > 0) blocks.remove_idle();
    CHECK(blocks.take(256) == 0);
}

pinned_cache emptied_cache(const test::rig& r) {
    const pinned_cache cache = pinned_cache::of(r.gpu);
    r.gpu.drain();
    cache.trim();
    r.gpu.drain();
    return cache;
}

DRIVER_TEST("the pinned cache serves smaller sizes from larger, and stays within twice the peak") {
    if (test::simulated()) test::reset_sim({.host_virtual_memory = true});
    const test::rig r;
    const pinned_cache cache = emptied_cache(r);
    for (std::size_t size = mib; size <= 32 * mib; size += mib) {
        (void)pinned_buffer<char>{r.stream, size};
        r.gpu.drain();
        CHECK(cache.stats().reserved <= (2 * size) + (2 * mib));
    }
    const std::size_t held = cache.stats().reserved;
    std::vector<pinned_buffer<char>> parts;
    for (std::size_t size = 2 * mib; size <= 8 * mib; size += mib)
        parts.emplace_back(r.stream, size);
    CHECK(cache.stats().reserved == held);
    if (test::simulated()) CHECK(test::sim().live().pinned_allocations == 2);
}

DRIVER_TEST("a small pinned buffer does not keep a large chunk from making way") {
    const test::rig r;
    const pinned_cache cache = emptied_cache(r);
    cache.set_limit(64 * mib);
    (void)pinned_buffer<char>{r.stream, 50 * mib};
    r.gpu.drain();
    const pinned_buffer<char> small{r.stream, 4096};
    const pinned_buffer<char> larger{r.stream, 60 * mib};
    CHECK(cache.stats().reserved <= 64 * mib);
    cache.set_limit(no_limit);
}

DRIVER_TEST("a small pinned buffer goes into a large chunk rather than be refused") {
    const test::rig r;
    const pinned_cache cache = emptied_cache(r);
    cache.set_limit(64 * mib);
    (void)pinned_buffer<char>{r.stream, 64 * mib};
    r.gpu.drain();
    const pinned_buffer<char> middling{r.stream, 5 * mib};
    const pinned_buffer<char> small{r.stream, 4096};
    CHECK(cache.stats().reserved == 64 * mib);
    cache.set_limit(no_limit);
}

SIM_TEST("mixed sizes under a limit of four times their use come to need no driver call") {
    const test::rig r;
    const pinned_cache cache = pinned_cache::of(r.gpu);
    cache.set_limit(64 * mib);
    const test::gate gate{r.other, r.run};
    std::mt19937 random{4};  // NOLINT(cert-msc*): the same each time
    std::vector<pinned_buffer<char>> clients(4);
    const auto serve = [&](int requests) {
        for (int i = 0; i < requests; ++i) {
            pinned_buffer<char>& client = clients[random() % 4];
            client = {};
            client = {r.stream, 4096 + (random() % (4 * mib))};
        }
        return test::sim().calls("cuMemHostAlloc");
    };
    const std::uint64_t warm = serve(3000);
    CHECK(serve(3000) <= warm + 1);
    CHECK(test::sim().calls("cuMemFreeHost") == 0);
}

DRIVER_TEST("new pinned memory is made beside a running kernel, and is pinned for every call") {
    if (test::simulated()) test::reset_sim({.host_virtual_memory = true});
    const test::rig r;
    (void)emptied_cache(r);
    const test::gate gate{r.stream, r.run};
    pinned_buffer<int> fresh{r.other, 16 * mib};
    CHECK(!r.stream.query());
    CHECK(pointer_info::of(fresh.data()).kind == memory_kind::pinned);
    const context_scope current{r.gpu};
    CUdeviceptr mapped = 0;
    CHECK(api::cuMemHostGetDevicePointer(&mapped, fresh.data(), 0) == CUDA_SUCCESS);
    CHECK(mapped == reinterpret_cast<CUdeviceptr>(fresh.data()));
    if (test::simulated()) CHECK(test::sim().calls("cuMemHostAlloc") == 0);
}

bool pinned_memory_works(const context& in) {
    const stream on{in};
    pinned_buffer<int> value{on, 1};
    fill(on, value, 7);
    on.synchronize();
    return value[0] == 7;
}

SIM_TEST("pinned memory is allocated if mapping it fails, and in a foreign context") {
    for (const char* step : {"cuMemCreate", "cuMemAddressReserve", "cuMemMap", "cuMemSetAccess"}) {
        test::reset_sim({.host_virtual_memory = true});
        test::sim().fail(step);
        CHECK(pinned_memory_works(device{0}));
        CHECK(test::sim().calls("cuMemHostAlloc") == 1);
    }
    test::reset_sim({.host_virtual_memory = true});
    const test::foreign_context foreign{device{0}};
    CHECK(pinned_memory_works(foreign.borrowed()));
    CHECK(test::sim().calls("cuMemHostAlloc") == 1);
}

SIM_TEST("every device can use mapped pinned memory") {
    test::reset_sim({.host_virtual_memory = true});
    const test::rig r;
    const stream far{device{1}};
    pinned_buffer<int> value{r.stream, 1};
    value[0] = 1;
    launch(far, r.run.add, {}, value, value, 2, 1U);
    far.synchronize();
    CHECK(value[0] == 3);
}

struct grown {
    explicit grown(const test::rig& r)
        : granule{physical_memory::granularity(r.gpu) / sizeof(int)},
          buffer{r.gpu, {.max_size = 100 * granule}} {
        buffer.resize(100 * granule);
        fill(r.stream, buffer, 1);
    }

    std::size_t granule;
    growing_buffer<int> buffer;
};

bool is_mapped(const int* address) {
    const CUmemLocation location = detail::location_of(0);
    unsigned long long access = 0;
    if (test::simulated()) return pointer_info::of(address).kind.has_value();
    const context_scope current{device{0}};
    return api::cuMemGetAccess(&access, &location, reinterpret_cast<CUdeviceptr>(address)) ==
               CUDA_SUCCESS &&
           access != 0;
}

DRIVER_TEST("a growing buffer shrinks after its queued work, and keeps its place and its data") {
    const test::rig r;
    grown g{r};
    const int* const place = g.buffer.data();
    const int* const last = place + g.buffer.size() - 1;
    const device_span<int> stale = g.buffer.span();
    pinned_buffer<int> seen{r.stream, 1};
    {
        const test::gate gate{r.stream, r.run};
        copy(r.stream, g.buffer.subspan(g.buffer.size() - 1), seen);
        g.buffer.resize(20 * g.granule);
        g.buffer.shrink_to_fit();
        CHECK(!r.stream.query());
        CHECK(is_mapped(last));
    }
    CHECK(g.buffer.capacity() >= 20 * g.granule);
    CHECK(g.buffer.capacity() <= 25 * g.granule);
    CHECK(g.buffer.data() == place);
    CHECK(error_from([&] { fill(r.stream, stale, 0); }).code() == std::errc::bad_address);
    r.gpu.drain();
    CHECK(seen[0] == 1);
    CHECK(!is_mapped(last));
    CHECK(test::contents(r.stream, g.buffer) == std::vector(20 * g.granule, 1));

    g.buffer.resize(0);
    g.buffer.shrink_to_fit();
    r.gpu.drain();
    CHECK(!is_mapped(place));
    g.buffer.resize(3);
    fill(r.stream, g.buffer, 2);
    CHECK(test::contents(r.stream, g.buffer) == std::vector{2, 2, 2});
}

DRIVER_TEST("a graph keeps what a buffer has shrunk from, and growing takes that back at once") {
    const test::rig r;
    grown g{r};
    const int* const last = g.buffer.data() + g.buffer.size() - 1;
    std::optional<executable_graph> refill{capture(r.stream, [&] { fill(r.stream, g.buffer, 5); })};
    g.buffer.resize(1);
    g.buffer.shrink_to_fit();
    r.gpu.drain();
    launch(r.stream, *refill);

    g.buffer.resize(50 * g.granule);
    refill.reset();
    r.gpu.drain();
    CHECK(!is_mapped(last));
    CHECK(test::contents(r.stream, g.buffer) == std::vector(50 * g.granule, 5));
}

SIM_TEST("a stream that was told of a growing buffer still counts after it has shrunk") {
    const test::rig r;
    std::optional<grown> g{r};
    const int* const place = g->buffer.data();
    g->buffer.used_on(r.other);
    g->buffer.resize(1);
    g->buffer.shrink_to_fit();
    r.gpu.drain();
    const test::gate gate{r.other, r.run};
    g.reset();
    detail::release_queue::of(*detail::access::state(r.gpu)).sweep_all();
    CHECK(is_mapped(place));
}

}  // namespace limit_test
}  // namespace
