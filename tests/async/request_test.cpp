// One request's own time limit, stop token, clean-up, failure and context.
#include <cudrive/async.hpp>
#include <cudrive/memory.hpp>

#include "support/loops.hpp"
#include "support/rig.hpp"
#include "support/simulator.hpp"
#include "support/test.hpp"

#include <atomic>
#include <coroutine>
#include <exception>
#include <latch>
#include <memory>
#include <stdexcept>
#include <string>
#include <thread>
#include <tuple>
#include <vector>

namespace {
namespace request_test {

using namespace cudrive;
using namespace std::chrono_literals;

task<std::unique_ptr<int>> serve(std::chrono::milliseconds work, int& cleaned_up) {
    std::exception_ptr stopped;
    try {
        co_await sleep_for(work);
    } catch (const cancelled&) {
        stopped = std::current_exception();
    }
    co_await shield(sleep_for(1ms));
    ++cleaned_up;
    if (stopped) co_await sleep_for(1h);
    co_return std::make_unique<int>(7);
}

TEST_CASE("a limited wait gives its result, or nothing once the work has cleaned up") {
    int cleaned_up = 0;
    const auto quick = sync_wait(with_timeout(serve(1ms, cleaned_up), 1h));
    CHECK((quick && **quick == 7));
    run_loop loop;
    auto slow = test::started(loop, with_timeout(serve(1h, cleaned_up), 200ms));
    CHECK(!test::finish(loop, slow));
    CHECK(cleaned_up == 2);

    const std::stop_source own;
    auto hung_up = test::started(loop, with_stop(serve(1h, cleaned_up), own.get_token()));
    std::jthread{[&] { own.request_stop(); }}.join();
    CHECK(!test::finish(loop, hung_up));
    CHECK(cleaned_up == 3);

    CHECK(sync_wait(with_timeout(sleep_for(1ms), 1h)));
    CHECK(!sync_wait(with_deadline(sleep_for(1h), std::chrono::system_clock::now() + 1ms)));
}

TEST_CASE("a limit tells its own stop from that of its task") {
    run_loop loop;
    const std::stop_source stop;
    auto timed = test::started(loop, with_timeout(sleep_for(1h), 1h), stop.get_token());
    auto by_both =
        test::started(loop, with_stop(sleep_for(1h), stop.get_token()), stop.get_token());
    stop.request_stop();
    CHECK_THROWS_AS((void)test::finish(loop, timed), cancelled);
    CHECK(!test::finish(loop, by_both));

    const auto nested = sync_wait(with_timeout(with_timeout(sleep_for(1h), 1ms), 1h));
    CHECK(nested == false);
    CHECK(!sync_wait(with_timeout(with_timeout(sleep_for(1h), 1h), 1ms)).has_value());
}

TEST_CASE("a deadline that has passed wins over an item that is ready") {
    const channel<int> items{1};
    REQUIRE(items.try_send(1));
    CHECK(!sync_wait(with_timeout(items.receive(), 0ms)));
    CHECK(items.try_receive() == 1);

    run_loop loop;
    auto waiting = test::started(loop, with_timeout(items.receive(), 20ms));
    REQUIRE(items.try_send(2));
    std::this_thread::sleep_for(25ms);
    CHECK(!test::finish(loop, waiting));
    CHECK(items.try_receive() == 2);

    const auto always_busy = [&]() -> task<> {
        for (int turn = 0;; ++turn) {
            co_await items.send(turn);
            co_await items.receive();
        }
    };
    CHECK(!sync_wait(with_timeout(always_busy(), 5ms)));
}

TEST_CASE("a result that came although the limit had passed is not lost") {
    std::latch begun{1};
    const auto work = [&](const std::stop_token& stop) {
        begun.count_down();
        return test::eventually([&] { return stop.stop_requested(); }) ? 3 : 0;
    };
    run_loop loop;
    const std::stop_source stop;
    auto job = test::started(loop, with_stop(offload(work), stop.get_token()));
    begun.wait();
    stop.request_stop();
    CHECK(test::finish(loop, job) == 3);
}

DRIVER_TEST("a stopped task can await the GPU under a shield") {
    const test::rig r;
    const test::gate gate{r.stream, r.run};
    CHECK(!sync_wait(with_timeout(r.stream, 1ms)));
    run_loop loop;
    const std::stop_source stop;
    stop.request_stop();
    auto shielded = test::started(loop, shield(r.stream), stop.get_token());
    sync_wait(loop, sleep_for(2ms));
    CHECK(!shielded.done());
    gate.open();
    test::finish(loop, shielded);
}

task<> count_after(std::chrono::milliseconds delay, int& count) {
    co_await sleep_for(delay);
    ++count;
}

task<> fail(std::string why) {
    throw std::runtime_error{why};
    co_return;
}

TEST_CASE("a spawned task can be stopped, and can fail, alone") {
    std::vector<std::string> heard;
    const auto note = [&](const std::exception_ptr& failure) {
        try {
            std::rethrow_exception(failure);
        } catch (const std::exception& e) {
            heard.emplace_back(e.what());
        }
    };
    const auto body = [&](scope& requests) -> task<int> {
        int served = 0;
        const std::stop_source hung_up;
        requests.spawn(fail("bad request"), {.on_failure = note});
        requests.spawn(count_after(1h, served), {.stop = hung_up.get_token(), .on_failure = note});
        requests.spawn(count_after(1h, served), {.stop = hung_up.get_token()});
        requests.spawn(count_after(5ms, served));
        co_await sleep_for(1ms);
        hung_up.request_stop();
        co_await requests.join();
        requests.spawn(count_after(1ms, served));
        co_await requests.join();
        co_return served;
    };
    CHECK(sync_wait(with_scope(body)) == 2);
    CHECK(heard == std::vector<std::string>{"bad request"});

    const auto strict = [](scope& requests) -> task<> {
        requests.spawn(fail("first"),
                       {.on_failure = [](auto failure) { std::rethrow_exception(failure); }});
        co_await sleep_for(1h);
    };
    CHECK_THROWS_WITH(sync_wait(with_scope(strict)), "first");
}

TEST_CASE("a join outlasts the tasks, also when the scope fails or is stopped or destroyed") {
    int outlived = 0;
    const auto user = [&](const std::shared_ptr<int>& local) -> task<> {
        const std::weak_ptr<int> watch = local;
        const detail::scope_exit at_end{[&] { outlived += watch.expired() ? 1 : 0; }};
        int cleaned_up = 0;
        co_await serve(1h, cleaned_up);
    };
    bool failing = false;
    bool went_on = false;
    const auto body = [&](scope& tasks) -> task<> {
        const auto local = std::make_shared<int>();
        tasks.spawn(user(local));
        if (failing) tasks.spawn(fail("child"));
        co_await tasks.join();
        went_on = true;
    };
    CHECK(!sync_wait(with_timeout(with_scope(body), 20ms)));
    {
        run_loop loop;
        const auto dropped = test::started(loop, with_scope(body));
        loop.poll();
    }
    failing = true;
    CHECK_THROWS_WITH(sync_wait(with_scope(body)), "child");
    {
        const auto stuck = [](scope& tasks) -> task<> {
            tasks.spawn(fail("unseen"));
            co_await shield(sleep_for(1h));
        };
        run_loop loop;
        const auto dropped = test::started(loop, with_scope(stuck));
        loop.poll();
    }
    CHECK(test::take_reported() == std::vector<std::string>{"unseen"});
    CHECK(outlived == 0);
    CHECK(!went_on);
}

TEST_CASE("offloaded functions that wait for offloads end, though all the helpers are taken") {
    constexpr int helpers = detail::blocking_pool::threads;
    std::atomic<int> begun{0};
    const auto inner = [] { return 1; };
    const auto middle = [&] { return sync_wait(offload(inner)); };
    const auto outer = [&] {
        ++begun;
        return test::eventually([&] { return begun >= helpers; }) ? sync_wait(offload(middle)) : 0;
    };
    CHECK(sync_wait(when_all(std::vector(helpers + 10, offload(outer)))) ==
          std::vector(helpers + 10, 1));
}

task<bool> is_current(CUcontext wanted) {
    const bool at_first = test::current_context() == wanted;
    co_await sleep_for(1ms);
    co_return (at_first && test::current_context() == wanted);
}

task<bool> works_in(context outer, context inner, run_loop& elsewhere) {
    bool right = test::current_context() == nullptr;
    const auto check = [&](CUcontext wanted) {
        right = right && test::current_context() == wanted;
    };
    {
        const context_scope first{outer};
        co_await sleep_for(1ms);
        check(outer.native());
        {
            const context_scope second{inner};
            co_await resume_on(elsewhere);
            check(inner.native());
            const auto [a, b] =
                co_await when_all(is_current(inner.native()), is_current(inner.native()));
            right = right && a && b;
        }
        check(outer.native());
        {
            const context_scope brief{inner};
        }
        co_await sleep_for(1ms);
        check(outer.native());
    }
    check(nullptr);
    co_await sleep_for(1ms);
    check(nullptr);
    co_return right;
}

DRIVER_TEST("a context scope belongs to its task and to those that it awaits, on any loop") {
    const device gpu{0};
    const test::foreign_context foreign{gpu};
    test::loop_thread elsewhere;
    run_loop loop;
    const auto all = sync_wait(loop, when_all(works_in(gpu, foreign.borrowed(), elsewhere.loop),
                                              works_in(foreign.borrowed(), gpu, elsewhere.loop),
                                              works_in(gpu, gpu, loop), is_current(nullptr)));
    CHECK(all == std::tuple{true, true, true, true});
    CHECK(test::current_context() == nullptr);
}

DRIVER_TEST("a context ends with its scope, however its task was resumed") {
    const device gpu{0};
    const test::foreign_context foreign{gpu};
    const auto after_child = [&]() -> task<bool> {
        {
            const context_scope current{gpu};
            co_await is_current(nullptr);
        }
        co_return test::current_context() == nullptr;
    };
    CHECK(sync_wait(after_child()));

    struct parking : std::suspend_always {
        void await_suspend(std::coroutine_handle<> caller) const { *parked = caller; }
        std::coroutine_handle<>* parked = nullptr;
    };
    std::coroutine_handle<> parked;
    const auto sleeper = [&]() -> task<> {
        const context_scope current{gpu};
        parking place;
        place.parked = &parked;
        co_await place;
    };
    const auto waker = [&]() -> task<bool> {
        const context_scope current{foreign.borrowed()};
        parked.resume();
        co_return test::current_context() == foreign.borrowed().native();
    };
    CHECK(std::get<1>(sync_wait(when_all(sleeper(), waker()))));
    CHECK(test::current_context() == nullptr);
}

DRIVER_TEST("a task that is destroyed inside its context scope disturbs no other") {
    const device gpu{0};
    const test::foreign_context foreign{gpu};
    const auto hold = [](context wanted) -> task<> {
        const context_scope current{wanted};
        co_await sleep_for(1h);
    };
    run_loop loop;
    task<> first = test::started(loop, hold(gpu));
    task<> second = test::started(loop, hold(gpu));
    const auto destroyer = [&]() -> task<bool> {
        const context_scope current{foreign.borrowed()};
        first = {};
        co_return co_await is_current(foreign.borrowed().native());
    };
    CHECK(sync_wait(loop, destroyer()));
    const context_scope plain{foreign.borrowed()};
    second = {};
    CHECK(test::current_context() == foreign.borrowed().native());
}

SIM_TEST("after a fault the handler hears of it once a device, and nothing counts as leaked") {
    static std::atomic<int> heard;
    heard = 0;
    const error_handler usual =
        set_error_handler([](const std::exception_ptr&) noexcept { ++heard; });
    for (const int ordinal : {0, 1}) {
        const device gpu{ordinal};
        const test::kernels run{gpu};
        stream::reserve(gpu, 110);
        const stream first{gpu};
        const test::gate gate{first, run};
        const memory_pool pool{gpu};
        const auto request = [&]() -> task<> {
            const stream own{gpu};
            const device_buffer<int> alone{own, 1};
            const device_buffer<int> shared{own, 1, pool};
            const pinned_buffer<int> pinned{own, 1};
            const managed_buffer<int> managed{own, 1};
            const event point = own.record();
            (void)own.native();
            shared.used_on(first);
            co_await first;
        };
        std::vector<task<>> requests;
        while (requests.size() < 100) requests.push_back(request());
        run_loop loop;
        auto all = test::started(loop, when_all(std::move(requests)));
        test::sim().fault(ordinal);
        CHECK(test::error_from([&] { test::finish(loop, all); }).context_lost());
    }
    CHECK(test::sim().reset().describe() == "");
    CHECK(heard == 2);
    set_error_handler(usual);
}

}  // namespace request_test
}  // namespace
