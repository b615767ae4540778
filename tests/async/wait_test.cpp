// Awaiting the GPU.
#include <cudrive/async.hpp>

#include "support/capture.hpp"
#include "support/loops.hpp"
#include "support/process.hpp"
#include "support/rig.hpp"
#include "support/simulator.hpp"
#include "support/test.hpp"

#include <atomic>
#include <future>
#include <optional>
#include <thread>
#include <vector>

namespace {
namespace wait_test {

using namespace cudrive;
using namespace std::chrono_literals;
using test::error_from;
using test::mentions;

task<int> count_up(stream on, const test::kernels& run, int rounds, bool by_event = false) {
    pinned_buffer<int> value{stream{on.context()}, 1};
    value[0] = 0;
    for (int i = 1; i <= rounds; ++i) {
        launch(on, run.add, {}, value.span(), value.span(), 1, 1U);
        if (by_event) {
            co_await on.record();
        } else {
            co_await on;
        }
        if (value[0] != i) break;
    }
    co_return value[0];
}

DRIVER_TEST("results are there when a wait ends, on every kind of stream") {
    const test::rig r;
    const test::foreign_context foreign{r.gpu};
    const std::vector streams{
        r.stream, stream::borrow(r.other.native()), stream::borrow(r.gpu, nullptr),
        stream::borrow(r.gpu, CU_STREAM_PER_THREAD), stream{foreign.borrowed()}};
    for (const wait_policy policy : {wait_policy{}, wait_policy::always_sleep()}) {
        std::vector<task<int>> jobs;
        for (const stream& each : streams) {
            jobs.push_back(count_up(each, r.run, 50));
            jobs.push_back(count_up(each, r.run, 50, true));
        }
        run_loop loop{policy};
        CHECK(sync_wait(loop, when_all(std::move(jobs))) == std::vector<int>(10, 50));
    }
    CHECK(test::current_context() == nullptr);
}

DRIVER_TEST("a steady launch-and-await loop allocates nothing, and stays on the fast path") {
    const test::rig r;
    const auto steady = [&]() -> task<std::size_t> {
        {
            const test::gate gate{r.stream, r.run};  // so that the first wait really suspends
            co_await wait(r.stream, 20ms);
        }
        co_await r.stream;
        const std::size_t before = test::allocations();
        for (int i = 0; i < 3000; ++i) {
            launch(r.stream, r.run.nothing, {});
            co_await r.stream;
        }
        co_return test::allocations() - before;
    };
    const std::stop_source stop;
    CHECK(sync_wait(steady(), stop.get_token()) == 0);
    if (!test::simulated()) return;
    CHECK(test::sim().calls("cuEventRecord") == 3002);
    CHECK(test::sim().calls("cuEventCreate") == 2);  // one flushes what the gate might print
    CHECK(test::sim().calls("cuStreamWriteValue32") == 0);
    CHECK(test::sim().calls("cuCtxPushCurrent") < 30);
    CHECK(test::sim().calls("cuStreamGetId") < 10);
}

SIM_TEST("tasks whose streams finish together keep their turns, whichever streams they await") {
    const test::rig r;
    run_loop loop;
    std::vector<int> turns;
    const auto take_turns = [&](int who, stream first, stream second) -> task<> {
        co_await first;
        turns.push_back(who);
        co_await second;
        turns.push_back(who);
    };
    const test::gate early{r.stream, r.run};
    r.other.wait(r.stream);
    const auto one = test::started(loop, take_turns(1, r.stream, r.other));
    const auto two = test::started(loop, take_turns(2, r.other, r.stream));
    r.other.wait(r.stream);
    const event halfway = r.other.record();
    const test::gate late{r.stream, r.run};
    r.other.wait(r.stream);

    early.open();
    halfway.synchronize();
    loop.poll();
    late.open();
    r.stream.synchronize();
    r.other.synchronize();
    loop.poll();
    CHECK(turns == std::vector{1, 2, 1, 2});
}

DRIVER_TEST("a wait times out or is stopped, and the work goes on") {
    const test::rig r;
    const test::gate gate{r.stream, r.run};
    const event point = r.stream.record();
    pinned_buffer<int> result{r.stream, 1};
    {
        device_buffer<int> dropped{r.stream, 1};
        fill(r.stream, dropped, 5);
        copy(r.stream, dropped, result);
        CHECK(sync_wait(wait(r.stream, 1ms)) == wait_status::timed_out);
    }
    CHECK(sync_wait(wait(point, std::chrono::system_clock::now() + 1ms)) == wait_status::timed_out);

    run_loop loop;
    const std::stop_source stop;
    auto by_own = test::started(loop, wait(point, 1h, stop.get_token()));
    auto by_task = test::started(loop, wait(r.stream, 1h), stop.get_token());
    auto by_both = test::started(loop, wait(point, stop.get_token()), stop.get_token());
    auto plain = test::started(loop, r.stream, stop.get_token());
    auto patient = test::started(loop, wait(r.stream, 1h));
    (void)test::started(loop, r.stream);  // destroyed while suspended
    stop.request_stop();
    CHECK(test::finish(loop, by_own) == wait_status::stopped);
    CHECK(test::finish(loop, by_both) == wait_status::stopped);
    CHECK_THROWS_AS(test::finish(loop, by_task), cancelled);
    CHECK_THROWS_AS(test::finish(loop, plain), cancelled);

    const auto keep_asking = [&]() -> task<> {
        wait_status status = wait_status::timed_out;
        for (int i = 0; i < 10'000 && status != wait_status::done; ++i) {
            status = co_await wait(r.stream, 1h);
        }
    };
    CHECK_THROWS_AS(sync_wait(keep_asking(), stop.get_token()), cancelled);

    gate.open();
    CHECK(test::finish(loop, patient) == wait_status::done);
    CHECK(result[0] == 5);
    CHECK(sync_wait(wait(point, 0ms)) == wait_status::done);
}

DRIVER_TEST("a wait covers the work before it, and none after") {
    const test::rig r;
    run_loop loop;
    const test::gate first{r.stream, r.run};
    const event point = r.stream.record();
    auto early = test::started(loop, r.stream);
    const test::gate second{r.stream, r.run};
    auto late = test::started(loop, r.stream);
    first.open();
    test::finish(loop, early);
    sync_wait(loop, point);
    CHECK(!late.done());
    CHECK(sync_wait(when_any(r.stream, r.other)).index() == 1);
}

SIM_TEST("the events of abandoned waits are reused, and end no other wait") {
    const test::rig r;
    run_loop loop;
    const test::gate gate{r.stream, r.run};
    const test::gate other_gate{r.other, r.run};
    for (int i = 0; i < 1000; ++i) (void)test::started(loop, r.stream);
    CHECK(test::sim().calls("cuEventCreate") == 1);
    std::vector<task<>> waiting(100);
    for (task<>& each : waiting) each = test::started(loop, r.other);
    gate.open();
    r.stream.synchronize();
    loop.poll();
    CHECK(std::ranges::none_of(waiting, &task<>::done));
}

DRIVER_TEST("a slow host call on one stream does not delay waits on another") {
    const test::rig r;
    std::promise<void> release;
    host_call(r.stream, [gate = release.get_future()] { gate.wait_for(30s); });
    CHECK(sync_wait(count_up(r.other, r.run, 20)) == 20);
    CHECK(!r.stream.query());
    release.set_value();
    sync_wait(r.stream);
}

DRIVER_TEST("waiting never disturbs a global capture, and a capturing stream is refused") {
    if (test::isolated()) return;
    const test::rig r;
    test::capture capture{r.stream};
    launch(r.stream, r.run.nothing, {});
    std::jthread{[&] {
        for (const bool by_event : {false, true}) {
            launch(r.other, r.run.dawdle, {}, 80'000'000ULL);
            CHECK(sync_wait(count_up(r.other, r.run, 2, by_event)) == 2);
        }
    }}.join();
    const unsigned line = __LINE__ + 1;
    const auto awaiting = [&]() -> task<> { co_await r.stream; };
    const error e = error_from([&] { sync_wait(awaiting()); });
    CHECK(mentions(e, "being captured"));
    CHECK(e.where().line() == line);
    CHECK(capture.end() == 1);
}

void check_fault_reaches_all(wait_policy policy) {
    const test::rig r;
    run_loop loop{policy};
    const test::gate gate{r.stream, r.run};
    launch(r.stream, r.run.crash, {});
    std::vector<stream> streams;
    for (int i = 0; i < 10; ++i) streams.emplace_back(r.gpu).wait(r.stream);

    int lost = 0;
    const auto waiter = [&](stream on, bool by_event) -> task<> {
        try {
            if (by_event) co_await on.record();
            if (!by_event) co_await on;
        } catch (const error& e) {
            lost += e.context_lost() ? 1 : 0;
        }
    };
    std::vector<task<>> jobs;
    jobs.reserve(101);
    for (std::size_t i = 0; i < 100; ++i) jobs.push_back(waiter(streams[i % 10], i % 10 == 0));
    const auto trigger = [&]() -> task<> {
        co_await sleep_for(150ms);
        gate.open();
    };
    jobs.push_back(trigger());
    sync_wait(loop, when_all(std::move(jobs)));
    CHECK(lost == 100);
    CHECK(error_from([&] { sync_wait(r.other); }).context_lost());
}

// The bound on how late a fault is seen follows from this, and no clock is needed to check it.
static_assert(detail::scheduler::longest_gap * 2 < 100ms);

DRIVER_TEST("a kernel that traps fails 100 waiters who are asleep") {
    if (test::not_for_memcheck("it traps on purpose")) return;
    if (test::isolated()) return;
    check_fault_reaches_all({.spin = 0ms, .longest_sleep = 1h});
}

DRIVER_TEST("a kernel that traps fails 100 waiters who are spinning") {
    if (test::not_for_memcheck("it traps on purpose")) return;
    if (test::isolated()) return;
    check_fault_reaches_all(wait_policy::always_spin());
}

SIM_TEST("a fault on one device leaves waits on another alone") {
    const test::rig r;
    const stream healthy{device{1}};
    const test::gate gate{r.stream, r.run};
    const test::gate healthy_gate{healthy, r.run};
    run_loop loop;
    auto doomed = test::started(loop, r.stream);
    auto fine = test::started(loop, healthy);
    test::sim().fault(0);
    CHECK(error_from([&] { test::finish(loop, doomed); }).context_lost());
    CHECK(!fine.done());
    healthy_gate.open();
    test::finish(loop, fine);
}

DRIVER_TEST("another library's coroutine is served by the background thread, or an executor") {
    const test::rig r;
    test::loop_thread executor;
    std::promise<void> ended;
    const test::gate gate{r.stream, r.run};
    const auto post = [&](std::coroutine_handle<> handle) { executor.loop.post(handle); };
    const auto refuse = [](std::coroutine_handle<>) { throw std::runtime_error{"full"}; };
    const auto coroutine = [&]() -> test::foreign {
        const wait_status first = co_await wait(r.stream, 1ms);
        CHECK(first == wait_status::timed_out);
        CHECK(background_loop().running_in_this_thread());
        gate.open();
        co_await r.stream;
        const int counted = co_await count_up(r.other, r.run, 3);
        CHECK(counted == 3);

        co_await via(post, r.stream);
        CHECK(executor.loop.running_in_this_thread());
        const int more = co_await via(post, count_up(r.other, r.run, 2));
        CHECK(more == 2);
        CHECK(executor.loop.running_in_this_thread());
        std::string refusal;
        try {
            co_await via(refuse, sleep_for(1ms));
        } catch (const std::runtime_error& e) {
            refusal = e.what();
        }
        CHECK(refusal == "full");
        background_loop().post([&] { ended.set_value(); });
    };
    coroutine();
    CHECK(ended.get_future().wait_for(30s) == std::future_status::ready);
    sync_wait(
        []() -> task<> { co_await resume_on(background_loop()); }());  // set_value has returned
}

}  // namespace wait_test
}  // namespace
