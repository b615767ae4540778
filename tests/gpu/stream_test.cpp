// Devices, contexts, streams and events.
#include <cudrive/api/driver.hpp>
#include <cudrive/gpu.hpp>

#include "support/rig.hpp"
#include "support/simulator.hpp"
#include "support/test.hpp"

#include <optional>
#include <thread>
#include <type_traits>

namespace {
namespace stream_test {

using namespace cudrive;
using test::error_from;
using test::mentions;

DRIVER_TEST("a device describes itself, each attribute in its own type") {
    const device gpu{0};
    CHECK(device::count() >= 1);
    CHECK(gpu.ordinal() == 0);
    CHECK(!gpu.name().empty());
    CHECK(gpu.arch() >= arch{5, 0});
    CHECK(arch{9, 0}.name() == "sm_90");
    CHECK(arch{12, 1} > arch{9, 0});
    CHECK(gpu.attribute(device_attributes::warp_size) == 32);
    CHECK(gpu.attribute(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK) == 1024);
    CHECK(gpu.attribute(device_attributes::memory_pools));
    static_assert(std::is_same_v<decltype(gpu.attribute(device_attributes::integrated)), bool>);
    static_assert(
        std::is_same_v<decltype(gpu.attribute(device_attributes::l2_cache_bytes)), std::size_t>);
    CHECK(gpu.free_memory() > 0);
    CHECK(gpu.free_memory() <= gpu.total_memory());
}

SIM_TEST("sizes over 32 bits come through whole") {
    constexpr std::size_t size = (std::size_t{80} << 30U) + 1;
    test::reset_sim({.device_memory = size});
    const device gpu{0};
    CHECK(gpu.total_memory() == size);
    CHECK(gpu.free_memory() == size);
    memory_pool::of(gpu).set_limit(size);
    CHECK(memory_pool::of(gpu).stats().limit == size);
}

DRIVER_TEST("a bad ordinal is named, with the caller's line") {
    for (const int ordinal : {-1, device::count()}) {
        const unsigned line = __LINE__ + 1;
        const error e = error_from([&] { device{ordinal}; });
        CHECK(e.code() == std::errc::no_such_device);
        CHECK(mentions(e, "there is no device " + std::to_string(ordinal)));
        CHECK(e.where().line() == line);
        CHECK(mentions(e, "stream_test.cpp"));
    }
}

SIM_TEST("a machine with no GPU has a count of zero") {
    test::reset_sim({.devices = 0});
    CHECK(device::count() == 0);
    CHECK(mentions(error_from([] { device{0}; }), "sees no GPU"));
}

DRIVER_TEST("a priority stays negative, and is clamped") {
    const context home{device{0}};
    const priority_range range = home.priorities();
    CHECK(range.highest < 0);
    CHECK(stream{home}.priority() == range.lowest);
    CHECK(stream{home, {.priority = -1}}.priority() == -1);
    CHECK(stream{home, {.priority = -1000}}.priority() == range.highest);
}

DRIVER_TEST("a stream and its event are done only once their work is") {
    const test::rig r;
    const test::gate gate{r.stream, r.run};
    const event point = r.stream.record();
    r.other.wait(r.stream);
    CHECK(!r.stream.query());
    CHECK(!point.query());
    CHECK(!r.other.query());
    CHECK(event{r.gpu}.query());

    gate.open();
    r.other.synchronize();
    CHECK(point.query());
    CHECK(r.stream.query());
}

DRIVER_TEST("events time the work between them") {
    const test::rig r;
    const test::gate gate{r.stream, r.run};
    const event start = r.stream.record({.timing = true});
    launch(r.stream, r.run.dawdle, {}, 3'000'000ULL);
    const event end = r.stream.record({.timing = true, .blocking = true});
    CHECK(mentions(error_from([&] { (void)elapsed(start, end); }), "and done"));
    gate.open();
    end.synchronize();
    CHECK(elapsed(start, end).count() > 2.9);
    CHECK(mentions(error_from([&] { (void)elapsed(start, r.stream.record()); }), ".timing"));
}

DRIVER_TEST("borrowing owns nothing, and allocates only the first time") {
    const test::rig r;
    const event point = r.stream.record();
    for (const bool first : {true, false}) {
        const std::size_t before = test::allocations();
        const stream same = stream::borrow(r.stream.native());
        const stream legacy = stream::borrow(r.gpu, nullptr);
        const event same_point = event::borrow(point.native());
        const context same_context = context::borrow(r.stream.context().native());
        const std::size_t after = test::allocations();
        CHECK((first || after == before));
        CHECK(same == r.stream);
        CHECK(same.device() == r.gpu);
        CHECK(legacy.native() == CU_STREAM_LEGACY);
        CHECK(same_point == point);
        CHECK(same_context == context{r.gpu});
    }
    point.synchronize();
    CHECK(point.query());
    CHECK(mentions(error_from([] { (void)stream::borrow(nullptr); }), "borrow(device, handle)"));
    CHECK(mentions(error_from([] { (void)event::borrow(nullptr); }), "null"));
    CHECK(mentions(error_from([] { (void)context::borrow(nullptr); }), "null"));
}

DRIVER_TEST("calls use their object's context and restore the caller's") {
    const test::rig r;
    const test::foreign_context foreign{r.gpu};
    CHECK(test::current_context() == nullptr);
    {
        const context_scope current{foreign.borrowed()};
        const stream made{r.gpu};
        const stream legacy = stream::borrow(r.gpu, nullptr);
        device_buffer<int> values{legacy, 3};
        fill(legacy, values, 5);
        CHECK(test::contents(legacy, values) == std::vector{5, 5, 5});
        context{r.gpu}.synchronize();
        CHECK(stream::borrow(made.native()).context() == context{r.gpu});
        CHECK(test::current_context() == foreign.borrowed().native());
        CHECK(mentions(error_from([&] { (void)stream::borrow(foreign.borrowed(), made.native()); }),
                       "another context"));
    }
    CHECK(test::current_context() == nullptr);
}

SIM_TEST("synchronising device 1 does not wait for the current device") {
    const test::rig r;
    const test::gate gate{r.stream, r.run};
    const context_scope current{r.gpu};
    const device second{1};
    const stream there{second};
    pinned_buffer<int> value{there, 1};
    fill(there, value, 7);
    context{second}.synchronize();
    CHECK(value[0] == 7);
    CHECK(!r.stream.query());
    CHECK(test::current_context() == context{r.gpu}.native());
}

DRIVER_TEST("objects work, and die, in any order on a thread with no context") {
    std::optional<test::rig> r{std::in_place};
    auto add = r->run.add;
    device_buffer<int> values{r->stream, 2};
    fill(r->stream, values, 1);
    r.reset();
    std::vector<int> seen;
    std::jthread{[&seen, kernel = std::move(add), buffer = std::move(values)]() mutable {
        launch(buffer.stream(), kernel, {.block = 2}, buffer, buffer, 2, 2U);
        seen = test::contents(buffer.stream(), buffer);
        buffer = {};
        CHECK(test::current_context() == nullptr);
    }}.join();
    CHECK(seen == std::vector{3, 3});
}

SIM_TEST("threads that start at once share one context and one pool") {
    {
        std::vector<std::jthread> threads;
        threads.reserve(16);
        for (int i = 0; i < 16; ++i) {
            threads.emplace_back([] { device_buffer<int>{stream{device{0}}, 1}; });
        }
    }
    CHECK(test::sim().live().contexts == 1);
    CHECK(test::sim().live().pools == 1);
}

SIM_TEST("a driver error tells the function, the code, and a retry from a restart") {
    const test::rig r;
    test::sim().fail("cuEventCreate", 1, CUDA_ERROR_OUT_OF_MEMORY);
    const error full = error_from([&] { event{r.gpu}; });
    CHECK(full.function() == "cuEventCreate");
    CHECK(full.code() == driver_code(CUDA_ERROR_OUT_OF_MEMORY));
    CHECK(mentions(full, "creating an event on device 0"));
    CHECK(full.is_out_of_memory());
    CHECK(!full.context_lost());

    test::sim().fault(0);
    const error lost = error_from([&] { r.stream.synchronize(); });
    CHECK(lost.context_lost());
    CHECK(!lost.is_out_of_memory());
}

SIM_TEST("what fails in a destructor goes to the error handler") {
    const device gpu{0};
    CUstream handle = nullptr;
    {
        const stream dropped{gpu};
        handle = dropped.native();
        test::sim().fail("cuStreamDestroy");
    }
    gpu.drain();
    const std::vector<std::string> reported = test::take_reported();
    REQUIRE(reported.size() == 1);
    CHECK(mentions(reported[0], "cuStreamDestroy"));
    CHECK(api::cuStreamDestroy(handle) == CUDA_SUCCESS);
}

}  // namespace stream_test
}  // namespace
