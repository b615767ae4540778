// Pools that the program makes.
#include <cudrive/api/driver.hpp>
#include <cudrive/gpu.hpp>

#include "support/capture.hpp"
#include "support/rig.hpp"
#include "support/simulator.hpp"
#include "support/test.hpp"

#include <optional>
#include <type_traits>
#include <vector>

namespace {
namespace pool_test {

using namespace cudrive;
using test::error_from;
using test::mentions;

constexpr std::size_t mebibyte = std::size_t{1} << 20U;

static_assert(!std::is_constructible_v<pinned_buffer<int>, stream, std::size_t, memory_pool>);

DRIVER_TEST("a pool counts its own buffers against its own limit") {
    const test::rig r;
    const memory_pool pool{r.gpu, {.limit = mebibyte}};
    CHECK(pool.device() == r.gpu);
    CHECK(pool != memory_pool::of(r.gpu));
    CHECK(memory_pool::of(r.gpu) == memory_pool::of(r.gpu));

    device_buffer<int> values{r.stream, 4, pool};
    fill(r.stream, values, 7);
    CHECK(test::contents(r.stream, values) == std::vector(4, 7));
    CHECK(pool.stats().used == 16);
    CHECK(memory_pool::of(r.gpu).stats().used == 0);

    const error e = error_from([&] { device_buffer<char>{r.stream, mebibyte, pool}; });
    CHECK(e.is_out_of_memory());
    CHECK(mentions(e, "limit of 1048576"));
    values = device_buffer<int>{r.stream, mebibyte};
    CHECK(pool.stats().used == 0);
}

DRIVER_TEST("a buffer keeps its pool alive, until its last use is done") {
    const test::rig r;
    memory_pool pool{r.gpu};
    CUmemoryPool handle = pool.native();
    std::optional<device_buffer<int>> values{std::in_place, r.stream, 4, pool};
    pool = memory_pool::of(r.gpu);
    pinned_buffer<int> seen{r.other, 4};
    fill(r.stream, *values, 3);
    r.stream.synchronize();
    r.gpu.drain();

    const test::gate gate{r.other, r.run};
    copy(r.other, *values, seen);
    values.reset();
    CHECK(test::reserved_by(handle) > 0);
    gate.open();
    r.other.synchronize();
    CHECK(seen[3] == 3);
    r.gpu.drain();
    CHECK(test::reserved_by(handle) == 0);
}

DRIVER_TEST("a pool remembers its peaks until they are reset") {
    const test::rig r;
    const memory_pool pool{r.gpu};
    const device_buffer<char> kept{r.stream, 2 * mebibyte, pool};
    (void)device_buffer<char>{r.stream, 128 * mebibyte, pool};
    r.stream.synchronize();
    pool.trim();
    const pool_stats before = pool.stats();
    CHECK(before.used == 2 * mebibyte);
    CHECK(before.peak_used == 130 * mebibyte);
    CHECK(before.reserved < 128 * mebibyte);
    CHECK(before.peak_reserved >= 130 * mebibyte);

    pool.reset_peaks();
    CHECK(pool.stats().peak_used == 2 * mebibyte);
    CHECK(pool.stats().peak_reserved == before.reserved);
}

DRIVER_TEST("a pool keeps no more than its release threshold or its limit") {
    const test::rig r;
    const memory_pool pool{r.gpu, {.release_threshold = 0}};
    const auto kept = [&] {
        (void)device_buffer<char>{r.stream, mebibyte, pool};
        r.stream.synchronize();
        return pool.stats().reserved;
    };
    pool.set_limit(64 * mebibyte);
    CHECK(kept() == 0);
    pool.set_release_threshold(no_limit);
    CHECK(pool.stats().release_threshold == no_limit);
    CHECK(kept() >= mebibyte);

    cuuint64_t threshold = 0;
    api::cuMemPoolGetAttribute(pool.native(), CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &threshold);
    CHECK(threshold == 64 * mebibyte);
}

DRIVER_TEST("a pool's own device always has access") {
    const device gpu{0};
    const memory_pool pool{gpu};
    pool.allow_access(gpu);
    CHECK(pool.accessible_from(gpu));
    CHECK(mentions(error_from([&] { pool.revoke_access(gpu); }), "its own device"));
}

SIM_TEST("a pool is opened to a peer and closed again") {
    const memory_pool pool = memory_pool::of(device{0});
    const device peer{1};
    CHECK(!pool.accessible_from(peer));
    pool.allow_access(peer);
    CHECK(pool.accessible_from(peer));
    pool.revoke_access(peer);
    CHECK(!pool.accessible_from(peer));

    test::sim().fail("cuMemPoolSetAccess", 1, CUDA_ERROR_INVALID_DEVICE);
    CHECK(mentions(error_from([&] { pool.allow_access(peer); }), "device 1 must be capable"));
}

DRIVER_TEST("making, using and dropping a pool does not disturb a capture") {
    const test::rig r;
    test::capture capture{r.stream};
    launch(r.stream, r.run.nothing, {});
    for (const bool shareable : {false, !test::windows}) {
        const memory_pool pool{r.gpu, {.limit = mebibyte, .shareable = shareable}};
        const device_buffer<int> values{r.other, 4, pool};
        pool.reset_peaks();
        CHECK(pool.stats().used == 16);
    }
    r.gpu.drain();
    CHECK(capture.end() == 1);
}

SIM_TEST("a shareable pool needs the device's support, and serves no graph") {
    if (test::windows) return test::skip("Windows has no shareable pools");
    {
        const test::rig r;
        const memory_pool pool{r.gpu, {.shareable = true}};
        test::capture capture{r.stream};
        CHECK(mentions(error_from([&] { device_buffer<int>{r.stream, 1, pool}; }), "shareable"));
        CHECK(capture.end() == 0);
    }
    test::reset_sim({.absent_attributes = {CU_DEVICE_ATTRIBUTE_MEMPOOL_SUPPORTED_HANDLE_TYPES}});
    CHECK(mentions(error_from([] { memory_pool{device{1}, {.shareable = true}}; }),
                   "device 1 does not support sharing memory pools"));
}

SIM_TEST("a pool that cannot be set up is not leaked") {
    for (const unsigned nth : {1U, 2U, 3U}) {
        test::sim().fail("cuMemPoolSetAttribute", nth, CUDA_ERROR_UNKNOWN);
        CHECK(error_from([] { memory_pool{device{0}}; }).function() == "cuMemPoolSetAttribute");
        device{0}.drain();
        CHECK(test::sim().live().pools == 1);  // the spare one, which each try has used
    }
}

SIM_TEST("making and dropping a buffer allocates nothing, from either kind of pool") {
    const test::rig r;
    const memory_pool pool{r.gpu};
    (void)memory_pool::of(r.gpu).native();
    const std::size_t before = test::allocations();
    (void)device_buffer<int>{r.stream, 4};
    (void)device_buffer<int>{r.stream, 4, pool};
    CHECK(test::allocations() == before);
}

GPU_TEST("pinned memory is on the GPU's own NUMA node") {
    const test::rig r;
    if (driver_version() < 12090 || r.gpu.attribute(detail::cu::host_virtual_memory_supported) == 0)
        return test::skip("the driver has no virtual memory for the host");
    pinned_buffer<int> x{r.stream, 1};
    CUmemGenericAllocationHandle pages = 0;
    CUmemAllocationProp place{};
    REQUIRE(api::cuMemRetainAllocationHandle(&pages, x.data()) == CUDA_SUCCESS);
    CHECK(api::cuMemGetAllocationPropertiesFromHandle(&place, pages) == CUDA_SUCCESS);
    CHECK(api::cuMemRelease(pages) == CUDA_SUCCESS);
    CHECK(place.location.type == detail::cu::on_host_node);
    CHECK(place.location.id == std::max(0, r.gpu.attribute(detail::cu::nearest_host_node)));
}

}  // namespace pool_test
}  // namespace
