#include <cudrive/notify.hpp>

#include "callback/threads.hpp"
#include "notify/bad_launch.hpp"
#include "support/simulator.hpp"
#include "support/test.hpp"

#include <algorithm>
#include <cstddef>
#include <functional>
#include <list>
#include <optional>
#include <stop_token>
#include <thread>
#include <utility>
#include <vector>

namespace {
namespace feed_test {

using cudrive::feed;
using cudrive::task;
using numbers = std::vector<int>;

struct source {
    feed<int> open(cudrive::feed_options options = {}) {
        return {[&](auto collect) { return registry.subscribe(std::move(collect)); }, options};
    }

    cudrive::callback_registry<int> registry;
};

task<numbers> until_closed(const feed<int>* items) {
    numbers all;
    for (;;) {
        const std::optional<int> item = co_await items->next();
        if (!item) co_return all;
        all.push_back(*item);
    }
}

task<void> perform(const std::function<void()>* action) {
    (*action)();
    co_return;
}

/// Runs `action` once `waiter` has suspended, and gives what `waiter` then returns.
template <class T>
T while_waiting(task<T> waiter, const std::function<void()>& action, std::stop_token stop = {}) {
    return std::get<0>(cudrive::sync_wait(cudrive::when_all(std::move(waiter), perform(&action)),
                                          std::move(stop)));
}

TEST_CASE("feed: it keeps the newest items since its creation, and counts the dropped") {
    source from;
    from.registry.notify(0);
    feed<int> items = from.open({.capacity = 3});
    CHECK(!items.try_next());
    for (int i = 1; i <= 3; ++i) from.registry.notify(i);
    CHECK(items.dropped() == 0);
    for (int i = 4; i <= 5; ++i) from.registry.notify(i);
    CHECK(!items.closed());
    items.close();
    items.close();
    from.registry.notify(6);
    CHECK(items.closed());
    CHECK(items.size() == 3);
    CHECK(items.capacity() == 3);
    CHECK(cudrive::sync_wait(until_closed(&items)) == numbers{3, 4, 5});
    CHECK(items.dropped() == 2);
}

TEST_CASE("feed: its capacity is never 0") {
    source from;
    CHECK(test::error_from([&] { (void)from.open({.capacity = 0}); }).code() ==
          std::errc::invalid_argument);
}

TEST_CASE("feed: a waiter ends when it is closed, assigned to or destroyed") {
    source from;
    std::optional<feed<int>> items = from.open();
    std::function<void()> end;
    SUBCASE("closed by another thread") {
        end = [&] { std::thread{[&] { items->close(); }}.join(); };
    }
    SUBCASE("closed by a callback") {
        end = [&] {
            cudrive::callback_registry<> other;
            const cudrive::subscription closer = other.subscribe([&] { items->close(); });
            other.notify();
        };
    }
    SUBCASE("assigned to") {
        end = [&] { *items = from.open(); };
    }
    SUBCASE("destroyed") {
        end = [&] { items.reset(); };
    }
    CHECK(while_waiting(until_closed(&*items), end).empty());
}

TEST_CASE("feed: a stopped wait throws and takes nothing") {
    source from;
    const feed<int> items = from.open();
    std::stop_source stop;
    const auto stop_and_send = [&] {
        stop.request_stop();
        from.registry.notify(7);
    };
    CHECK_THROWS_AS(while_waiting(until_closed(&items), stop_and_send, stop.get_token()),
                    cudrive::cancelled);
    CHECK(items.try_next() == 7);
}

TEST_CASE("feed: moving it keeps its items and its subscription") {
    source from;
    feed<int> last = from.open();
    {
        feed<int> first = from.open();
        from.registry.notify(1);
        CHECK(last.try_next() == 1);
        feed<int> second = std::move(first);
        from.registry.notify(2);
        last = std::move(second);
    }
    from.registry.notify(3);
    last.close();
    CHECK(cudrive::sync_wait(until_closed(&last)) == numbers{1, 2, 3});
}

TEST_CASE("feed: with many senders, each item is received in order or counted as dropped") {
    constexpr int senders = 4;
    constexpr int each = 1000;
    source from;
    feed<int> items = from.open({.capacity = 8});
    const std::jthread sending{[&] {
        test::together(senders, [&](int sender) {
            for (int i = 0; i < each; ++i) from.registry.notify((sender * each) + i);
        });
        items.close();
    }};
    numbers received = cudrive::sync_wait(until_closed(&items));
    CHECK(received.size() + items.dropped() == senders * each);
    // Not stable_sort, for which clang finds a deprecated call in libstdc++ 12.
    std::list<int> by_sender{received.begin(), received.end()};
    by_sender.sort([](int a, int b) { return a / each < b / each; });
    received.assign(by_sender.begin(), by_sender.end());
    CHECK(std::ranges::adjacent_find(received, std::greater_equal{}) == received.end());
}

template <class T>
task<T> next_then_call_cuda(const feed<T>* items, cudrive::device gpu) {
    const auto before = std::this_thread::get_id();
    const std::optional<T> item = co_await items->next();
    CHECK(std::this_thread::get_id() == before);
    CHECK(gpu.free_memory() > 0);
    CHECK(item.has_value());
    co_return item.value_or(T{});
}

SIM_TEST("feed: a task that awaits a notification resumes where CUDA is allowed") {
    const cudrive::device gpu{0};
    const feed<cudrive::notification> items = cudrive::notifications(gpu, {.capacity = 1});
    const auto twice = [] {
        test::sim().over_budget(0, 1);
        test::sim().over_budget(0, 2);
    };
    CHECK(while_waiting(next_then_call_cuda(&items, gpu), twice).bytes_over_budget == 2);
    CHECK(items.dropped() == 1);
}

DRIVER_TEST("feed: a task that awaits the log resumes where CUDA is allowed") {
    const test::bad_launch bad;
    const feed<cudrive::log_message> lines = cudrive::logs();
    const auto provoke = [&] { CHECK(bad.raw() != CUDA_SUCCESS); };
    CHECK(!while_waiting(next_then_call_cuda(&lines, bad.gpu), provoke).text.empty());
}

}  // namespace feed_test
}  // namespace
