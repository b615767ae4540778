#include <cudrive/health.hpp>

#include "callback/threads.hpp"
#include "support/process.hpp"
#include "support/rig.hpp"
#include "support/simulator.hpp"
#include "support/test.hpp"

#ifndef _WIN32
#include <sys/wait.h>
#include <unistd.h>
#endif

#include <array>
#include <atomic>
#include <chrono>
#include <csignal>
#include <cstdint>
#include <cstdlib>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

namespace {
namespace health_test {

using namespace cudrive;
using namespace std::chrono_literals;
using test::error_from;
using test::eventually;
using test::mentions;
using kind = health_event_kind;

constexpr health_event bad_address{kind::xid_error, 31};

void ignore(const health_event& /*event*/) {}

/// The feed's next event, which must come within 20 seconds.
health_event next(const feed<health_event>& events) {
    std::optional<health_event> taken;
    REQUIRE(eventually([&] { return (taken = events.try_next()).has_value(); }));
    return *taken;
}

SIM_TEST("health: each reading is the device's own, and empty where it does not tell") {
    SUBCASE("a whole GPU") {}
    SUBCASE("a MIG instance") {
        test::reset_sim({.mig_instances = true});
    }
    const health hot{.utilization = {{97, 41}},
                     .memory = {{.total = 80ULL << 30U, .used = 5ULL << 30U, .free = 7}},
                     .temperature_celsius = 88,
                     .power_watts = 699.125,
                     .power_limit_watts = 700,
                     .sm_clock_mhz = 1200,
                     .max_sm_clock_mhz = 1980,
                     .memory_clock_mhz = 2619,
                     .performance_state = 2,
                     .throttling = {{throttle_reason::power_cap, throttle_reason{1U << 20U}}},
                     .corrected_ecc_errors = 1ULL << 40U,
                     .uncorrected_ecc_errors = 3};
    test::sim().set_health(0, {});
    test::sim().set_health(1, hot);
    CHECK(read_health(device{1}) == hot);
    CHECK(read_health(device{0}) == health{});
    CHECK(hot.throttling->describe() == "power cap, other");
    CHECK(hot.throttling->has(throttle_reason::power_cap));
    CHECK(!hot.throttling->has(throttle_reason::idle));

    test::sim().fail("nvmlDeviceGetPowerUsage");
    health partial = hot;
    partial.power_watts.reset();
    CHECK(read_health(device{1}) == partial);
    CHECK(test::sim().calls("nvmlInit") == 1);

    const feed events = health_events(device{1});
    test::sim().raise(1, bad_address);
    CHECK(next(events) == bad_address);
}

SIM_TEST("health: readings and events go on after a fault") {
    const test::rig r;
    const pinned_buffer<int> not_counted{r.stream, 1 << 20};
    const device_buffer<char> counted{r.stream, 1 << 20};
    r.stream.synchronize();
    test::sim().fault(0);
    CHECK(read_health(r.gpu).memory->used / (1 << 20) == 1);
    const feed events = health_events(r.gpu);
    test::sim().raise(0, bad_address);
    CHECK(next(events) == bad_address);
}

task<unsigned> first_xid(feed<health_event> events) {
    while (const auto event = co_await events.next()) {
        if (event->kind == kind::xid_error) co_return event->xid;
    }
    co_return 0;
}

SIM_TEST("health: each kind of event arrives in order, and only from its own device") {
    const feed own = health_events(device{1});
    const feed other = health_events(device{0});
    auto awaited = first_xid(health_events(device{1}));
    constexpr std::array<health_event, 6> all{{{kind::corrected_ecc_error},
                                               {kind::uncorrected_ecc_error},
                                               {kind::performance_state_change},
                                               bad_address,
                                               {kind::clock_change},
                                               {kind::power_source_change}}};
    for (const health_event& each : all) test::sim().raise(1, each);
    for (const health_event& each : all) CHECK(next(own) == each);
    CHECK(sync_wait(with_timeout(std::move(awaited), 20s)) == 31U);
    test::sim().raise(0, {kind::xid_error, 79});
    CHECK(next(other).xid == 79);
}

SIM_TEST("health: a callback may call CUDA, throw, subscribe and unsubscribe") {
    const device gpu{0};
    std::optional<feed<health_event>> inner;
    std::atomic<int> calls = 0;
    subscription outer;
    outer = on_health_event(gpu, [&, owned = std::make_unique<int>(1)](const health_event&) {
        stream{gpu}.synchronize();
        inner = health_events(gpu);
        outer.reset();
        calls += *owned;
        throw std::runtime_error{"from a callback"};
    });
    test::sim().raise(0, {kind::clock_change});
    REQUIRE(eventually([&] { return calls == 1; }));
    test::sim().raise(0, bad_address);
    CHECK(next(*inner) == bad_address);
    CHECK(calls == 1);
    CHECK(test::take_reported() == std::vector<std::string>{"from a callback"});
}

SIM_TEST("health: with no subscriber the thread sleeps, and what happens meanwhile is not kept") {
    const device gpu{0};
    CHECK(on_health_event(gpu, ignore).reset());
    REQUIRE(eventually([] { return test::sim().calls("nvmlEventSetFree") == 1; }));
    const auto waits = test::sim().calls("nvmlEventSetWait");
    test::sim().raise(0, {kind::clock_change});
    std::this_thread::sleep_for(20ms);
    CHECK(test::sim().calls("nvmlEventSetWait") == waits);

    const feed events = health_events(gpu);
    test::sim().raise(0, bad_address);
    CHECK(next(events) == bad_address);
}

SIM_TEST("health: a failed subscription throws, and the next one works") {
    for (const char* step :
         {"nvmlInit", "nvmlDeviceGetHandleByUUID", "nvmlDeviceGetSupportedEventTypes",
          "nvmlEventSetCreate", "nvmlDeviceRegisterEvents"}) {
        test::sim().fail(step);
        const error failure = error_from([] { (void)health_events(device{0}); });
        CHECK(failure.code() == std::error_code{999, nvml_category()});
        CHECK(failure.function() == step);
        CHECK(mentions(failure, "subscribing to health events on device 0"));
    }
    CHECK(test::sim().calls("nvmlEventSetFree") == 1);

    test::sim().fail("nvmlEventSetWait");
    const feed events = health_events(device{0});
    test::sim().raise(0, bad_address);
    CHECK(next(events) == bad_address);
    const auto reported = test::take_reported();
    REQUIRE(reported.size() == 1);
    CHECK(mentions(reported[0], "nvmlEventSetWait"));

    test::reset_sim({.health_events = false});
    CHECK(error_from([] { (void)health_events(device{0}); }).code() ==
          std::errc::operation_not_supported);
    CHECK(read_health(device{0}).temperature_celsius.has_value());
}

SIM_TEST("health: a lost GPU is told once, and its readings throw") {
    const feed events = health_events(device{0});
    test::sim().raise(0, {kind::gpu_lost});
    CHECK(next(events).kind == kind::gpu_lost);
    const auto waits = test::sim().calls("nvmlEventSetWait");
    REQUIRE(eventually([&] { return test::sim().calls("nvmlEventSetWait") > waits + 1; }));
    CHECK(!events.try_next());
    CHECK(error_from([] { (void)read_health(device{0}); }).context_lost());
    CHECK(read_health(device{1}).temperature_celsius.has_value());
}

TEST_CASE("health: without NVML its calls throw an error that says so, and the rest works") {
    if (test::isolated({.env = {"CUDRIVE_NVML_LIBRARY=/nowhere/lib.so"}, .own_driver = true}))
        return;
    CHECK(!detail::nvml::Init_v2.available());  // before the simulator can take its place
    (void)test::sim();
    const device gpu{0};
    for (const error& failure : {error_from([&] { (void)read_health(gpu); }),
                                 error_from([&] { (void)health_events(gpu); })}) {
        CHECK(failure.code() == loader_errc::wrong_override);
        CHECK(mentions(failure, "CUDRIVE_NVML_LIBRARY"));
    }
    CHECK(stream{gpu}.query());
}

/// Whether the case cannot run, and has been reported as skipped.
bool lacks_nvml(bool or_events = true) {
    const bool absent = detail::nvml::Init_v2.failure() == loader_errc::library_not_found;
    const bool silent = or_events && test::windows && !test::simulated();
    if (absent || silent) test::skip(absent ? "NVML is not installed" : "NVML has no events here");
    return absent || silent;
}

DRIVER_TEST("health: a subscriber allows a clean fork and exit") {
    if (lacks_nvml() || test::isolated({.env = {"LSAN_OPTIONS=detect_leaks=0"}})) return;
    const device gpu{0};
    static subscription lasting = on_health_event(gpu, ignore);
    static const feed events = health_events(gpu);
#ifndef _WIN32
    const pid_t child = fork();
    if (child == 0) {
        const bool told = mentions(error_from([&] { (void)read_health(gpu); }), "fork") &&
                          mentions(error_from([&] { (void)health_events(gpu); }), "fork");
        lasting.reset();
        if (test::under_memcheck()) std::_Exit(told ? 0 : 1);
        std::exit(told ? 0 : 1);  // NOLINT(concurrency-mt-unsafe)
    }
    int status = -1;
    if (!eventually([&] { return waitpid(child, &status, WNOHANG) == child; }))
        kill(child, SIGKILL);
    CHECK(status == 0);
#endif
    CHECK(static_cast<bool>(lasting));
    if (test::simulated()) test::sim().raise(0, bad_address);
}

/// Rounds of 16 x 500 subscriptions, each of which must never be called after its reset.
struct churn {
    void round() {
        struct capture {
            bool alive = true;  // not atomic: the sanitizers watch it
            std::atomic<bool> called = false;
        };
        test::together(16, [&](int) {
            for (int pair = 0; pair < 500; ++pair) {
                const auto state = std::make_unique<capture>();
                subscription own = on_health_event(gpu, [this, mine = state.get()](const auto&) {
                    mine->called = true;
                    ++calls;
                    if (!mine->alive) ++wrong;
                });
                std::this_thread::yield();
                // Now and then one stays until it has been called, so that the two do meet.
                if (test::simulated() && pair % 250 == 0)
                    wrong += eventually([&] { return state->called.load(); }) ? 0 : 1;
                if (!own.reset()) ++wrong;
                state->alive = false;
            }
        });
        ++rounds;
    }

    device gpu{0};
    std::atomic<int> rounds = 0;
    std::atomic<int> calls = 0;
    std::atomic<int> wrong = 0;
};

SIM_TEST("health: 16 x 500 subscriptions during deliveries") {
    churn load;
    const std::jthread firing = test::repeating([] {
        test::sim().raise(0, {kind::clock_change});
        std::this_thread::sleep_for(50us);
    });
    load.round();
    CHECK(load.calls >= 32);
    CHECK(load.wrong == 0);
}

GPU_TEST("health: a real GPU's readings are plausible") {
    if (lacks_nvml(false)) return;
    const test::rig r;
    const device_buffer<char> taken{r.stream, 256 << 20};
    r.stream.synchronize();
    const health now = read_health(r.gpu);
    const test::outcome info = test::run({test::setting("CUDRIVE_INFO")});
    MESSAGE(info.output);
    CHECK(mentions(info.output, "    temperature: "));

    // All GPUs with memory of their own tell these. The rest are checked where they are told.
    REQUIRE((now.memory && now.temperature_celsius && now.sm_clock_mhz && now.max_sm_clock_mhz));
    CHECK(now.memory->total >= r.gpu.total_memory());
    CHECK(now.memory->total < r.gpu.total_memory() * 5 / 4);
    CHECK(now.memory->used >= taken.size());
    CHECK(now.memory->used + now.memory->free <= now.memory->total);
    const auto within = [](const auto& reading, double least, double most) {
        const auto value = static_cast<double>(reading.value_or(0));
        if (!reading) MESSAGE("a reading from ", least, " to ", most, " is not told");
        return !reading || (least <= value && value <= most);
    };
    CHECK(within(now.temperature_celsius, 5, 110));
    CHECK(within(now.power_watts, 1, 2000));
    CHECK(within(now.power_limit_watts, 10, 2000));
    CHECK(within(now.max_sm_clock_mhz, 500, 5000));
    CHECK(within(now.sm_clock_mhz, 100, 5000));
    CHECK(within(now.memory_clock_mhz, 100, 20000));
    CHECK(within(now.performance_state, 0, 15));
    CHECK(now.utilization.value_or(gpu_utilization{}).kernels_percent <= 100);
}

/// In a child, writes through a null pointer and gives true.
bool faults_in_child() {
    if (!test::is_child()) return false;
    const test::rig r;
    launch(r.stream, r.run.mix, {}, char{}, test::wide{}, static_cast<double*>(nullptr));
    CHECK(error_from([&] { r.stream.synchronize(); }).code() ==
          driver_code(CUDA_ERROR_ILLEGAL_ADDRESS));
    return true;
}

/// Such as "8/31 16/0 ", for the log.
std::string describe(const feed<health_event>& events) {
    std::string text;
    while (const auto each = events.try_next())
        text += detail::concat(static_cast<std::uint64_t>(each->kind), "/", each->xid, " ");
    return text;
}

GPU_TEST("health: a real Xid 31 from another process reaches a coroutine") {
    if (test::not_for_memcheck("it faults") || lacks_nvml() || faults_in_child()) return;
    const device gpu{0};
    // So that the event comes to a set that follows one which was freed.
    CHECK(on_health_event(gpu, ignore).reset());
    std::this_thread::sleep_for(300ms);

    const feed all = health_events(gpu);
    auto awaited = first_xid(health_events(gpu));
    (void)test::isolated();
    const unsigned xid = sync_wait(with_timeout(std::move(awaited), 20s)).value_or(0);
    MESSAGE("the first Xid was ", xid, "; kinds and Xids: ", describe(all));
    CHECK(xid == 31);
}

GPU_TEST("health: 16 x 500 subscriptions while real events are delivered") {
    if (test::not_for_memcheck("it faults") || lacks_nvml() || faults_in_child()) return;
    churn load;
    const feed all = health_events(load.gpu);
    int faults = 0;
    {
        const std::jthread churning = test::repeating([&] { load.round(); });
        // An event can fall between two rounds.
        for (; faults < 2 || (load.calls == 0 && faults < 6); ++faults) (void)test::isolated();
    }
    MESSAGE(load.rounds.load(), " rounds, ", faults, " faults, ", load.calls.load(),
            " calls; kinds and Xids: ", describe(all));
    CHECK(load.calls > 0);
    CHECK(load.wrong == 0);
}

}  // namespace health_test
}  // namespace
