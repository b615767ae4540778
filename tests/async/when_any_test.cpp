// What a race promises of channels' items, and of the tasks around it. None of this needs a driver.
#include <cudrive/async.hpp>

#include "support/loops.hpp"
#include "support/test.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <optional>
#include <stop_token>
#include <thread>
#include <vector>

namespace {
namespace when_any_test {

using namespace cudrive;
using namespace std::chrono_literals;

TEST_CASE("the losers of when_any consume nothing") {
    run_loop loop;
    const channel<int> a{1};
    const channel<int> b{1};
    auto job = test::started(loop, when_any(a.receive(), b.receive()));
    CHECK(b.try_send(2));
    CHECK(a.try_send(1));
    CHECK(std::get<1>(test::finish(loop, job)) == 2);
    CHECK(a.size() == 1);

    CHECK(b.try_send(3));
    CHECK(std::get<0>(sync_wait(when_any(a.receive(), b.receive()))) == 1);
    CHECK(b.try_receive() == 3);
}

task<std::optional<int>> receive_in_time(channel<int> from, bool timer_first) {
    if (timer_first) {
        const auto got = co_await when_any(sleep_for(1h), from.receive());
        co_return std::get<1>(got);
    }
    const auto got = co_await when_any(from.receive(), sleep_for(1h));
    co_return std::get<0>(got);
}

TEST_CASE("of two that can end at once, the first one listed wins") {
    const channel<int> items{1};
    CHECK(items.try_send(7));
    CHECK(sync_wait(when_any(sleep_for(0s), items.receive())).index() == 0);
    CHECK(items.size() == 1);
    CHECK(std::get<0>(sync_wait(when_any(items.receive(), sleep_for(0s)))) == 7);
}

TEST_CASE("a when_any that loses to another consumes nothing") {
    for (const bool timer_first : {false, true}) {
        for (const bool sent_before : {false, true}) {
            CAPTURE(timer_first);
            CAPTURE(sent_before);
            run_loop loop;
            const channel<int> requests{1};
            const channel<int> control{1};
            const auto send_both = [&] { CHECK((requests.try_send(1) && control.try_send(2))); };
            if (sent_before) send_both();
            auto job = test::started(
                loop, when_any(receive_in_time(requests, timer_first), control.receive()));
            if (!sent_before) send_both();
            const auto first = test::finish(loop, job);
            REQUIRE(first.index() == 0);
            CHECK(std::get<0>(first) == 1);
            CHECK(control.try_receive() == 2);
        }
    }
}

/// Sleeps, and has `action` run inside the request that stops it.
template <class Action>
task<> sleep_and_watch(Action action) {
    const std::stop_token mine = co_await this_task::get_stop_token();
    const std::stop_callback watch{mine, action};
    co_await sleep_for(1h);
}

task<> wait_for_stop() {
    try {
        co_await sleep_for(1h);
    } catch (const cancelled&) {
        co_return;
    }
}

TEST_CASE("a stop from another thread reaches all of a race at once") {
    run_loop loop;
    const channel<int> items{1};
    const std::stop_source stop;
    // An item arrives when one branch has been stopped and the other has not, and the loop goes on.
    const auto midway = [&] {
        CHECK(items.try_send(7));
        if (!loop.running_in_this_thread()) loop.poll();
    };
    auto job = test::started(loop, when_any(receive_in_time(items, false), sleep_and_watch(midway)),
                             stop.get_token());
    stop.request_stop();
    CHECK_THROWS_AS(test::finish(loop, job), cancelled);
    CHECK(items.try_receive() == 7);
}

TEST_CASE("a race in a task that is stopped already takes nothing") {
    const channel<int> items{1};
    CHECK(items.try_send(7));
    const std::stop_source stop;
    stop.request_stop();
    CHECK_THROWS_AS(sync_wait(receive_in_time(items, false), stop.get_token()), cancelled);
    CHECK(items.size() == 1);
}

TEST_CASE("a rival that ends on another loop wins only when the race's own loop hears of it") {
    run_loop home;
    run_loop other;
    const channel<int> items{1};
    const auto elsewhere = [&]() -> task<> { co_await resume_on(other); };
    auto job = test::started(home, when_any(items.receive(), elsewhere()));
    CHECK(items.try_send(7));
    other.poll();
    CHECK(std::get<0>(test::finish(home, job)) == 7);

    job = test::started(home, when_any(items.receive(), elsewhere()));
    other.poll();
    CHECK(items.try_send(8));
    CHECK(test::finish(home, job).index() == 1);
    CHECK(items.try_receive() == 8);
}

TEST_CASE("a task that a loser stops in turn does not run inside the race") {
    run_loop loop;
    const channel<int> items{1};
    const std::stop_source stop;
    const auto stop_the_owner = [&] { stop.request_stop(); };
    auto owned = test::started(loop, when_any(sleep_and_watch(stop_the_owner), items.receive()));
    const auto own = [&]() -> task<bool> {
        co_await wait_for_stop();
        const bool ended = owned.done();
        owned = {};
        co_return ended;
    };
    auto owner = test::started(loop, own(), stop.get_token());
    CHECK(items.try_send(1));
    CHECK(test::finish(loop, owner));
}

TEST_CASE("a stopped race can be destroyed before its loop hears of that, or after the loop") {
    const std::stop_source stop;
    std::atomic<bool> begun = false;
    const auto patient = [&](const std::stop_token& mine) {
        begun = true;
        CHECK(test::eventually([&] { return mine.stop_requested(); }));
    };
    std::optional<run_loop> loop{std::in_place};
    auto job = test::started(*loop, when_any(when_any(offload(patient))), stop.get_token());
    REQUIRE(test::eventually([&] { return begun.load(); }));
    stop.request_stop();
    job = {};

    const std::stop_source late;
    const auto stranded = test::started(*loop, when_any(when_any(sleep_for(1h))), late.get_token());
    loop.reset();
    late.request_stop();
    CHECK(!stranded.done());
}

TEST_CASE("every item arrives once, among senders, receivers and time-outs on many threads") {
    constexpr int each = 3000;
    const channel<int> items{4};
    std::vector<std::atomic<int>> seen(std::size_t{3} * each);
    const auto send = [&](int first) -> task<> {
        for (int i = first; i < first + each; ++i) co_await items.send(i);
    };
    const auto receive = [&]() -> task<> {
        for (;;) {
            const auto got = co_await when_any(items.receive(), sleep_for(20us));
            if (got.index() == 1) continue;
            const std::optional<int> item = std::get<0>(got);
            if (!item) co_return;
            ++seen[static_cast<std::size_t>(*item)];
        }
    };
    // The time-out grows, or on a slow machine it would always end before the receive began.
    const auto receive_nested = [&](bool timer_first) -> task<> {
        for (auto patience = 5us;;) {
            const auto got =
                co_await when_any(sleep_for(patience), receive_in_time(items, timer_first));
            patience = got.index() == 0 ? patience * 2 : 5us;
            if (got.index() == 0) continue;
            const std::optional<int> item = std::get<1>(got);
            if (!item) co_return;
            ++seen[static_cast<std::size_t>(*item)];
        }
    };
    {
        const std::array receivers{
            std::jthread{[&] { sync_wait(receive()); }},
            std::jthread{[&] { sync_wait(when_all(receive(), receive())); }}, std::jthread{[&] {
                sync_wait(when_all(receive_nested(false), receive_nested(true)));
            }}};
        {
            const std::array senders{std::jthread{[&] { sync_wait(send(0)); }},
                                     std::jthread{[&] { sync_wait(send(each)); }},
                                     std::jthread{[&] { sync_wait(send(2 * each)); }}};
        }
        items.close();
    }
    CHECK(std::ranges::all_of(seen, [](const auto& count) { return count == 1; }));
}

}  // namespace when_any_test
}  // namespace
