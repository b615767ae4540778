// Launch options, kernel attributes and occupancy.
#include <cudrive/gpu.hpp>
#include <cudrive/jit.hpp>

#include "support/rig.hpp"
#include "support/simulator.hpp"
#include "support/test.hpp"

#include <cstdint>
#include <limits>
#include <string>
#include <vector>

namespace {
namespace launch_options_test {

using namespace cudrive;
using test::contents;
using test::error_from;
using test::mentions;

constexpr std::size_t large = std::size_t{200} * 1024;

constexpr std::string_view source = R"(
#include <cooperative_groups.h>
namespace cg = cooperative_groups;
__constant__ int weights[100];
__device__ unsigned long long now() {
    unsigned long long time;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
    return time;
}
extern "C" {
__global__ void reverse(unsigned* values, unsigned n) {
    extern __shared__ unsigned staged[];
    for (unsigned i = threadIdx.x; i < n; i += blockDim.x) staged[i] = i;
    __syncthreads();
    for (unsigned i = threadIdx.x; i < n; i += blockDim.x) values[i] = staged[n - 1 - i];
}
__global__ void census(unsigned* arrived, unsigned* seen) {
    atomicAdd(arrived, 1);
    cg::this_grid().sync();
    seen[blockIdx.x] = atomicAdd(arrived, 0);
}
__global__ void neighbour(unsigned* seen) {
    __shared__ unsigned mine;
    const cg::cluster_group cluster = cg::this_cluster();
    mine = blockIdx.x;
    cluster.sync();
    const unsigned next = (cluster.block_rank() + 1) % cluster.num_blocks();
    seen[blockIdx.x] = *cluster.map_shared_rank(&mine, next);
    cluster.sync();
}
__global__ void __cluster_dims__(2, 1, 1) paired(int* out) {
    __shared__ volatile int staged[256];
    staged[threadIdx.x] = weights[threadIdx.x % 100];
    __syncthreads();
    *out = staged[255 - threadIdx.x];
}
// words[0]: the follower has begun. [1]: the leader saw that. [2]: its result. [3]: the copy.
__global__ void leader(volatile unsigned* words) {
    asm volatile("griddepcontrol.launch_dependents;" ::: "memory");
    for (const auto start = now(); words[0] == 0 && now() - start < 200000000;) {}
    words[1] = words[0];
    words[2] = 42;
}
__global__ void follower(volatile unsigned* words) {
    words[0] = 1;
    __threadfence();
    asm volatile("griddepcontrol.wait;" ::: "memory");
    words[3] = words[2];
}
__global__ void crowd(unsigned* begun) {
    if (threadIdx.x == 0) atomicAdd(begun, 1);
    for (const auto start = now(); now() - start < 1000000;) {}
    __syncthreads();
}
__global__ void peek(unsigned* begun, unsigned* seen) {
    if (threadIdx.x == 0) *seen = atomicAdd(begun, 0);
}
})";

/// A rig with the kernels above. They need sm_90.
struct hopper : test::rig {
    static const jit::image& image() {
        static const auto compiled = jit::compile(device{0}.arch(), source);
        return compiled;
    }

    static bool missing() {
        const bool old = device{0}.arch() < arch{9, 0};
        if (old) test::skip("needs sm_90");
        return old;
    }

    [[nodiscard]] device_buffer<unsigned> zeros(std::size_t count) const {
        device_buffer<unsigned> made{stream, count};
        fill(stream, made, 0U);
        return made;
    }

    library code{gpu, image()};
};

static_assert(cover(1000).grid == dims{4} && cover(1024U).grid == dims{4});
static_assert(cover(1000, {.priority = -1}).block == dims{256} &&
              cover({300, 2}).grid == dims{2, 2});
static_assert(cover(7, {.block = 1}).grid == dims{7});
constexpr launch_config every_option{{}, 2, 8, 2, true, -1, true};
constexpr launch_config covered = cover(7, every_option);
static_assert(covered.grid == dims{4} && covered.shared_bytes == 8 && covered.cluster == dims{2} &&
              covered.cooperative && covered.priority == -1 && covered.overlap_previous);
static_assert(cover(0).grid.x == 0);
static_assert(cover(std::size_t{1} << 38U).grid.x == 1U << 30U);
static_assert(cover(100, {.block = 32, .shared_bytes = 8}).shared_bytes == 8);
static_assert(cover(129, {.block = 32, .cluster = 4}).grid == dims{8});
static_assert(cover({33, 16, 3}, {.block = {16, 16}}).grid == dims{3, 1, 3});

TEST_CASE("cover refuses what no grid covers") {
    constexpr std::uint64_t most = std::numeric_limits<std::uint64_t>::max();
    CHECK(error_from([] { (void)cover(most); }).code() == std::errc::value_too_large);
    CHECK(mentions(error_from([] { (void)cover(0x7FFF'FFFF, {.block = 1, .cluster = 2}); }),
                   "2147483647"));
    CHECK(mentions(error_from([] { (void)cover({1, 70'000}, {}); }), "limit of 65535"));
    CHECK(mentions(error_from([] { (void)cover(-1); }), "-1 items"));
    CHECK(mentions(error_from([] { (void)cover(1, {.block = 0}); }), "empty block"));
}

SIM_TEST("a launch with options is one enqueueing call, with no allocation") {
    const test::rig r;
    pinned_buffer<int> value{r.stream, 1};
    const launch_config config{
        .grid = 2, .cluster = 2, .cooperative = true, .priority = -1, .overlap_previous = true};
    const std::uint64_t calls = test::sim().calls();
    const std::size_t allocations = test::allocations();
    launch(r.stream, r.run.add, config, value, value, 1, 1U);
    launch(r.stream, r.run.add.untyped(), config, value, value, 1, 1U);
    const std::size_t made = test::allocations() - allocations;
    CHECK(made == 0);
    CHECK(test::sim().calls("cuLaunchKernelEx") == 2);
    CHECK(test::sim().calls() == calls + 2);
}

DRIVER_TEST("shared memory over 48 KiB needs the opt-in, which holds in other contexts too") {
    const test::rig r;
    const test::foreign_context foreign{r.gpu};
    const stream there{foreign.borrowed()};
    const kernel<void()>& nothing = r.run.nothing;
    const std::size_t most = r.gpu.attribute(device_attributes::shared_bytes_per_block_opt_in);
    const auto refusal = [&](std::size_t bytes) {
        return error_from([&] { launch(r.stream, nothing, {.shared_bytes = bytes}); });
    };
    CHECK(mentions(refusal(most), "may have 49152 (opt in to more with allow_shared_bytes)"));
    CHECK(mentions(refusal(most + 1), "can give it at most " + std::to_string(most)));
    CHECK(mentions(error_from([&] { nothing.allow_shared_bytes((1ULL << 32U) + 1); }), "at most"));
    CHECK(blocks_per_multiprocessor(nothing, {.shared_bytes = most}) == 0);

    nothing.allow_shared_bytes(most);
    CHECK(nothing.attribute(kernel_attributes::allowed_shared_bytes) == most);
    CHECK(blocks_per_multiprocessor(nothing, {.shared_bytes = most}) == 1);
    for (const stream& each : {r.stream, there}) {
        CHECK_NOTHROW(launch(each, nothing, {.shared_bytes = most}));
        each.synchronize();
    }
}

SIM_TEST("each device has its own settings") {
    const test::rig r;
    const stream far{device{1}};
    r.run.nothing.allow_shared_bytes(large);
    const error e = error_from([&] { launch(far, r.run.nothing, {.shared_bytes = large}); });
    CHECK(mentions(e, "on device 1"));
    CHECK(mentions(e, "may have 49152"));
    CHECK(e.explanation() == "The shared memory is over the kernel's limit");
    r.run.nothing.bound_to(far.context()).allow_shared_bytes(large);
    CHECK_NOTHROW(launch(far, r.run.nothing, {.shared_bytes = large}));

    test::sim().fail("cuKernelGetAttribute", 1, CUDA_ERROR_UNKNOWN);
    const error bare = error_from([&] { launch(far, r.run.nothing, {.shared_bytes = 2 * large}); });
    CHECK(bare.function() == "cuLaunchKernel");
    CHECK(bare.explanation() == e.explanation());
}

DRIVER_TEST("a carve-out is checked and kept") {
    const test::rig r;
    r.run.add.prefer_carveout(50);
    CHECK(r.run.add.attribute(kernel_attributes::preferred_carveout) == 50);
    r.run.add.prefer_carveout(-1);
    CHECK(r.run.add.attribute(kernel_attributes::preferred_carveout) == -1);
    CHECK(mentions(error_from([&] { r.run.add.prefer_carveout(101); }), "not 101"));
}

DRIVER_TEST("a refused cluster is explained") {
    if (hopper::missing()) return;
    const test::rig r;
    const kernel<void()>& nothing = r.run.nothing;
    const auto refusal = [&](const launch_config& config) {
        return error_from([&] { launch(r.stream, nothing, config); });
    };
    CHECK(mentions(refusal({.grid = {4, 3}, .cluster = dims{2, 2}}),
                   "clusters of 2x2x1, which do not divide the grid"));
    CHECK(mentions(refusal({.grid = 16, .cluster = 16}), "allow_large_clusters"));
    CHECK(largest_cluster(nothing, {.block = 32}) == 8);
    CHECK(active_clusters(nothing, {.block = 32, .cluster = 2}) >
          active_clusters(nothing, {.block = 1024, .cluster = 8}));
    CHECK(mentions(error_from([&] { (void)active_clusters(nothing, {}); }), "has a cluster"));

    nothing.allow_large_clusters();
    CHECK(nothing.attribute(kernel_attributes::large_clusters_allowed));
    const int most = largest_cluster(nothing, {.block = 32});
    CHECK(most >= 8);
    CHECK_NOTHROW(launch(r.stream, nothing, {.grid = most, .block = 32, .cluster = most}));
    CHECK(mentions(refusal({.grid = 64, .cluster = 64}), "too large for the device"));
    r.stream.synchronize();
}

SIM_TEST("what needs sm_90 says so") {
    test::reset_sim({.compute_capability = 86});
    const test::rig r;
    const kernel<void()>& nothing = r.run.nothing;
    CHECK(nothing.attribute(kernel_attributes::binary_arch) == arch{8, 6});
    CHECK(mentions(error_from([&] { launch(r.stream, nothing, {.cluster = 1}); }), "need sm_90"));
    CHECK(mentions(error_from([&] { launch(r.stream, nothing, {.overlap_previous = true}); }),
                   "overlap_previous, which needs sm_90"));
    const error too_old = error_from([&] { nothing.allow_large_clusters(); });
    CHECK(mentions(too_old, "need sm_90"));
    CHECK(too_old.code() == std::errc::not_supported);
    CHECK(mentions(error_from([&] { (void)largest_cluster(nothing, {}); }), "need sm_90"));
}

DRIVER_TEST("a suggested grid is the largest that can be cooperative") {
    const test::rig r;
    launch_config config = suggest_config(r.run.nothing, {.max_threads = 256});
    CHECK(config.block.x == 256);
    CHECK(blocks_per_multiprocessor(r.run.nothing, config) ==
          r.gpu.attribute(device_attributes::max_threads_per_multiprocessor) / 256);
    config.cooperative = true;
    CHECK_NOTHROW(launch(r.stream, r.run.nothing, config));
    ++config.grid.x;
    const error e = error_from([&] { launch(r.stream, r.run.nothing, config); });
    CHECK(e.code() == driver_code(CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE));
    CHECK(mentions(e, "must all fit at once"));
    r.stream.synchronize();
}

DRIVER_TEST("occupancy follows shared memory, and refuses what cannot run") {
    const test::rig r;
    const untyped_kernel& add = r.run.add;
    const launch_config config =
        suggest_config(add, {.shared_bytes = 16, .shared_bytes_per_thread = 200});
    CHECK(config.shared_bytes == 16 + (std::size_t{200} * config.block.x));
    CHECK(config.shared_bytes <= 49152);
    CHECK(config.grid.x > 0);
    CHECK(available_shared_bytes(add, 64, 16) > 0);
    CHECK(available_shared_bytes(add, 64, 16) < available_shared_bytes(add, 64, 8));

    CHECK(mentions(error_from([&] { (void)available_shared_bytes(add, 1024, 9); }), "not 9"));
    CHECK(mentions(error_from([&] { (void)suggest_config(add, {.shared_bytes = large}); }),
                   "allow_shared_bytes"));
    CHECK(mentions(
        error_from([&] { (void)blocks_per_multiprocessor(add, {.block = {65536, 65536}}); }),
        "1 to 1024 threads, not 65536x65536x1"));
}

GPU_TEST("a kernel tells what it was compiled with") {
    if (hopper::missing()) return;
    const hopper r;
    const kernel<void(int*)> paired{r.code, "paired"};
    CHECK(paired.attribute(kernel_attributes::registers_per_thread) > 0);
    CHECK(paired.attribute(kernel_attributes::static_shared_bytes) >= 1024);
    CHECK(paired.attribute(kernel_attributes::constant_bytes) >= 400);
    CHECK(paired.attribute(kernel_attributes::local_bytes_per_thread) == 0);
    CHECK(paired.attribute(kernel_attributes::binary_arch).name() == r.gpu.arch().name());
    CHECK(paired.attribute(kernel_attributes::cluster_width) == 2);
    CHECK(active_clusters(paired, {.block = 256}) > 0);
    device_buffer<int> out{r.stream, 1};
    CHECK(mentions(error_from([&] { launch(r.stream, paired, {.grid = 3}, out); }),
                   "clusters of 2x1x1, which do not divide"));
}

GPU_TEST("a block uses all the shared memory that the device has") {
    if (hopper::missing()) return;
    const hopper r;
    const kernel<void(unsigned*, unsigned)> reverse{r.code, "reverse"};
    const std::size_t bytes = r.gpu.attribute(device_attributes::shared_bytes_per_block_opt_in) -
                              reverse.attribute(kernel_attributes::static_shared_bytes);
    const auto n = static_cast<unsigned>(bytes / 4);
    device_buffer<unsigned> values = r.zeros(n);
    reverse.allow_shared_bytes(bytes);
    launch(r.stream, reverse, {.block = 256, .shared_bytes = bytes}, values, n);
    std::vector<unsigned> expected(n);
    for (unsigned i = 0; i < n; ++i) expected[i] = n - 1 - i;
    CHECK(contents(r.stream, values) == expected);
}

GPU_TEST("a cooperative grid synchronises") {
    if (hopper::missing()) return;
    const hopper r;
    const kernel<void(unsigned*, unsigned*)> census{r.code, "census"};
    launch_config config = suggest_config(census);
    config.cooperative = true;
    device_buffer<unsigned> arrived = r.zeros(1);
    device_buffer<unsigned> seen = r.zeros(config.grid.x);
    launch(r.stream, census, config, arrived, seen);
    CHECK(contents(r.stream, seen) == std::vector(config.grid.x, config.grid.x * config.block.x));
}

GPU_TEST("the blocks of a cluster read each other's shared memory") {
    if (hopper::missing()) return;
    const hopper r;
    device_buffer<unsigned> seen = r.zeros(8);
    launch(r.stream, untyped_kernel{r.code, "neighbour"}, {.grid = 8, .cluster = 4}, seen);
    CHECK(contents(r.stream, seen) == std::vector<unsigned>{1, 2, 3, 0, 5, 6, 7, 4});
}

GPU_TEST("a kernel overlaps the previous one only if asked to") {
    if (test::not_for_memcheck("the tool changes when kernels run")) return;
    if (hopper::missing()) return;
    const hopper r;
    const kernel<void(unsigned*)> leader{r.code, "leader"};
    const kernel<void(unsigned*)> follower{r.code, "follower"};
    for (const bool overlap : {false, true}) {
        CAPTURE(overlap);
        device_buffer<unsigned> words = r.zeros(4);
        launch(r.stream, leader, {}, words);
        launch(r.stream, follower, {.overlap_previous = overlap}, words);
        const std::vector<unsigned> seen = contents(r.stream, words);
        CHECK(seen[1] == (overlap ? 1U : 0U));
        CHECK(seen[3] == 42);
    }
}

GPU_TEST("a launch with a high priority passes the blocks that are waiting") {
    if (hopper::missing()) return;
    const hopper r;
    const kernel<void(unsigned*)> crowd{r.code, "crowd"};
    const kernel<void(unsigned*, unsigned*)> peek{r.code, "peek"};
    const auto blocks = static_cast<unsigned>(400 * context{r.gpu}.multiprocessors());
    device_buffer<unsigned> begun = r.zeros(1);
    device_buffer<unsigned> seen = r.zeros(1);
    r.stream.synchronize();
    launch(r.stream, crowd, {.grid = blocks, .block = 1024}, begun);
    launch(r.other, peek, {.block = 1024, .priority = context{r.gpu}.priorities().highest}, begun,
           seen);
    CHECK(contents(r.other, seen)[0] < blocks / 2);
    CHECK(contents(r.stream, begun)[0] == blocks);
}

}  // namespace launch_options_test
}  // namespace
