#include <cudrive/api/driver.hpp>
#include <cudrive/async/sync_wait.hpp>
#include <cudrive/async/wait.hpp>
#include <cudrive/gpu.hpp>

#include "callback/on_destruction.hpp"
#include "callback/threads.hpp"
#include "support/kernels.hpp"
#include "support/process.hpp"
#include "support/simulator.hpp"
#include "support/test.hpp"

#include <atomic>
#include <memory>
#include <stdexcept>
#include <string>
#include <thread>
#include <utility>
#include <vector>

namespace {
namespace host_call_test {

using cudrive::host_call;

struct fate {
    /// A move-only closure that records here what becomes of it.
    auto closure() {
        return [this, only = std::make_unique<int>(1),
                end = test::on_destruction([this] { ++destroyed; })] { calls += *only; };
    }

    std::atomic<int> calls = 0;
    std::atomic<int> destroyed = 0;
};

void settle(const cudrive::stream& stream) {
    stream.synchronize();
    stream.device().drain();
}

DRIVER_TEST("host_call: it runs once, in stream order, and is destroyed once") {
    const cudrive::stream stream{cudrive::device{0}};
    const test::kernels loaded{stream.context()};
    fate seen;
    std::string order;
    const test::gate held{stream, loaded};
    host_call(stream, [&] { order += 'a'; });
    host_call(stream, seen.closure());
    host_call(stream, [&] { order += 'b'; });
    CHECK(seen.calls == 0);
    CHECK(seen.destroyed == 0);
    held.open();
    REQUIRE(test::eventually([&] { return seen.destroyed > 0; }));
    settle(stream);
    CHECK(seen.calls == 1);
    CHECK(seen.destroyed == 1);
    CHECK(order == "ab");
}

SIM_TEST("host_call: a closure that the driver turns down is destroyed once") {
    const cudrive::stream stream{cudrive::device{0}};
    fate seen;
    test::sim().fail("cuStreamAddCallback");
    CHECK(test::error_from([&] { host_call(stream, seen.closure()); }).function() ==
          "cuStreamAddCallback");
    stream.device().drain();
    CHECK(seen.destroyed == 1);
    settle(stream);
    CHECK(seen.calls == 0);
    CHECK(seen.destroyed == 1);
}

DRIVER_TEST("host_call: if the context faults first, it is destroyed once without running") {
    if (test::not_for_memcheck("it traps on purpose")) return;
    if (test::isolated()) return;
    const cudrive::stream stream{cudrive::device{0}};
    const test::kernels loaded{stream.context()};
    fate queued;
    const test::gate held{stream, loaded};
    cudrive::launch(stream, loaded.crash, {});
    host_call(stream, queued.closure());
    held.open();
    CHECK(test::error_from([&] { stream.synchronize(); }).context_lost());
    CHECK(test::eventually([&] { return queued.destroyed > 0; }));

    // Whether the driver still takes one or not, it must neither run nor leak.
    fate afterwards;
    try {
        host_call(stream, afterwards.closure());
    } catch (const cudrive::error& refused) {
        CHECK(refused.context_lost());
    }
    CHECK(test::eventually([&] { return afterwards.destroyed > 0; }));
    stream.device().drain();
    CHECK(queued.calls + afterwards.calls == 0);
    CHECK(queued.destroyed + afterwards.destroyed == 2);
}

DRIVER_TEST("host_call: its captures may own its stream, and are released off the driver thread") {
    const cudrive::device gpu{0};
    std::atomic<cudrive::detail::os::thread_id> runner;
    std::atomic<cudrive::detail::os::thread_id> destroyer;
    {
        const cudrive::stream stream{gpu};
        const auto calls_cuda = [&] {
            CHECK_NOTHROW((void)gpu.free_memory());
            destroyer = cudrive::detail::os::this_thread();
        };
        host_call(stream, [&, stream, on_device = cudrive::device_buffer<int>{stream, 64},
                           pinned = cudrive::pinned_buffer<int>{stream, 64},
                           event = stream.record(), end = test::on_destruction(calls_cuda)] {
            runner = cudrive::detail::os::this_thread();
        });
    }
    REQUIRE(test::eventually([&] { return destroyer.load() != cudrive::detail::os::thread_id{}; }));
    gpu.drain();
    CHECK(runner.load() != cudrive::detail::os::thread_id{});
    CHECK(destroyer.load() != runner.load());
    if (test::simulated()) CHECK(test::sim().live().device_allocations == 0);
}

DRIVER_TEST("host_call: an exception goes to the error handler, and the stream goes on") {
    const cudrive::stream stream{cudrive::device{0}};
    fate thrower;
    fate next;
    host_call(stream, [kept = thrower.closure()] { throw std::runtime_error{"boom"}; });
    host_call(stream, next.closure());
    REQUIRE(test::eventually([&] { return next.destroyed > 0; }));
    settle(stream);
    CHECK(thrower.destroyed == 1);
    CHECK(next.calls == 1);
    CHECK(test::take_reported() == std::vector<std::string>{"boom"});
}

DRIVER_TEST("host_call: CUDA calls inside are refused before they can deadlock") {
    const cudrive::device gpu{0};
    const cudrive::stream stream{gpu};
    fate nested;
    fate last;
    host_call(stream, [&] { stream.synchronize(); });
    host_call(stream, [&] { cudrive::sync_wait(stream); });
    host_call(stream, [&] { (void)cudrive::device_buffer<int>{stream, 1}; });
    host_call(stream, [&] { (void)cudrive::stream{gpu}; });
    host_call(stream, [&] { gpu.drain(); });
    host_call(stream, [&] { host_call(stream, nested.closure()); });
    host_call(stream, last.closure());
    REQUIRE(test::eventually([&] { return last.destroyed > 0; }));
    settle(stream);
    const auto reported = test::take_reported();
    CHECK(reported.size() == 6);
    for (const std::string& each : reported) CHECK(test::mentions(each, "driver callback"));
    CHECK(nested.calls == 0);
    CHECK(nested.destroyed == 1);
}

DRIVER_TEST("host_call: none is lost or repeated when streams die and their handles are reused") {
    const cudrive::device gpu{0};
    std::vector<fate> all(200);
    test::together(4, [&](int thread) {
        for (auto i = static_cast<std::size_t>(thread); i < all.size(); i += 4) {
            host_call(cudrive::stream{gpu}, all[i].closure());
        }
    });
    for (const fate& each : all) {
        REQUIRE(test::eventually([&] { return each.destroyed > 0; }));
        CHECK(each.calls == 1);
        CHECK(each.destroyed == 1);
    }
}

}  // namespace host_call_test
}  // namespace
