// Green contexts, limits, and what identifies a device.
#include <cudrive/async.hpp>
#include <cudrive/gpu.hpp>
#include <cudrive/io.hpp>
#include <cudrive/jit.hpp>
#include <cudrive/texture.hpp>

#include "support/process.hpp"
#include "support/rig.hpp"
#include "support/simulator.hpp"
#include "support/test.hpp"

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <set>
#include <string>
#include <thread>
#include <utility>
#include <vector>

namespace {
namespace context_test {

using namespace cudrive;
using test::error_from;
using test::mentions;

#if CUDA_VERSION >= 12040
static_assert(sizeof(detail::cu::sm_resource) == sizeof(CUdevResource));
static_assert(alignof(detail::cu::sm_resource) >= alignof(CUdevResource));
static_assert(offsetof(detail::cu::sm_resource, count) == offsetof(CUdevResource, sm.smCount));
static_assert(detail::cu::sm_resource::kind == CU_DEV_RESOURCE_TYPE_SM);
static_assert(detail::cu::green_default_stream == CU_GREEN_CTX_DEFAULT_STREAM);
#endif

/// The smallest part, and the rest. They last for the process, so cases on a GPU are isolated.
context_partition small_split() {
    return split(device{0}, {.parts = 1});
}

DRIVER_TEST("a device has a UUID and a PCI address") {
    const std::vector<device> all = device::all();
    REQUIRE(std::cmp_equal(all.size(), device::count()));
    CHECK(all.front() == device{0});
    CHECK(driver_version() >= 12000);
    const std::string uuid = all.back().uuid();
    CHECK(uuid.size() == 36);
    CHECK(uuid.find_first_not_of("0123456789abcdef-") == std::string::npos);
    if (test::simulated()) CHECK(uuid == "c0de0100-0000-0000-0000-000000000000");
    CHECK(all.back().pci_bus_id().ends_with(".0"));
}

DRIVER_TEST("a limit can be read and set") {
    if (test::isolated()) return;
    const context primary{device{0}};
    primary.set_limit(context_limit::stack_bytes, 4096);
    primary.set_limit(context_limit::heap_bytes, 32U << 20U);
    CHECK(primary.limit(context_limit::stack_bytes) == 4096);
    CHECK(primary.limit(context_limit::heap_bytes) == 32U << 20U);
    CHECK(small_split().parts.at(0).limit(context_limit::stack_bytes) == 4096);
    if (!test::simulated()) return;
    test::sim().fail("cuCtxSetLimit", 1, CUDA_ERROR_INVALID_VALUE);
    CHECK(mentions(error_from([&] { primary.set_limit(context_limit::heap_bytes, 5); }),
                   "to 5 (it cannot change once"));
}

DRIVER_TEST("a split accounts for every multiprocessor, and is the same each time") {
    if (test::isolated()) return;
    const device gpu{0};
    const int all = gpu.attribute(device_attributes::multiprocessors);
    const auto [parts, rest] = small_split();
    REQUIRE((parts.size() == 1 && rest.has_value()));
    CHECK(context{gpu}.multiprocessors() == all);
    CHECK(parts[0].multiprocessors() + rest->multiprocessors() == all);
    CHECK(parts[0] != *rest);
    CHECK(parts[0] != gpu);
    CHECK(parts[0].device() == gpu);
    CHECK(small_split().parts == parts);

    const stream on{parts[0]};
    CHECK(stream::borrow(on.native()).context() == parts[0]);
    CHECK(mentions(error_from([&] { (void)split(gpu, {.multiprocessors = all + 1}); }),
                   "give only 0 parts"));
    CHECK(mentions(error_from([&] { (void)split(gpu, {.parts = all + 1}); }), "give only"));
    CHECK(mentions(error_from([&] { (void)split(gpu, {.multiprocessors = -1}); }), "of -1"));
}

DRIVER_TEST("a part splits again") {
    if (test::isolated()) return;
    const device gpu{0};
    const int half = gpu.attribute(device_attributes::multiprocessors) / 2;
    const context big = split(gpu, {.multiprocessors = half, .parts = 1}).parts.at(0);
    const auto [parts, rest] = split(big, {.parts = 1});
    CHECK(big.multiprocessors() >= half);
    CHECK(parts.at(0).multiprocessors() + (rest ? rest->multiprocessors() : 0) ==
          big.multiprocessors());
}

task<int> add_twice(stream first, stream second, const test::kernels& run) {
    device_buffer<int> value{first, 1};
    pinned_buffer<int> result{second, 1};
    fill(first, value, 1);
    launch(first, run.add, {}, value, value, 10, 1U);
    co_await first.record();
    second.wait(first);
    launch(second, run.add, {}, value, result, 100, 1U);
    co_await second;
    co_return result[0];
}

DRIVER_TEST("green streams run the primary context's kernels, and are awaited") {
    if (test::isolated()) return;
    const test::rig r;
    const auto [parts, rest] = small_split();
    const stream small{parts.at(0)};
    const stream big{rest.value(), {.priority = -1}};
    CHECK(sync_wait(add_twice(small, big, r.run)) == 111);
    CHECK(sync_wait(add_twice(r.stream, small, r.run)) == 111);
    CHECK(test::current_context() == nullptr);
    CHECK(suggest_config(r.run.add.bound_to(parts[0])).grid.x < suggest_config(r.run.add).grid.x);

    const test::kernels own{parts[0]};
    CHECK(sync_wait(add_twice(small, r.stream, own)) == 111);
}

DRIVER_TEST("a fault in a green context reaches its waiter") {
    if (test::not_for_memcheck("it traps on purpose")) return;
    if (test::isolated()) return;
    const test::rig r;
    const stream on{small_split().parts.at(0)};
    sync_wait(on);
    launch(on, r.run.dawdle, {}, 20'000'000ULL);
    launch(on, r.run.crash, {});
    CHECK(error_from([&] { (void)sync_wait(wait(on, std::chrono::seconds{20})); }).context_lost());
}

SIM_TEST("work on a green stream never makes its context current") {
    const test::rig r;
    const stream on{small_split().parts.at(0)};
    const context_scope primary{r.gpu};
    const std::uint64_t pushes = test::sim().calls("cuCtxPushCurrent");
    CHECK(sync_wait(add_twice(on, on, r.run)) == 111);
    CHECK(test::sim().calls("cuCtxPushCurrent") == pushes);
}

DRIVER_TEST("nor do transfers and copies of boxes") {
    const test::rig r;
    const stream on{small_split().parts.at(0)};
    const context_scope primary{r.gpu};
    const auto pushes = [] { return test::simulated() ? test::green_pushes() : 0; };
    const auto before = pushes();
    std::vector<int> host(3'000'000, 9);
    device_buffer<int> flat{on, host.size()};
    pitched_buffer<int> box{on, {1000, 3000}};
    sync_wait(io::upload(on, host, flat));
    copy(on, flat, box);
    fill(on, flat, 0);
    copy(on, box, flat);
    CHECK(sync_wait(io::download(on, flat, std::vector<int>(host.size()))) == host);
    CHECK(pushes() == before);
}

SIM_TEST("a green context's stream can be borrowed with a driver for CUDA 12.8") {
    if (test::isolated({.own_driver = true})) return;
    sim::install({.driver_version = 12080});
    const context part = small_split().parts.at(0);
    const stream own{part};
    CHECK(stream::borrow(own.native()) == own);
    CHECK(stream::borrow(part, own.native()) == own);
}

SIM_TEST("threads that ask for one split share it") {
    std::vector<context_partition> made(8);
    {
        std::vector<std::jthread> threads;
        threads.reserve(made.size());
        for (context_partition& each : made)
            threads.emplace_back([&each] { each = split(device{0}, {}); });
    }
    for (const context_partition& each : made) CHECK(each.parts == made[0].parts);
    CHECK(made[0].parts.size() == 2);
    CHECK(!made[0].rest);
    CHECK(test::sim().live().contexts == 3);
}

SIM_TEST("a split that fails halfway leaves nothing") {
    for (const char* function : {"cuGreenCtxCreate", "cuCtxFromGreenCtx"}) {
        test::sim().fail(function, 2, CUDA_ERROR_OUT_OF_MEMORY);
        CHECK(error_from([] { small_split(); }).is_out_of_memory());
        CHECK(test::sim().live().describe() == "contexts: 1");
    }
    CHECK(small_split().rest.has_value());
}

SIM_TEST("a driver without green contexts names the release that has them") {
    if (test::isolated({.own_driver = true})) return;
    sim::install({.driver_version = 12020});
    CHECK(driver_version() == 12020);
    CHECK(context{device{0}}.multiprocessors() == 4);
    CHECK(mentions(error_from([] { small_split(); }), "CUDA 12.4"));
}

constexpr std::string_view source = R"(
extern "C" __global__ void where(unsigned* multiprocessor) {
    unsigned id;
    asm volatile("mov.u32 %0, %%smid;" : "=r"(id));
    multiprocessor[blockIdx.x] = id;
    for (const long long start = clock64(); clock64() - start < 100000;) {}
})";

GPU_TEST("the parts of a split run on different multiprocessors") {
    if (test::isolated()) return;
    const device gpu{0};
    const kernel<void(unsigned*)> where{library{gpu, jit::compile(gpu.arch(), source)}, "where"};
    auto [parts, rest] =
        split(gpu, {.multiprocessors = context{gpu}.multiprocessors() / 4, .parts = 2});
    parts.push_back(rest.value());
    std::set<unsigned> taken;
    for (const context& part : parts) {
        const stream on{part};
        device_buffer<unsigned> ids{on, 2048};
        launch(on, where, {.grid = ids.size(), .block = 1024}, ids);
        const std::vector<unsigned> seen = test::contents(on, ids);
        std::set<unsigned> used{seen.begin(), seen.end()};
        CHECK(static_cast<int>(used.size()) == part.multiprocessors());
        taken.merge(used);
        CHECK(used.empty());  // those that another part has too
    }
}

}  // namespace context_test
}  // namespace
