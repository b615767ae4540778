// How the pinned cache cuts, reuses and grows its memory.
#include <cudrive/api/driver.hpp>
#include <cudrive/gpu.hpp>
#include <cudrive/memory.hpp>
#include <cudrive/memory/detail/chunk_allocator.hpp>

#include "support/rig.hpp"
#include "support/simulator.hpp"
#include "support/test.hpp"

#include <cstdint>
#include <iterator>
#include <map>
#include <random>
#include <utility>
#include <vector>

namespace {
namespace pinned_cache_test {

using namespace cudrive;

constexpr std::size_t mib = std::size_t{1} << 20U;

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

}  // namespace pinned_cache_test
}  // namespace
