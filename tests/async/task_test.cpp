// Tasks, loops and the ways to combine them. None of this needs a driver.
#include <cudrive/async.hpp>

#include "support/loops.hpp"
#include "support/test.hpp"

#include <algorithm>
#include <atomic>
#include <memory>
#include <random>
#include <stdexcept>
#include <thread>
#include <vector>

namespace {
namespace task_test {

using namespace cudrive;
using namespace std::chrono_literals;
using test::error_from;
using test::mentions;

task<int> value(int n) {
    co_return n;
}

task<int> later(int n, std::chrono::milliseconds delay, int* ended = nullptr) {
    co_await sleep_for(delay);
    if (ended != nullptr) ++*ended;
    co_return n;
}

task<> failing(const char* why) {
    throw std::runtime_error{why};
    co_return;
}

task<> until_stopped(int& stopped) {
    try {
        co_await sleep_for(std::chrono::hours::max());
    } catch (const cancelled&) {
        ++stopped;
        throw;
    }
}

TEST_CASE("a task is lazy, gives a move-only value or an exception, and runs once") {
    bool ran = false;
    const auto make = [&]() -> task<std::unique_ptr<int>> {
        ran = true;
        co_return std::make_unique<int>(co_await value(4));
    };
    auto job = make();
    CHECK(!ran);
    CHECK(mentions(error_from([&] { job.result(); }), "not done"));
    CHECK(*sync_wait(std::move(job)) == 4);
    run_loop loop;
    auto taken = test::started(loop, make());
    CHECK(*taken.result() == 4);
    CHECK(mentions(error_from([&] { taken.result(); }), "taken already"));
    CHECK_THROWS_WITH(sync_wait(failing("no")), "no");
    CHECK(mentions(error_from([] { sync_wait(task<>{}); }), "empty"));
    const auto twice = []() -> task<> {
        task<int> once = value(1);
        co_await once;
        co_await once;
    };
    CHECK(mentions(error_from([&] { sync_wait(twice()); }), "started before"));
}

TEST_CASE("a million tasks that finish at once do not deepen the stack") {
    const auto sum = []() -> task<int> {
        int total = 0;
        for (int i = 0; i < 1'000'000; ++i) total += co_await value(1);
        co_return total;
    };
    CHECK(sync_wait(sum()) == 1'000'000);
}

TEST_CASE("when_all keeps the order, for packs and vectors") {
    const auto [a, nothing, b] = sync_wait(when_all(later(1, 2ms), sleep_for(1ms), value(2)));
    CHECK(a == 1);
    CHECK(b == 2);
    std::vector<task<int>> jobs;
    jobs.reserve(3);
    for (int i = 0; i < 3; ++i) jobs.push_back(later(i, 3ms - (i * 1ms)));
    CHECK(sync_wait(when_all(std::move(jobs))) == std::vector{0, 1, 2});
    CHECK(sync_wait(when_all(std::vector<task<int>>{})).empty());
}

TEST_CASE("when_all joins the others before a failure arrives") {
    int ended = 0;
    CHECK_THROWS_WITH(sync_wait(when_all(failing("first"), shield(later(0, 5ms, &ended)))),
                      "first");
    CHECK(ended == 1);
}

TEST_CASE("when_any stops and joins the losers") {
    int stopped = 0;
    const auto first = sync_wait(when_any(until_stopped(stopped), later(7, 1ms)));
    CHECK(std::get<1>(first) == 7);
    CHECK(stopped == 1);
    CHECK(sync_wait(when_any(value(1), until_stopped(stopped))).index() == 0);
    CHECK(stopped == 1);  // it never started
    CHECK_THROWS_WITH(sync_wait(when_any(until_stopped(stopped), failing("won"))), "won");

    std::vector<task<int>> jobs;
    jobs.push_back(later(1, 1h));
    jobs.push_back(later(2, 1ms));
    const any_result<int> winner = sync_wait(when_any(std::move(jobs)));
    CHECK(winner.index == 1);
    CHECK(winner.value == 2);
    CHECK(mentions(error_from([] { sync_wait(when_any(std::vector<task<>>{})); }), "nothing"));
}

TEST_CASE("a loser's own failure is not lost") {
    const auto sore = []() -> task<> {
        try {
            co_await sleep_for(1h);
        } catch (const cancelled&) {
            throw std::runtime_error{"sore"};
        }
    };
    CHECK(sync_wait(when_any(sore(), value(1))).index() == 1);
    CHECK(test::take_reported() == std::vector<std::string>{"sore"});
}

TEST_CASE("a stop reaches through nested tasks") {
    run_loop loop;
    const std::stop_source stop;
    int stopped = 0;
    auto job = test::started(
        loop,
        when_all(when_any(until_stopped(stopped), until_stopped(stopped)), until_stopped(stopped)),
        stop.get_token());
    std::jthread{[&] { stop.request_stop(); }}.join();
    CHECK_THROWS_AS(test::finish(loop, job), cancelled);
    CHECK(stopped == 3);
    CHECK(sync_wait(this_task::get_stop_token(), stop.get_token()) == stop.get_token());
}

TEST_CASE("a scope joins what it spawns, and what those spawn") {
    int ended = 0;
    const auto chain = [&](const auto& self, scope& s, int left) -> task<> {
        if (left % 10'000 == 0) co_await sleep_for(1ms);
        if (left > 1) s.spawn(self(self, s, left - 1));
        ++ended;
    };
    CHECK(sync_wait(with_scope([&](scope& s) -> task<int> {
              s.spawn(chain(chain, s, 30'000));
              co_return 5;
          })) == 5);
    CHECK(ended == 30'000);
}

TEST_CASE("a scope stops the rest on a failure, on request, or when it is stopped") {
    int stopped = 0;
    const std::stop_source outer;
    const auto run = [&](auto then) {
        sync_wait(with_scope([&](scope& s) -> task<> {
                      s.spawn(until_stopped(stopped));
                      co_await sleep_for(1ms);
                      then(s);
                  }),
                  outer.get_token());
    };
    CHECK_THROWS_WITH(run([](scope& s) { s.spawn(failing("child")); }), "child");
    CHECK_THROWS_WITH(run([](scope&) { throw std::runtime_error{"body"}; }), "body");
    CHECK_NOTHROW(run([](scope& s) { s.request_stop(); }));
    CHECK_THROWS_AS(run([&](scope&) { outer.request_stop(); }), cancelled);
    CHECK(stopped == 4);
}

TEST_CASE("timers fire in order and never early, while others are removed") {
    run_loop loop;
    std::mt19937 random{1};  // NOLINT(*-msc51-cpp, *-msc32-c)
    const auto start = std::chrono::steady_clock::now();
    std::vector<std::chrono::steady_clock::time_point> fired;
    const auto sleeper = [&](std::chrono::steady_clock::time_point due) -> task<> {
        co_await sleep_until(due);
        CHECK(std::chrono::steady_clock::now() >= due);
        fired.push_back(due);
    };
    std::vector<task<>> jobs(400);
    for (task<>& job : jobs) (job = sleeper(start + 300ms + (random() % 5000) * 1us)).start(loop);
    loop.poll();
    const std::size_t at_once = fired.size();  // none, unless this machine stalled
    for (std::size_t i = 0; i < jobs.size(); i += 2) jobs[i] = {};
    sync_wait(loop, sleep_for(310ms));
    for (std::size_t i = 1; i < jobs.size(); i += 2) CHECK(jobs[i].done());
    CHECK(std::is_sorted(fired.begin() + static_cast<std::ptrdiff_t>(at_once), fired.end()));
    CHECK(fired.size() <= 200 + at_once);
}

TEST_CASE("extreme deadlines do not overflow") {
    using std::chrono::system_clock;
    const deadline::clock::time_point exact = deadline::clock::now() + 1s;
    CHECK(deadline{exact}.time() == exact);
    CHECK(deadline{std::chrono::hours::max()}.time() == deadline{}.time());
    CHECK(deadline{system_clock::time_point::max()}.time() == deadline{}.time());
    for (const deadline past : {deadline{std::chrono::hours::min()}, deadline{-1.5s},
                                deadline{system_clock::time_point::min()}}) {
        CHECK(past.time() <= deadline::clock::now());
    }
    CHECK(deadline{system_clock::now() + 1h}.time() > deadline::clock::now() + 50min);
}

TEST_CASE("a loop runs posts from many threads, each thread's in order") {
    std::vector<int> last(4, 0);
    {
        test::loop_thread runner;
        std::vector<std::jthread> posters;
        posters.reserve(last.size());
        for (int& mine : last) {
            posters.emplace_back([&] {
                for (int i = 0; i < 2000; ++i)
                    runner.loop.post([&mine, i] { mine += mine == i ? 1 : 0; });
            });
        }
    }
    CHECK(last == std::vector<int>(4, 2000));
}

TEST_CASE("poll says when to call again, and a loop is not reentrant") {
    run_loop loop{{.longest_sleep = 20ms}};
    CHECK(loop.poll() == 20ms);
    loop.post([&] { loop.post([&] { loop.run(); }); });
    CHECK(loop.poll() == 0ms);
    loop.poll();
    const auto reported = test::take_reported();
    REQUIRE(reported.size() == 1);
    CHECK(mentions(reported[0], "running already"));

    task<int> job = test::started(loop, later(1, 5ms));
    const auto gap = loop.poll();
    CHECK((gap <= 5ms || job.done()));
    CHECK(test::finish(loop, job) == 1);
}

TEST_CASE("a loop and its suspended tasks die in either order") {
    const auto owned = std::make_shared<int>();
    const std::stop_source stop;
    int stopped = 0;
    const auto nested = [&](std::shared_ptr<int>) -> task<> {
        co_await with_scope([&](scope& s) -> task<> {
            s.spawn(until_stopped(stopped));
            co_await when_any(later(0, 1h), later(0, 1h));
        });
    };
    task<> survivor;
    {
        run_loop loop;
        survivor = test::started(loop, nested(owned), stop.get_token());
        (void)test::started(loop, nested(owned), stop.get_token());
        loop.poll();
        loop.post([owned] {});
    }
    stop.request_stop();
    survivor = {};
    CHECK(owned.use_count() == 1);
    CHECK(stopped == 0);
}

TEST_CASE("a task moves to another loop, and whoever awaits it stays") {
    test::loop_thread elsewhere;
    const auto away = [&]() -> task<std::thread::id> {
        co_await resume_on(elsewhere.loop);
        co_await sleep_for(10us);
        const run_loop& now = co_await this_task::get_loop();
        CHECK(&now == &elsewhere.loop);
        co_return std::this_thread::get_id();
    };
    const auto home = [&]() -> task<> {
        const std::thread::id mine = std::this_thread::get_id();
        for (int i = 0; i < 300; ++i) {
            const auto [a, b] = co_await when_all(away(), away());
            CHECK((a == elsewhere.id() && b == a && std::this_thread::get_id() == mine));
        }
    };
    sync_wait(home());
    CHECK(sync_wait(away()) == elsewhere.id());
}

TEST_CASE("offload keeps the loop free, and gives back results, failures and stops") {
    run_loop loop;
    const std::stop_source stop;
    std::atomic<bool> began = false;
    const auto blocking = [&](const std::stop_token& token) {
        began = true;
        test::eventually([&] { return token.stop_requested(); });
        return std::this_thread::get_id();
    };
    auto job = test::started(loop, offload(blocking), stop.get_token());
    CHECK(test::eventually([&] { return began.load(); }));
    CHECK(sync_wait(loop, offload([] { return 3; })) == 3);
    CHECK(!job.done());
    stop.request_stop();
    CHECK(test::finish(loop, job) != std::this_thread::get_id());

    CHECK_THROWS_WITH(sync_wait(offload([] { throw std::runtime_error{"far"}; })), "far");
    CHECK_THROWS_AS(sync_wait(offload([] {}), stop.get_token()), cancelled);
}

TEST_CASE("destroying a task waits for the work that it offloaded") {
    run_loop loop;
    std::atomic<int> stage = 0;
    auto job = test::started(loop, offload([&] {
                                 stage = 1;
                                 std::this_thread::sleep_for(20ms);
                                 stage = 2;
                             }));
    REQUIRE(test::eventually([&] { return stage > 0; }));
    job = {};
    CHECK(stage == 2);
}

}  // namespace task_test
}  // namespace
