#include <cudrive/graph.hpp>
#include <cudrive/memory.hpp>

#include "support/capture.hpp"
#include "support/rig.hpp"
#include "support/simulator.hpp"
#include "support/test.hpp"

#include <array>
#include <chrono>
#include <memory>
#include <optional>
#include <span>
#include <thread>
#include <vector>

namespace {
namespace registered_test {

using namespace cudrive;
using namespace std::chrono_literals;
using test::error_from;
using test::mentions;
using ints = std::vector<int>;

static_assert(gpu_memory<registered_memory<ints>> && host_range<registered_memory<ints>>);
static_assert(!std::constructible_from<registered_memory<ints>, device, ints&>);

constexpr std::size_t count = 100'000;

bool is_pinned(const void* address) {
    return pointer_info::of(address).kind == memory_kind::pinned;
}

DRIVER_TEST("registered memory: kernels and copies use a container, which is then given back") {
    const test::rig r;
    ints values(count, 1);
    const int* address = values.data();
    registered_memory host{r.gpu, std::move(values)};
    CHECK(is_pinned(address));
    host[1] = 10;

    device_buffer<int> there{r.stream, count};
    launch(r.stream, r.run.dawdle, {}, 20'000'000ULL);
    copy(r.stream, host, there);
    launch(r.stream, r.run.add, {.block = 2}, there, host, 5, 2U);
    values = host.unregister();
    CHECK(values.data() == address);
    CHECK(ints(values.begin(), values.begin() + 3) == ints{6, 15, 1});
    CHECK(!is_pinned(address));
    CHECK(host.empty());
    CHECK(mentions(error_from([&] { host.unregister(); }), "nothing is registered"));
}

DRIVER_TEST("registered memory: a dropped container lives until its work is done") {
    struct watched : std::array<int, count> {
        std::shared_ptr<int> alive = std::make_shared<int>();
    };
    const test::rig r;
    pinned_buffer<int> result{r.stream, 1};
    watched values{};
    values[0] = 41;
    const std::weak_ptr<int> alive = values.alive;
    registered_memory host{r.gpu, std::move(values)};

    const test::gate gate{r.stream, r.run};
    launch(r.stream, r.run.add, {}, host, result, 1, 1U);
    host = {};
    std::this_thread::sleep_for(30ms);
    CHECK(!alive.expired());
    gate.open();
    r.gpu.drain();
    CHECK(alive.expired());
    CHECK(result[0] == 42);
}

DRIVER_TEST("registered memory: a view is registered once at a time") {
    const test::rig r;
    ints values(count);
    const std::span view{values};
    registered_memory first{r.gpu, view};
    const error twice = error_from([&] { registered_memory{r.gpu, view.subspan(10)}; });
    CHECK(twice.code() == driver_code(CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED));

    device_buffer<int> there{r.stream, count};
    fill(r.stream, there, 8);
    launch(r.stream, r.run.dawdle, {}, 20'000'000ULL);
    copy(r.stream, there, first);
    first = {};
    registered_memory second{r.gpu, view};
    CHECK(values.back() == 8);
    CHECK(second.unregister().data() == values.data());
}

DRIVER_TEST("registered memory: once a view's is dropped, the GPU leaves the memory alone") {
    const test::rig r;
    device_buffer<int> there{r.stream, count};
    fill(r.stream, there, 9);
    ints samples(count);
    std::optional<registered_memory<std::span<int>>> host{std::in_place, r.gpu, std::span{samples}};
    const pinned_span<int> view = host->span();
    launch(r.other, r.run.dawdle, {}, 50'000'000ULL);
    r.other.wait(r.stream);
    copy(r.other, there, view);
    SUBCASE("as a scope ends") {
        host.reset();
    }
    SUBCASE("while the stream is being captured") {
        (void)capture(r.other, [&] { host.reset(); });
    }
    SUBCASE("while it is in someone else's capture") {
        const test::capture theirs{r.other};
        host.reset();
    }
    CHECK(samples.back() == 9);
    CHECK(!is_pinned(samples.data()));
    CHECK(error_from([&] { copy(r.other, there, view); }).code() == std::errc::bad_address);
}

DRIVER_TEST("registered memory: const memory can be read, and an empty range is no error") {
    const test::rig r;
    const ints values(count, 4);
    registered_memory host{r.gpu, std::span{values}};
    static_assert(std::same_as<decltype(host.span()), pinned_span<const int>>);
    device_buffer<int> there{r.stream, count};
    copy(r.stream, host, there);
    CHECK((test::contents(r.stream, there) == values));
    host.unregister();
    CHECK(registered_memory{r.gpu, ints{}}.unregister().empty());
}

SIM_TEST("registered memory: a failure leaves the container with its owner") {
    test::reset_sim(
        {.absent_attributes = {CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM}});
    ints values{1, 2};
    const error lacking = error_from([&] { registered_memory{device{0}, std::move(values)}; });
    CHECK(mentions(lacking, "registered memory at its host address"));
    CHECK(values == ints{1, 2});
}

SIM_TEST("registered memory: it cannot be given back to the host in the middle of a capture") {
    const test::rig r;
    test::capture capture{r.stream};
    registered_memory host{r.gpu, ints{1, 2}};
    fill(r.stream, host, 0);
    CHECK(mentions(error_from([&] { host.unregister(); }), "being captured"));
    CHECK(capture.end() == 1);
    CHECK(host.unregister() == ints{1, 2});
}

SIM_TEST("registered memory: inside a callback it stays as it is") {
    const test::rig r;
    registered_memory host{r.gpu, ints{1, 2}};
    host_call(r.stream,
              [&] { CHECK(mentions(error_from([&] { host.unregister(); }), "callback")); });
    r.stream.synchronize();
    CHECK(is_pinned(host.data()));
    CHECK(host.unregister() == ints{1, 2});
}

DRIVER_TEST("pointer_info: it tells the kind, the device and the range") {
    const test::rig r;
    const auto check = [&](const auto& memory, memory_kind kind) {
        const pointer_info info = pointer_info::of(memory.data() + 500);
        const auto* start = static_cast<const char*>(info.range_start);
        CHECK(info.kind == kind);
        CHECK(info.device == r.gpu);
        CHECK(info.range_start <= static_cast<const void*>(memory.data()));
        CHECK(static_cast<const void*>(start + info.range_bytes) >=
              static_cast<const void*>(memory.data() + memory.size()));
    };
    const device_buffer<char> pooled{r.stream, 1000};
    r.stream.synchronize();
    check(pooled, memory_kind::device);
    check(pinned_buffer<char>{r.stream, 1000}, memory_kind::pinned);

    const ints ordinary(1);
    for (const int* pointer : {ordinary.data(), static_cast<const int*>(nullptr)}) {
        const pointer_info info = pointer_info::of(pointer);
        CHECK((!info.kind && !info.device && info.range_bytes == 0));
    }
}

}  // namespace registered_test
}  // namespace
