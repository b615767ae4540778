// The registry on one thread, with callbacks and destructors that reach back into it.
#include <cudrive/callback/callback_registry.hpp>
#include <cudrive/callback/id_table.hpp>
#include <cudrive/core/file.hpp>

#include "callback/on_destruction.hpp"
#include "support/process.hpp"
#include "support/test.hpp"

#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <deque>
#include <memory>
#include <optional>
#include <random>
#include <set>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

namespace {
namespace registry_test {

using cudrive::callback_registry;
using cudrive::subscription;
using test::on_destruction;

TEST_CASE("registry: callbacks get the arguments once and in order, move-only ones too") {
    callback_registry<int, std::string> registry;
    std::string heard;
    const subscription first = registry.subscribe(
        [&, extra = std::make_unique<int>(1)](int n, const std::string& text) mutable {
            heard += text + std::to_string(n + (*extra)++);
        });
    subscription second = registry.subscribe([&](int, const std::string&) { heard += '!'; });
    registry.notify(1, "a");
    CHECK(second.reset());
    registry.notify(5, "b");
    CHECK(heard == "a2!b7");
}

TEST_CASE("registry: a subscription can be empty, moved, assigned and reset twice") {
    callback_registry<> registry;
    subscription held;
    CHECK(!held);
    CHECK(held.id() == 0);
    CHECK(held.reset());

    std::string events;
    held = registry.subscribe([&, end = on_destruction([&] { events += '~'; })] { events += 'a'; });
    subscription& alias = held;
    held = std::move(alias);
    registry.notify();
    held = registry.subscribe([&] { events += 'b'; });
    subscription moved = std::move(held);
    registry.notify();
    CHECK(moved.reset());
    CHECK(moved.reset());
    CHECK(!moved);
    registry.notify();
    CHECK(events == "a~b");
}

TEST_CASE("registry: a callback that ends its own subscription is destroyed once it returns") {
    callback_registry<> registry;
    std::optional<subscription> own;
    std::function<void()> end;
    SUBCASE("by reset") {
        end = [&] { CHECK(!own->reset()); };
    }
    SUBCASE("by assignment") {
        end = [&] { *own = subscription{}; };
    }
    SUBCASE("by moving it away") {
        end = [&] { const subscription taken = std::move(*own); };
    }
    SUBCASE("by destroying it") {
        end = [&] { own.reset(); };
    }
    std::string events;
    own = registry.subscribe([&, last = on_destruction([&] { events += '~'; })] {
        end();
        events += 'a';
    });
    const subscription other = registry.subscribe([&] { events += 'b'; });
    registry.notify();
    registry.notify();
    CHECK(events == "a~bb");
}

TEST_CASE("registry: a callback's captures may own its subscription") {
    callback_registry<> registry;
    auto owner = std::make_shared<subscription>();
    const std::weak_ptr<subscription> watch = owner;
    subscription& own = *owner;
    own = registry.subscribe([owner = std::move(owner)] { owner->reset(); });
    SUBCASE("reset from outside") {
        CHECK(own.reset());
    }
    SUBCASE("assigned from outside") {
        own = registry.subscribe([] { FAIL_CHECK("it died with the object that held it"); });
    }
    SUBCASE("reset from inside") {
        CHECK(!watch.expired());
    }
    registry.notify();
    CHECK(watch.expired());
}

TEST_CASE("registry: a callback may subscribe, unsubscribe and notify") {
    callback_registry<int> registry;
    std::string events;
    subscription victim;
    subscription newcomer;
    const subscription busy = registry.subscribe([&](int depth) {
        events += 'a';
        if (depth > 0) return;
        CHECK(victim.reset());
        newcomer = registry.subscribe([&](int n) { events += std::to_string(n); });
        registry.notify(1);
    });
    victim = registry.subscribe([&](int) { events += 'v'; });
    registry.notify(0);
    CHECK(events == "aa1");
}

TEST_CASE("registry: a callback's destructor may subscribe, unsubscribe and notify") {
    callback_registry<int> registry;
    std::string events;
    subscription first;
    subscription next;
    subscription newcomer;
    const auto last_words = [&] {
        CHECK(first.reset());
        CHECK(next.reset());  // it is idle, even where a notify is about to reach it
        newcomer = registry.subscribe([&](int n) { events += std::to_string(n); });
        registry.notify(2);
    };
    first = registry.subscribe([&, end = on_destruction(last_words)](int) { first.reset(); });
    next = registry.subscribe([&](int) { events += 'n'; });
    SUBCASE("in reset") {
        first.reset();
    }
    SUBCASE("in notify") {
        registry.notify(1);
    }
    CHECK(events == "2");
}

TEST_CASE("registry: an exception goes to the error handler and the others are still called") {
    callback_registry<> registry;
    int calls = 0;
    subscription thrower = registry.subscribe([] { throw std::runtime_error{"boom"}; });
    const subscription odd = registry.subscribe([] { throw 7; });
    const subscription counter = registry.subscribe([&] { ++calls; });
    registry.notify();
    CHECK(calls == 1);
    CHECK(test::take_reported() == std::vector<std::string>{"boom", "unknown exception"});
    CHECK(static_cast<bool>(thrower));
    CHECK(thrower.reset());
}

TEST_CASE("registry: the default error handler prints a line, and says when it is not our error") {
    if (test::isolated()) return;
    const test::scratch_folder folder;
    const std::string printed = folder.write("printed", "");
    REQUIRE(std::freopen(printed.c_str(), "wb", stderr) != nullptr);
    cudrive::set_error_handler(nullptr);

    callback_registry<> registry;
    const cudrive::error own{std::make_error_code(std::errc::io_error), "ours"};
    const subscription ours = registry.subscribe([&] { throw cudrive::error{own}; });
    const subscription theirs = registry.subscribe([] { throw std::runtime_error{"theirs"}; });
    const subscription odd = registry.subscribe([] { throw 7; });
    registry.notify();
    REQUIRE(std::fflush(stderr) == 0);

    const std::string text = cudrive::detail::read_file(printed, {});
    CHECK(text == std::string{"cudrive: "} + own.what() +
                      "\ncudrive: an exception had no caller to go to: theirs\n"
                      "cudrive: a callback threw something that is no std::exception\n");
}

TEST_CASE("registry: it may die before its subscriptions") {
    auto registry = std::make_shared<callback_registry<>>();
    callback_registry<>& same = *registry;
    subscription first;
    int calls = 0;
    SUBCASE("outside a notify") {
        first = same.subscribe([end = on_destruction([&] { ++calls; })] {});
        registry.reset();
    }
    SUBCASE("in a callback") {
        first = same.subscribe([&] { registry.reset(); });
        const subscription second = same.subscribe([&] { ++calls; });
        same.notify();
    }
    SUBCASE("with the callback that owns it") {
        first = same.subscribe([&, owned = std::move(registry)] { first.reset(); });
        const subscription second = same.subscribe([&] { ++calls; });
        same.notify();
    }
    CHECK(first.reset());
    CHECK(calls == 1);
}

TEST_CASE("registry: notify allocates nothing") {
    callback_registry<std::string> registry;
    const std::string text(100, 'x');
    int calls = 0;
    std::vector<subscription> all(100);
    for (subscription& each : all) each = registry.subscribe([&](const std::string&) { ++calls; });
    subscription once;
    once = registry.subscribe([&](const std::string&) { once.reset(); });

    const std::size_t before = test::allocations();
    registry.notify(text);
    const std::size_t after = test::allocations();
    CHECK(after == before);
    CHECK(calls == 100);
}

TEST_CASE("id table: a late or repeated id finds nothing, even if the address is reused") {
    cudrive::detail::id_table<int> table;
    int target = 0;
    void* old_id = table.add(target);
    CHECK(table.take(old_id) == &target);
    void* new_id = table.add(target);
    CHECK(table.find(old_id) == nullptr);
    CHECK(table.take(old_id) == nullptr);
    CHECK(table.find(new_id) == &target);
}

/// Makes random operations, also from inside callbacks, and keeps a plain model beside them.
class random_walk {
public:
    explicit random_walk(unsigned seed) : random_{seed} {}

    void step() {
        const auto choice = random_() % 8;
        if (choice < 3) {
            subscribe();
        } else if (choice < 6 && !entries_.empty()) {
            reset(entries_[random_() % entries_.size()]);
        } else if (depth_ < 3) {
            notify();
        }
    }

    void check_state() const {
        CHECK(ids_.size() == entries_.size());
        CHECK(std::ranges::all_of(entries_, [](const entry& each) {
            return static_cast<bool>(each.handle) == each.subscribed &&
                   each.destroyed == (each.subscribed ? 0 : 1);
        }));
    }

private:
    struct entry {
        bool subscribed = true;
        int running = 0;
        int destroyed = 0;
        subscription handle;
    };
    using call_list = std::vector<std::size_t>;

    void subscribe() {
        const std::size_t index = entries_.size();
        entry& added = entries_.emplace_back();
        added.handle = registry_.subscribe(
            [this, index, end = on_destruction([&added] { ++added.destroyed; })](call_list* calls) {
                calls->push_back(index);
                called(entries_[index]);
            });
        ids_.insert(added.handle.id());
    }

    void called(entry& self) {
        CHECK(self.subscribed);
        ++self.running;
        if (random_() % 8 == 0) reset(self);
        if (random_() % 4 == 0) step();
        --self.running;
        CHECK(self.destroyed == 0);
    }

    static void reset(entry& target) {
        target.subscribed = false;
        const bool idle = target.running == 0;
        CHECK(target.handle.reset() == idle);
        CHECK(target.destroyed == (idle ? 1 : 0));
    }

    void notify() {
        const std::size_t existing = entries_.size();
        call_list calls;
        ++depth_;
        registry_.notify(&calls);
        --depth_;

        call_list throughout;
        for (std::size_t i = 0; i < existing; ++i) {
            if (entries_[i].subscribed) throughout.push_back(i);
        }
        CHECK(std::ranges::adjacent_find(calls, std::greater_equal{}) == calls.end());
        CHECK(std::ranges::includes(calls, throughout));
        CHECK((calls.empty() || calls.back() < existing));
    }

    std::mt19937 random_;
    callback_registry<call_list*> registry_;
    std::deque<entry> entries_;
    std::set<std::uint64_t> ids_;
    int depth_ = 0;
};

TEST_CASE("registry: random operations agree with a model") {
    for (unsigned seed = 1; seed <= 40; ++seed) {
        CAPTURE(seed);
        random_walk walk{seed};
        for (int i = 0; i < 100; ++i) {
            walk.step();
            walk.check_state();
        }
    }
    CHECK(test::take_reported().empty());
}

}  // namespace registry_test
}  // namespace
