#include <cudrive/memory.hpp>

#include "support/capture.hpp"
#include "support/rig.hpp"
#include "support/simulator.hpp"
#include "support/test.hpp"

#include <algorithm>
#include <array>
#include <chrono>
#include <limits>
#include <memory>
#include <optional>
#include <thread>
#include <vector>

namespace {
namespace virtual_test {

using namespace cudrive;
using namespace std::chrono_literals;
using test::contents;
using test::error_from;
using test::mentions;

static_assert(gpu_memory<mapped_buffer<int>> && !host_range<mapped_buffer<int>>);
static_assert(gpu_memory<growing_buffer<int>> && !std::copyable<growing_buffer<int>>);

struct rig : test::rig {
    std::size_t granule = physical_memory::granularity(gpu);
    std::size_t ints = granule / sizeof(int);  ///< in a granule

    [[nodiscard]] physical_memory piece() const { return {gpu, granule}; }

    template <class Memory>
    [[nodiscard]] std::size_t count(const Memory& memory, int value) const {
        return static_cast<std::size_t>(std::ranges::count(contents(stream, memory), value));
    }
};

bool is_mapped(const void* address) {
    return pointer_info::of(address).kind == memory_kind::device;
}

DRIVER_TEST("virtual memory: pieces are mapped end to end, and die in any order") {
    const rig r;
    auto range = std::make_unique<address_range>(r.gpu, (3 * r.granule) - 1);
    const physical_memory second{r.gpu, 1};
    CHECK(range->size_bytes() == 3 * r.granule);
    CHECK(second.size_bytes() == r.granule);
    CHECK((range->device() == r.gpu && second.device() == r.gpu));

    mapped_buffer<int> both{*range, r.granule, r.piece()};
    both.append(second);
    CHECK(reinterpret_cast<CUdeviceptr>(both.data()) == range->native() + r.granule);
    range.reset();
    r.gpu.drain();

    fill(r.stream, both, 5);
    const device_span<int> seam = both.subspan(r.ints - 2, 4);
    launch(r.stream, r.run.add, {.block = 4}, seam, seam, 1, 4U);
    CHECK(r.count(both, 6) == 4);
    CHECK(r.count(both, 5) == (2 * r.ints) - 4);
    CHECK(test::current_context() == nullptr);
}

DRIVER_TEST("virtual memory: physical memory keeps its contents from one address to the next") {
    const rig r;
    const address_range range{r.gpu, 2 * r.granule};
    const physical_memory memory = r.piece();
    fill(r.stream, mapped_buffer<int>{range, 0, memory}, 9);
    r.gpu.drain();
    mapped_buffer<int> moved{range, r.granule, memory};
    moved.set_access(r.gpu, memory_access::read);
    CHECK(r.count(moved, 9) == r.ints);
}

GPU_TEST("virtual memory: one piece mapped twice is a ring") {
    const rig r;
    const physical_memory memory = r.piece();
    mapped_buffer<int> ring{address_range{r.gpu, 2 * r.granule}, 0, memory};
    ring.append(memory);
    fill(r.stream, ring.subspan(r.ints - 2, 4), 7);
    CHECK(contents(r.stream, ring.subspan(0, 2)) == std::vector{7, 7});
}

DRIVER_TEST("virtual memory: it is not unmapped under queued work") {
    const rig r;
    pinned_buffer<int> result{r.other, 1};
    std::optional<growing_buffer<int>> memory{std::in_place, r.gpu,
                                              growing_buffer_options{.max_size = r.ints}};
    memory->resize(1);
    fill(r.stream, *memory, 40);
    r.other.wait(r.stream);
    const int* address = memory->data();
    r.gpu.drain();

    const test::gate gate{r.other, r.run};
    launch(r.other, r.run.add, {}, *memory, result, 2, 1U);
    memory.reset();
    std::this_thread::sleep_for(30ms);
    CHECK(is_mapped(address));
    CHECK(!r.other.query());

    gate.open();
    r.other.synchronize();
    CHECK(result[0] == 42);
    r.gpu.drain();
    CHECK(!is_mapped(address));
}

DRIVER_TEST("virtual memory: mapping an address again waits for the work on what was there") {
    const rig r;
    const address_range range{r.gpu, r.granule};
    const physical_memory before = r.piece();
    {
        mapped_buffer<int> old{range, 0, before};
        launch(r.other, r.run.dawdle, {}, 50'000'000ULL);
        fill(r.other, old.span(), 1);
        old.used_on(r.other);
    }
    mapped_buffer<int> fresh{range, 0, r.piece()};
    CHECK(r.other.query());
    fill(r.stream, fresh, 2);
    CHECK(r.count(fresh, 2) == r.ints);
    fresh = {};
    CHECK(r.count(mapped_buffer<int>{range, 0, before}, 1) == r.ints);
}

DRIVER_TEST("virtual memory: a capture is unharmed, and holds the addresses that it used") {
    const rig r;
    const address_range range{r.gpu, r.granule};
    test::capture capture{r.stream};
    fill(r.stream, mapped_buffer<int>{range, 0, r.piece()}, 0);
    const error busy = error_from([&] { mapped_buffer<int>{range, 0, r.piece()}; });
    CHECK(mentions(busy, "being captured"));
    CHECK(capture.end() == 1);
    test::wait_for_user_objects();
    CHECK(mapped_buffer<int>{range, 0, r.piece()}.size() == r.ints);
}

DRIVER_TEST("virtual memory: bad sizes and places are refused by name") {
    const rig r;
    constexpr std::size_t huge = std::numeric_limits<std::size_t>::max();
    const address_range range{r.gpu, 4 * r.granule};
    const physical_memory two{r.gpu, 2 * r.granule};
    const mapped_buffer<int> middle{range, r.granule, physical_memory{r.gpu, 2 * r.granule}};
    const auto map_at = [&](std::size_t offset) {
        return error_from([&] { mapped_buffer<int>{range, offset, two}; });
    };
    CHECK(mentions(map_at(0), "mapped already"));
    CHECK(mentions(map_at(2 * r.granule), "mapped already"));
    CHECK(mentions(map_at(3 * r.granule), "pass the end"));
    CHECK(mentions(map_at(huge - r.granule + 1), "pass the end"));
    CHECK(mentions(map_at(256), "granularity"));
    CHECK(mentions(error_from([&] { address_range{r.gpu, 0}; }), "the size is 0"));
    CHECK(mentions(error_from([&] { physical_memory{r.gpu, huge}; }), "overflows"));
    CHECK(mentions(error_from([&] { growing_buffer<int>{r.gpu, {huge}}; }), "overflows"));
    CHECK(mentions(error_from([&] { mapped_buffer<int>{}.append(two); }), "no address"));
}

SIM_TEST("virtual memory: a device without it is named") {
    test::reset_sim(
        {.absent_attributes = {CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED}});
    CHECK(
        mentions(error_from([] { growing_buffer<int>{device{0}}; }), "virtual memory management"));
}

DRIVER_TEST("growing_buffer: it grows under queued work without moving") {
    const rig r;
    using triple = std::array<int, 3>;  // some straddle two pieces
    growing_buffer<triple> buffer{r.gpu, {.max_size = 2 * r.ints}};
    const triple* address = buffer.data();
    std::vector<triple> expected;
    for (int round = 1; round <= 8; ++round) {
        const std::size_t old = buffer.size();
        launch(r.stream, r.run.dawdle, {}, 1'000'000ULL);
        buffer.resize(old + (r.ints / 4));
        fill(r.stream, buffer.subspan(old), triple{round, round, round});
        expected.resize(buffer.size(), triple{round, round, round});
    }
    CHECK(buffer.data() == address);
    CHECK(buffer.capacity() == buffer.max_size());
    CHECK(mentions(error_from([&] { buffer.resize(buffer.size() + 1); }), "max_size"));

    buffer.resize(0);
    growing_buffer<triple> moved = std::move(buffer);
    moved.resize(expected.size());
    CHECK((contents(r.stream, moved) == expected));
    CHECK(buffer.max_size() == 0);  // NOLINT(bugprone-use-after-move)
}

SIM_TEST("growing_buffer: growth takes few calls, yet can use all the memory") {
    const std::size_t granule = physical_memory::granularity(device{0});
    test::reset_sim({.device_memory = 200 * granule});
    const device gpu{0};
    const physical_memory taken{gpu, 50 * granule};
    growing_buffer<char> buffer{gpu};
    CHECK(buffer.max_size() == 200 * granule);
    CHECK(
        mentions(error_from([] { growing_buffer<int>{device{0}, {.max_size = 0}}; }), "size is 0"));
    for (std::size_t i = 1; i <= 140; ++i) buffer.resize(i * granule);
    CHECK(test::sim().calls("cuMemMap") < 25);
    for (std::size_t i = 141; i <= 150; ++i) buffer.resize(i * granule);
    CHECK(error_from([&] { buffer.resize(buffer.size() + 1); }).is_out_of_memory());
    CHECK(buffer.size() == 150 * granule);
}

SIM_TEST("growing_buffer: a failed growth loses nothing") {
    const rig r;
    growing_buffer<int> buffer{r.gpu, {.max_size = 2 * r.ints}};
    buffer.resize(r.ints);
    fill(r.stream, buffer, 3);
    for (const char* function : {"cuMemCreate", "cuMemMap", "cuMemSetAccess"}) {
        test::sim().fail(function);
        CHECK(error_from([&] { buffer.resize(r.ints + 1); }).function() == function);
        CHECK(buffer.size() == r.ints);
        CHECK(buffer.capacity() == r.ints);
    }
    buffer.resize(r.ints + 1);
    CHECK(r.count(buffer, 3) == r.ints);
}

SIM_TEST("growing_buffer: a peer's access covers later growth, until it is taken back") {
    const rig r;
    const device peer{1};
    const test::kernels there{peer};
    const stream on_peer{peer};
    growing_buffer<int> buffer{r.gpu, {.max_size = 2 * r.ints}};
    buffer.resize(1);
    buffer.set_access(peer, memory_access::read_write);
    buffer.resize(r.ints + 1);
    const auto use = [&](std::size_t at) {
        launch(on_peer, there.add, {}, buffer.subspan(at), buffer.subspan(at), 0, 1U);
        on_peer.synchronize();
    };
    CHECK_NOTHROW(use(0));
    CHECK_NOTHROW(use(r.ints));
    buffer.set_access(peer, memory_access::none);
    CHECK(error_from([&] { use(r.ints); }).context_lost());
}

}  // namespace virtual_test
}  // namespace
