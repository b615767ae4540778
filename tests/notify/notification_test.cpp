// Device notifications, the driver's log, and the explanations that errors take from it.
#include <cudrive/api/driver.hpp>
#include <cudrive/notify.hpp>

#include "callback/threads.hpp"
#include "notify/bad_launch.hpp"
#include "support/process.hpp"
#include "support/simulator.hpp"
#include "support/test.hpp"

#include <atomic>
#include <cstddef>
#include <string>
#include <thread>
#include <vector>

namespace {
namespace notification_test {

using cudrive::log_message;
using cudrive::notification;
using cudrive::subscription;

constexpr const char* registration = "cuDeviceRegisterAsyncNotification";

subscription add_bytes(const cudrive::device& gpu, std::size_t& sum) {
    return cudrive::on_notification(gpu,
                                    [&sum](const notification& n) { sum += n.bytes_over_budget; });
}

SIM_TEST("notification: a device's subscribers share one registration and hear only that device") {
    std::size_t first = 0;
    std::size_t second = 0;
    std::size_t elsewhere = 0;
    add_bytes(cudrive::device{0}, first).reset();
    const subscription a = add_bytes(cudrive::device{0}, first);
    const subscription b = add_bytes(cudrive::device{0}, second);
    const subscription c = add_bytes(cudrive::device{1}, elsewhere);
    constexpr std::size_t beyond_32_bits = std::size_t{5} << 32U;
    test::sim().over_budget(0, beyond_32_bits);
    test::sim().over_budget(1, 7);
    CHECK(first == beyond_32_bits);
    CHECK(second == beyond_32_bits);
    CHECK(elsewhere == 7);
    CHECK(test::sim().calls(registration) == 2);
}

SIM_TEST("notification: an unknown kind is passed on, without another kind's payload") {
    std::vector<notification> heard;
    const subscription own = cudrive::on_notification(
        cudrive::device{0}, [&](const notification& n) { heard.push_back(n); });
    test::sim().over_budget(0, 1);
    test::sim().prepare_notification(0, 99, 123)();
    REQUIRE(heard.size() == 2);
    CHECK(heard[0].kind == cudrive::notification_kind::over_budget);
    CHECK(static_cast<int>(heard[1].kind) == 99);
    CHECK(heard[1].bytes_over_budget == 0);
}

SIM_TEST("notification: a late call from the driver is harmless") {
    std::size_t sum = 0;
    subscription own = add_bytes(cudrive::device{0}, sum);
    const auto late = test::sim().prepare_notification(0, 1, 100);
    own.reset();
    late();

    test::reset_sim();
    own = add_bytes(cudrive::device{0}, sum);
    late();  // its id stands for a registration that is gone, not for the new one
    test::sim().over_budget(0, 1);
    CHECK(sum == 1);
}

SIM_TEST("notification: a first registration from inside a notification is put off") {
    const cudrive::device other{1};
    std::size_t sum = 0;
    int lines = 0;
    subscription inner;
    subscription logger;
    const subscription outer =
        cudrive::on_notification(cudrive::device{0}, [&](const notification&) {
            inner = add_bytes(other, sum);
            logger = cudrive::on_log([&](const log_message&) { ++lines; });
        });
    test::sim().over_budget(0, 1);
    cudrive::device{0}.drain();
    other.drain();
    test::sim().over_budget(1, 7);
    cudrive::sim::simulator::log("hello");
    CHECK(sum == 7);
    CHECK(lines == 1);
    CHECK(test::sim().calls(registration) == 2);
}

#if CUDA_VERSION >= 12040
SIM_TEST("notification: a first registration from inside a raw callback is put off too") {
    struct shared {
        cudrive::device other{1};
        std::size_t sum = 0;
        subscription inner;
    } state;
    const CUasyncCallback subscribe = [](auto*, void* user, auto) {
        auto& given = *static_cast<shared*>(user);
        given.inner = add_bytes(given.other, given.sum);
    };
    CUasyncCallbackHandle handle = nullptr;
    REQUIRE(cudrive::api::cuDeviceRegisterAsyncNotification(0, subscribe, &state, &handle) ==
            CUDA_SUCCESS);
    test::sim().over_budget(0, 1);
    state.other.drain();
    test::sim().over_budget(1, 7);
    CHECK(state.sum == 7);
}
#endif

SIM_TEST("notification: a failed registration leaves no subscriber, and the next one retries") {
    const cudrive::device gpu{0};
    std::size_t failed = 0;
    test::sim().fail(registration);
    const cudrive::error thrown = test::error_from([&] { (void)add_bytes(gpu, failed); });
    CHECK(thrown.function() == registration);
    CHECK(thrown.code() == cudrive::driver_code(CUDA_ERROR_UNKNOWN));

    std::size_t sum = 0;
    const subscription own = add_bytes(gpu, sum);
    test::sim().over_budget(0, 7);
    CHECK(sum == 7);
    CHECK(failed == 0);
}

SIM_TEST("notification: of racing first subscribers, only the one whose attempt fails throws") {
    const cudrive::device gpu{0};
    test::sim().fail(registration);
    std::size_t sum = 0;
    std::vector<subscription> held(8);
    std::atomic<int> failures = 0;
    test::together(8, [&](int i) {
        try {
            held[static_cast<std::size_t>(i)] = add_bytes(gpu, sum);
        } catch (const cudrive::error&) {
            ++failures;
        }
    });
    test::sim().over_budget(0, 1);
    CHECK(failures == 1);
    CHECK(sum == 7);
    CHECK(test::sim().calls(registration) == 2);
}

SIM_TEST("notification: a put-off registration that fails is reported, and retried by the next") {
    const cudrive::device other{1};
    std::size_t sum = 0;
    subscription inner;
    const subscription outer = cudrive::on_notification(
        cudrive::device{0}, [&](const notification&) { inner = add_bytes(other, sum); });
    test::sim().fail(registration);
    test::sim().over_budget(0, 1);
    other.drain();
    const auto reported = test::take_reported();
    REQUIRE(reported.size() == 1);
    CHECK(test::mentions(reported[0], registration));

    const subscription next = add_bytes(other, sum);
    test::sim().over_budget(1, 1);
    CHECK(sum == 2);
}

SIM_TEST("notification: a CUDA call inside is refused, and the exception stays out of the driver") {
    const cudrive::device gpu{0};
    std::size_t sum = 0;
    const subscription bad =
        cudrive::on_notification(gpu, [&](const notification&) { (void)gpu.name(); });
    const subscription good = add_bytes(gpu, sum);
    test::sim().over_budget(0, 7);
    CHECK(sum == 7);
    const auto reported = test::take_reported();
    REQUIRE(reported.size() == 1);
    CHECK(test::mentions(reported[0], "inside a driver callback"));
}

SIM_TEST("notification: a callback that resets itself may own a stream and a buffer") {
    const cudrive::device gpu{0};
    subscription own;
    own = cudrive::on_notification(
        gpu, [&, buffer = cudrive::device_buffer<int>{cudrive::stream{gpu}, 16}](
                 const notification&) { own.reset(); });
    CHECK(test::sim().live().device_allocations == 1);
    test::sim().over_budget(0, 1);
    gpu.drain();
    CHECK(test::eventually([] { return test::sim().live().device_allocations == 0; }));
    gpu.drain();
    const cudrive::stream reused{gpu};
    CHECK(test::sim().calls("cuStreamCreateWithPriority") == 2);  // with the library's own
}

SIM_TEST("notification: a driver too old names the version needed, and all else works") {
    if (test::isolated({.own_driver = true})) return;
    cudrive::sim::install({.driver_version = 12020});
    const cudrive::device gpu{0};
    const cudrive::stream stream{gpu};
    std::size_t sum = 0;

    // First from a driver thread, which may not even look the function up.
    subscription inner;
    cudrive::host_call(stream, [&] { inner = add_bytes(gpu, sum); });
    stream.synchronize();
    gpu.drain();
    CHECK(static_cast<bool>(inner));
    const auto reported = test::take_reported();
    REQUIRE(reported.size() == 1);
    CHECK(test::mentions(reported[0], "CUDA 12.4"));

    CHECK(test::mentions(test::error_from([&] { (void)add_bytes(gpu, sum); }), "CUDA 12.4"));
    CHECK(test::mentions(test::error_from([&] { (void)cudrive::notifications(gpu); }), "12.4"));
    CHECK(test::mentions(test::error_from([] { (void)cudrive::logs(); }), "CUDA 12.9"));

    test::sim().fail("cuDeviceGetName");
    const cudrive::error plain = test::error_from([&] { (void)gpu.name(); });
    CHECK(plain.function() == "cuDeviceGetName");
    CHECK(plain.explanation().empty());
    CHECK(!gpu.name().empty());
}

DRIVER_TEST("log: a callback hears a failing call on its thread, before the call returns") {
    const test::bad_launch bad;
    std::vector<log_message> lines;
    const auto caller = std::this_thread::get_id();
    subscription own = cudrive::on_log([&](const log_message& line) {
        if (std::this_thread::get_id() == caller) lines.push_back(line);
    });
    CHECK(bad.raw() == CUDA_ERROR_INVALID_VALUE);
    REQUIRE(!lines.empty());
    CHECK(lines[0].level == cudrive::log_level::error);
    CHECK(!lines[0].text.empty());

    own.reset();
    const std::size_t heard = lines.size();
    CHECK(test::mentions(bad.typed().explanation(), lines[0].text));
    CHECK(lines.size() == heard);
}

DRIVER_TEST("log: subscribing may be the first use of the driver") {
    if (test::isolated()) return;
    std::atomic<int> lines = 0;
    const subscription own = cudrive::on_log([&](const log_message&) { ++lines; });
    const test::bad_launch bad;
    const int before = lines;
    CHECK(!bad.typed().explanation().empty());
    CHECK(lines > before);
}

SIM_TEST("log: a line loses its ending, and any level is passed on") {
    std::vector<log_message> lines;
    const subscription own = cudrive::on_log([&](const log_message& l) { lines.push_back(l); });
    cudrive::sim::simulator::log("careful\n", 1);
    cudrive::sim::simulator::log("", 9);
    REQUIRE(lines.size() == 2);
    CHECK(lines[0].text == "careful");
    CHECK(lines[0].level == cudrive::log_level::warning);
    CHECK(lines[1].text.empty());
    CHECK(static_cast<int>(lines[1].level) == 9);
}

DRIVER_TEST("log: what a callback does or throws leaves the failing call's error alone") {
    const test::bad_launch bad;
    const std::string expected{bad.typed().explanation()};
    const subscription own = cudrive::on_log([&](const log_message&) { (void)bad.gpu.name(); });
    CHECK(bad.typed().explanation() == expected);
    const auto reported = test::take_reported();
    REQUIRE(!reported.empty());
    CHECK(test::mentions(reported[0], "inside a driver callback"));
}

cudrive::error missing_kernel(const test::bad_launch& bad) {
    return test::error_from([&] { (void)cudrive::kernel<void()>{bad.loaded.code, "absent"}; });
}

DRIVER_TEST("explanation: an error never carries that of an earlier call") {
    const test::bad_launch bad;
    const std::string other{missing_kernel(bad).explanation()};
    const cudrive::error first = bad.typed();
    REQUIRE(!first.explanation().empty());
    CHECK(test::mentions(first, first.explanation()));
    CHECK(first.explanation() != other);

    CHECK(bad.raw() != CUDA_SUCCESS);
    CHECK(bad.typed().explanation() == first.explanation());
    CHECK(test::error_from([] { (void)cudrive::device{-1}; }).explanation().empty());
    CHECK(bad.raw() != CUDA_SUCCESS);
    CHECK(missing_kernel(bad).explanation() == other);
}

DRIVER_TEST("explanation: an error never carries that of another thread") {
    const test::bad_launch bad;
    const auto explain = [&](int which) {
        return std::string{(which % 2 == 0 ? bad.typed() : missing_kernel(bad)).explanation()};
    };
    const std::vector<std::string> expected{explain(0), explain(1)};
    REQUIRE(expected[0] != expected[1]);
    std::atomic<int> wrong = 0;
    test::together(8, [&](int i) {
        for (int round = 0; round < 100; ++round) {
            if (explain(i) != expected[static_cast<std::size_t>(i % 2)]) ++wrong;
        }
    });
    CHECK(wrong == 0);
}

SIM_TEST("explanation: another thread may fail and log in the middle of the call") {
    const test::bad_launch bad;
    const std::string expected{bad.typed().explanation()};
    const auto caller = std::this_thread::get_id();
    int interruptions = 0;
    const subscription own = cudrive::on_log([&](const log_message&) {
        if (std::this_thread::get_id() != caller) return;
        std::thread{[&] { (void)missing_kernel(bad); }}.join();
        ++interruptions;
    });
    CHECK(bad.typed().explanation() == expected);
    CHECK(interruptions == 1);
}

}  // namespace notification_test
}  // namespace
