// Every exception and every item reaches someone.
#include <cudrive/async.hpp>
#include <cudrive/callback/callback_registry.hpp>

#include "support/loops.hpp"
#include "support/test.hpp"

#include <atomic>
#include <memory>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

namespace {
namespace errors_test {

using namespace cudrive;
using namespace std::chrono_literals;
using strings = std::vector<std::string>;

task<> fail_soon(std::string why) {
    co_await sleep_for(1ms);
    throw std::runtime_error{why};
}

task<> fail_when_stopped(std::string why) {
    try {
        co_await sleep_for(1h);
    } catch (const cancelled&) {
        throw std::runtime_error{why};
    }
}

task<> idle() {
    co_await sleep_for(1h);
}

TEST_CASE("when_all stops the others on a failure, throws that, and reports theirs") {
    const channel<int> items{1};
    CHECK_THROWS_WITH(
        sync_wait(when_all(items.receive(), fail_when_stopped("effect"), fail_soon("cause"))),
        "cause");
    CHECK(test::take_reported() == strings{"effect"});

    std::vector<task<>> jobs;
    jobs.push_back(idle());
    jobs.push_back(fail_soon("cause"));
    CHECK_THROWS_WITH(sync_wait(when_all(std::move(jobs))), "cause");
    CHECK(test::take_reported().empty());
}

TEST_CASE("a real error outranks cancelled in every combinator") {
    const auto check = [](auto make) {
        run_loop loop;
        const std::stop_source stop;
        auto job = test::started(loop, make(), stop.get_token());
        stop.request_stop();
        CHECK_THROWS_WITH((void)test::finish(loop, job), "real");
        CHECK(test::take_reported().empty());
    };
    check([] { return when_all(idle(), fail_when_stopped("real"), idle()); });
    check([] { return when_any(idle(), fail_when_stopped("real"), idle()); });
    check([] { return with_timeout(fail_when_stopped("real"), 1h); });
    CHECK_THROWS_WITH((void)sync_wait(with_timeout(fail_when_stopped("real"), 20ms)), "real");
}

TEST_CASE("an exception that nobody has taken goes to the handler when its task is dropped") {
    run_loop loop;
    {
        auto unseen = test::started(loop, fail_soon("unseen"));
        auto seen = test::started(loop, fail_soon("seen"));
        const std::stop_source stop;
        auto stopped = test::started(loop, idle(), stop.get_token());
        stop.request_stop();
        CHECK_THROWS(test::finish(loop, seen));
        CHECK(test::eventually([&] { return loop.poll(), unseen.done() && stopped.done(); }));
    }
    CHECK(test::take_reported() == strings{"unseen"});

    std::atomic<bool> begun{false};
    const auto throwing = [&] {
        begun = true;
        throw std::runtime_error{"offloaded"};
    };
    {
        const auto dropped = test::started(loop, offload(throwing));
        REQUIRE(test::eventually([&] { return begun.load(); }));
    }
    CHECK(test::take_reported() == strings{"offloaded"});
}

TEST_CASE("an item that a combinator has taken, and does not deliver, goes back in its place") {
    const channel<std::unique_ptr<int>> items{3};
    const channel<int> silent{1};
    for (int i = 1; i <= 3; ++i) REQUIRE(items.try_send(std::make_unique<int>(i)));

    SUBCASE("when_all loses") {
        sync_wait(
            when_any(when_all(items.receive(), items.receive(), silent.receive()), sleep_for(1ms)));
    }
    SUBCASE("when_all fails") {
        CHECK_THROWS(
            sync_wait(when_all(when_all(items.receive()), items.receive(), fail_soon("no"))));
    }
    SUBCASE("a vector of them times out") {
        const auto several = [&] { return when_all(std::vector(5, items.receive())); };
        CHECK(!sync_wait(with_timeout(several(), 5ms)));
    }
    SUBCASE("an inner winner waits for a slow loser") {
        auto inner = when_any(shield(sleep_for(30ms)), items.receive());
        CHECK(sync_wait(when_any(sleep_for(1ms), std::move(inner))).index() == 0);
    }
    SUBCASE("the result is never taken") {
        run_loop loop;
        const auto job = test::started(loop, with_timeout(shield(when_any(items.receive())), 1h));
        CHECK(job.done());
        CHECK(items.size() == 2);
        CHECK(items.try_send(std::make_unique<int>(4)));
    }
    int expected = 0;
    while (const auto item = items.try_receive()) CHECK(**item == ++expected);
    CHECK(expected >= 3);
}

TEST_CASE("an item that goes back reaches a receiver who is waiting") {
    run_loop loop;
    const channel<int> items{1};
    const channel<int> silent{1};
    REQUIRE(items.try_send(7));
    const std::stop_source stop;
    auto both = test::started(loop, when_all(items.receive(), silent.receive()), stop.get_token());
    auto patient = test::started(loop, items.receive());
    stop.request_stop();
    CHECK(test::finish(loop, patient) == 7);
}

TEST_CASE("a sender that reserves room keeps its item through a time-out or a closing") {
    const channel<std::unique_ptr<int>> items{1};
    auto item = std::make_unique<int>(5);
    channel_slot slot = sync_wait(items.reserve());
    REQUIRE(slot);
    CHECK(!items.try_send(std::move(item)));
    CHECK(!sync_wait(with_timeout(items.reserve(), 1ms)));

    run_loop loop;
    auto next = test::started(loop, items.reserve());
    slot = {};
    slot = test::finish(loop, next);
    CHECK(slot.send(std::move(item)));  // NOLINT(bugprone-use-after-move): a refusal leaves it
    CHECK(!slot);
    item = items.try_receive().value_or(nullptr);
    REQUIRE(item != nullptr);

    slot = sync_wait(items.reserve());
    items.close();
    CHECK(!slot.send(std::move(item)));
    CHECK(*item == 5);  // NOLINT(bugprone-use-after-move)
    CHECK(!sync_wait(items.reserve()));
}

TEST_CASE("reserved room takes a copy too") {
    const channel<int> items{1};
    const int kept = 5;
    CHECK(sync_wait(items.reserve()).send(kept));
    CHECK(items.try_receive() == 5);
}

TEST_CASE("nobody overtakes a waiter whose loop is slow") {
    run_loop slow;
    const channel<int> items{1};
    REQUIRE(items.try_send(1));
    auto sender = test::started(slow, items.send(2));
    CHECK(items.try_receive() == 1);
    CHECK(!items.try_send(3));
    CHECK(!sync_wait(with_timeout(items.send(3), 1ms)));
    CHECK(test::finish(slow, sender));
    CHECK(items.try_receive() == 2);

    auto receiver = test::started(slow, items.receive());
    REQUIRE(items.try_send(4));
    items.close();
    CHECK(!items.try_receive());
    run_loop quick;
    auto late = test::started(quick, items.receive());
    CHECK(test::finish(slow, receiver) == 4);
    CHECK(!test::finish(quick, late));
}

TEST_CASE("a channel that is closed with a reason gives that after its items") {
    run_loop loop;
    const channel<int> items{2};
    const channel<int> empty{1};
    auto waiting = test::started(loop, empty.receive());
    REQUIRE(items.try_send(1));
    items.close(std::runtime_error{"the producer failed"});
    items.close();
    empty.close(std::make_exception_ptr(std::runtime_error{"so did this"}));
    CHECK(!sync_wait(items.send(2)));
    CHECK(sync_wait(items.receive()) == 1);
    CHECK_THROWS_WITH((void)sync_wait(items.receive()), "the producer failed");
    CHECK_THROWS_WITH((void)items.try_receive(), "the producer failed");
    CHECK_THROWS_WITH((void)test::finish(loop, waiting), "so did this");
}

TEST_CASE("a feed keeps a million items, and reports the first that it drops after that") {
    callback_registry<int> registry;
    const auto subscribe = [&](auto collect) { return registry.subscribe(std::move(collect)); };
    const feed<int> all{subscribe, {}};
    for (std::size_t i = 0; i < feed_options::limit; ++i) registry.notify(static_cast<int>(i));
    CHECK(all.dropped() == 0);

    const feed<int> newest{subscribe, {.capacity = 1}};
    for (int i = 0; i < 3; ++i) registry.notify(i);
    const strings reported = test::take_reported();
    REQUIRE(reported.size() == 1);
    CHECK(test::mentions(reported[0], "drops its oldest"));
    CHECK(all.try_next() == 3);
    CHECK(newest.dropped() == 2);
}

}  // namespace errors_test
}  // namespace
