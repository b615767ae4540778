// The registry's promises between threads.
#include <cudrive/callback/callback_registry.hpp>

#include "callback/on_destruction.hpp"
#include "callback/threads.hpp"
#include "support/test.hpp"

#include <array>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <latch>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <thread>
#include <vector>

namespace {
namespace registry_threads_test {

using cudrive::callback_registry;
using cudrive::subscription;
using test::on_destruction;

/// Gives a thread that wrongly does not wait the time to show it. A right one passes regardless.
void linger() {
    std::this_thread::sleep_for(std::chrono::milliseconds{20});
}

TEST_CASE("registry: ending a subscription waits for its call, and destroys it on that thread") {
    callback_registry<> registry;
    std::optional<subscription> held;
    std::function<void(subscription&)> end;
    SUBCASE("reset") {
        end = [](subscription& own) { CHECK(own.reset()); };
    }
    SUBCASE("assignment") {
        end = [&](subscription& own) { own = registry.subscribe([] {}); };
    }
    SUBCASE("destructor") {
        end = [&](subscription&) { held.reset(); };
    }

    std::latch running{1};
    std::atomic<bool> returned = false;
    std::thread::id destroyer;
    subscription& own = held.emplace();
    own = registry.subscribe(
        [&, last = on_destruction([&] { destroyer = std::this_thread::get_id(); })] {
            running.count_down();
            CHECK(test::eventually([&] { return !own; }));
            CHECK(!own.reset());  // the object is still whole, and still this callback's
            linger();
            returned = true;
        });
    const std::jthread notifier{[&] { registry.notify(); }};
    running.wait();
    end(own);
    CHECK(returned);
    CHECK(destroyer == std::this_thread::get_id());
}

TEST_CASE("registry: every thread that resets at once waits until the callback is destroyed") {
    callback_registry<> registry;
    std::atomic<int> destroyed = 0;
    subscription shared = registry.subscribe([last = on_destruction([&] {
                                                  linger();
                                                  ++destroyed;
                                              })] { std::this_thread::yield(); });
    const std::jthread notifier = test::repeating([&] { registry.notify(); });
    test::together(4, [&](int) {
        CHECK(shared.reset());
        CHECK(destroyed == 1);
    });
}

TEST_CASE("registry: after a reset from inside, one from outside still waits") {
    callback_registry<> registry;
    std::latch cancelled{1};
    std::atomic<bool> destroyed = false;
    subscription own;
    own = registry.subscribe([&, last = on_destruction([&] { destroyed = true; })] {
        CHECK(!own.reset());
        cancelled.count_down();
        linger();
    });
    const std::jthread notifier{[&] { registry.notify(); }};
    cancelled.wait();
    CHECK(own.reset());
    CHECK(destroyed);
}

TEST_CASE("registry: a reset inside another callback waits, and cancel never does") {
    callback_registry<> data;
    callback_registry<> closing;
    std::latch entered{1};
    std::latch cancelled{1};
    bool ended = false;  // not atomic: the sanitizers watch it
    subscription listener = data.subscribe([&] {
        entered.count_down();
        cancelled.wait();
        std::this_thread::sleep_for(std::chrono::milliseconds{20});
        ended = true;
    });
    const subscription closer = closing.subscribe([&] {
        CHECK(!listener.cancel());
        CHECK(!listener);
        cancelled.count_down();
        CHECK(listener.reset());
        CHECK(ended);
        CHECK(listener.cancel());
    });
    const std::jthread worker{[&] { data.notify(); }};
    entered.wait();
    closing.notify();
}

TEST_CASE("registry: of a cycle of resets, one does not wait, and that is reported") {
    for (const int count : {2, 3, 8}) {
        const auto size = static_cast<std::size_t>(count);
        std::vector<callback_registry<>> registries(size);
        std::vector<subscription> held(size);
        std::latch all_running{count};
        std::atomic<int> waited = 0;
        std::atomic<int> destroyed = 0;
        for (std::size_t i = 0; i < size; ++i) {
            held[i] = registries[i].subscribe([&, i, last = on_destruction([&] { ++destroyed; })] {
                callback_registry<> nested;
                const subscription inner = nested.subscribe([&] {
                    all_running.arrive_and_wait();
                    waited += held[(i + 1) % size].reset() ? 1 : 0;
                });
                nested.notify();
            });
        }
        test::together(count, [&](int i) { registries[static_cast<std::size_t>(i)].notify(); });
        CHECK(waited == count - 1);
        CHECK(destroyed == count);
        const std::vector<std::string> reported = test::take_reported();
        REQUIRE(reported.size() == 1);
        CHECK(test::mentions(reported[0], "in a cycle"));
    }
}

TEST_CASE("registry: destructors that reset each other do not deadlock") {
    callback_registry<> registry;
    std::array<subscription, 2> held;
    std::latch both_dying{2};
    for (std::size_t i = 0; i < 2; ++i) {
        held[i] = registry.subscribe([last = on_destruction([&, i] {
                                          both_dying.arrive_and_wait();
                                          CHECK(held[1 - i].reset());
                                      })] {});
    }
    test::together(2, [&](int i) { held[static_cast<std::size_t>(i)].reset(); });
}

TEST_CASE("registry: a slow callback or destructor holds up no other thread") {
    callback_registry<bool> registry;
    subscription slow;
    subscription next;
    const auto use_from_another_thread = [&](subscription& victim) {
        test::together(16, [&](int) {
            const subscription added = registry.subscribe([](bool) {});
            registry.notify(false);
            CHECK(victim.reset());
        });
    };
    slow = registry.subscribe(
        [&, last = on_destruction([&] { use_from_another_thread(next); })](bool outermost) {
            if (!outermost) return;
            subscription none;
            use_from_another_thread(none);
            slow.reset();
        });
    next = registry.subscribe([](bool outermost) { CHECK(!outermost); });
    registry.notify(true);
    CHECK(!next);
}

TEST_CASE("registry: a callback may destroy it before subscribe has returned") {
    for (int round = 0; round < 20; ++round) {
        auto registry = std::make_unique<callback_registry<>>();
        callback_registry<>& same = *registry;
        std::jthread notifier{[&] {
            while (registry) registry->notify();
        }};
        const subscription killer = same.subscribe([&] { registry.reset(); });
        notifier.join();
        CHECK(static_cast<bool>(killer));
    }
}

TEST_CASE("registry: under churn each notify calls a subscriber once, and none after its reset") {
    constexpr int threads = 24;  // more than there are lists, so that some share one
    constexpr int rounds = 200;
    struct tally {
        const void* wanted = nullptr;
        int own = 0;
        int steady = 0;
    };
    callback_registry<tally*> registry;
    const subscription steady = registry.subscribe([](tally* seen) { ++seen->steady; });
    std::atomic<int> miscounted = 0;
    std::atomic<int> late = 0;
    std::atomic<int> destroyed = 0;
    std::array<std::vector<std::uint64_t>, threads> ids;

    test::together(threads, [&](int thread) {
        for (int round = 0; round < rounds; ++round) {
            auto alive = std::make_unique<bool>(true);  // not atomic: the sanitizers watch it
            subscription own = registry.subscribe(
                [&, flag = alive.get(), last = on_destruction([&] { ++destroyed; })](tally* seen) {
                    if (seen->wanted == flag) ++seen->own;
                    if (!*flag) ++late;
                });
            ids[static_cast<std::size_t>(thread)].push_back(own.id());
            tally seen{.wanted = alive.get()};
            registry.notify(&seen);
            if (seen.own != 1 || seen.steady != 1) ++miscounted;
            own.reset();
            *alive = false;
        }
    });

    CHECK(miscounted == 0);
    CHECK(late == 0);
    CHECK(destroyed == threads * rounds);
    std::set<std::uint64_t> distinct{steady.id()};
    for (const auto& each : ids) distinct.insert(each.begin(), each.end());
    CHECK(distinct.size() == (threads * rounds) + 1);
}

TEST_CASE("registry: resets from inside and outside may race, and destroy the callback once") {
    callback_registry<> registry;
    std::atomic<int> wrong = 0;
    test::together(8, [&](int) {
        for (int round = 0; round < 300; ++round) {
            int destroyed = 0;
            subscription own;
            std::atomic<bool> assigned = false;
            own = registry.subscribe([&, last = on_destruction([&] { ++destroyed; })] {
                if (assigned) own.reset();
            });
            assigned = true;
            if (round % 2 == 0) registry.notify();
            if (!own.reset() || destroyed != 1) ++wrong;
        }
    });
    CHECK(wrong == 0);
}

TEST_CASE("registry: constant notifying starves neither subscribe nor reset") {
    callback_registry<> registry;
    std::array<std::jthread, 4> notifiers;
    for (std::jthread& each : notifiers) each = test::repeating([&] { registry.notify(); });
    for (int round = 0; round < 20; ++round) {
        // The calls overlap, so a reset that only waited for a quiet moment would never end.
        std::atomic<int> calls = 0;
        subscription busy = registry.subscribe([&] {
            ++calls;
            std::this_thread::sleep_for(std::chrono::microseconds{200});
        });
        CHECK(test::eventually([&] { return calls >= 8; }));
        CHECK(busy.reset());
    }
}

}  // namespace registry_threads_test
}  // namespace
