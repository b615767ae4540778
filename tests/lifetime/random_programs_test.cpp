// Random programs of makes, views, moves, uses, captures, launches and drops. They order their own
// reads after their own writes, and do nothing else for the sake of lifetimes.
// CUDRIVE_TEST_SEEDS says how many to run.
#include <cudrive/graph.hpp>
#include <cudrive/memory.hpp>

#include "support/process.hpp"
#include "support/rig.hpp"
#include "support/simulator.hpp"
#include "support/system.hpp"
#include "support/test.hpp"

#include <algorithm>
#include <array>
#include <memory>
#include <optional>
#include <random>
#include <string>
#include <variant>
#include <vector>

namespace {
namespace random_programs_test {

using namespace cudrive;

/// What some memory holds, and after which point.
struct contents {
    int value;
    event written;
    std::shared_ptr<bool> dropped = std::make_shared<bool>(false);
};

struct owner {
    std::variant<device_buffer<int>, pinned_buffer<int>, growing_buffer<int>> memory;
    contents holds;
};

struct view {
    std::variant<device_span<const int>, pinned_span<const int>> memory;
    contents holds;
};

/// Work that copies an element to a slot of the results.
struct reading {
    std::size_t slot;
    contents holds;
};

struct list {
    std::vector<kernel_argument> arguments;
    reading reads;
};

struct replay {
    executable_graph launchable;
    std::vector<reading> reads;
};

class program {
public:
    explicit program(unsigned seed) : random_{seed} {
        std::ranges::fill(results_, 0);
        for (int i = 0; i < 4; ++i) streams_.emplace_back(rig_.gpu);
    }

    void run() {
        static constexpr std::array steps{
            &program::make,           &program::make,         &program::take_view,
            &program::move,           &program::use_owner,    &program::use_view,
            &program::make_list,      &program::use_list,     &program::capture_graph,
            &program::launch_graph,   &program::launch_graph, &program::update_graph,
            &program::drop,           &program::drop,         &program::hold_up,
            &program::replace_stream, &program::catch_up};
        for (int i = 0; i < length; ++i) (this->*steps[below(steps.size())])();
        owners_.clear();
        lists_.clear();
        replays_.clear();
        holds_.clear();
        streams_.clear();
        context{rig_.gpu}.synchronize();
        CHECK(std::vector(results_.begin(), results_.end()) == expected_);
        CHECK(std::ranges::count(expected_, 0) < std::ssize(expected_));
    }

private:
    static constexpr int length = 200;
    static constexpr std::size_t count = 8;

    std::size_t below(std::size_t limit) { return random_() % limit; }

    template <class T>
    T& any(std::vector<T>& among) {
        return among[below(among.size())];
    }

    template <class T>
    void drop_one(std::vector<T>& among) {
        if (among.empty()) return;
        std::swap(any(among), among.back());
        among.pop_back();
    }

    // Its first use is on any stream, which nothing has ordered after its own.
    void make() {
        const stream& home = any(streams_);
        const stream& writer = any(streams_);
        owner made{{}, {++last_value_, event{rig_.gpu}}};
        if (const std::size_t kind = below(8); kind < 5) {
            made.memory = device_buffer<int>{home, count};
        } else if (kind < 7) {
            made.memory = pinned_buffer<int>{home, count};
        } else {
            made.memory.emplace<growing_buffer<int>>(rig_.gpu, growing_buffer_options{count})
                .resize(count);
        }
        std::visit([&](auto& memory) { fill(writer, memory.span(), made.holds.value); },
                   made.memory);
        writer.record(made.holds.written);
        owners_.push_back(std::move(made));
    }

    void take_view() {
        if (owners_.empty()) return;
        const owner& of = any(owners_);
        std::visit(
            [&](const auto& memory) { views_.push_back({memory.subspan(below(count)), of.holds}); },
            of.memory);
    }

    void move() {
        std::ranges::shuffle(owners_, random_);
        owners_.shrink_to_fit();
    }

    template <class Source>
    reading queue_read(const stream& on, const Source& from) {
        const reading made{next_slot_++, from.holds};
        const pinned_span<int> to = results_.subspan(made.slot, 1);
        const bool by_kernel = below(2) == 0;
        std::visit(
            [&](const auto& memory) {
                by_kernel ? launch(on, rig_.run.add, {}, memory, to, 0, 1U)
                          : copy(on, memory.first(1), to);
            },
            from.memory);
        return made;
    }

    void expect(const reading& done) { expected_[done.slot] = done.holds.value; }

    template <class Source>
    void read_now(const Source& from) {
        const stream& on = any(streams_);
        on.wait(from.holds.written);
        expect(queue_read(on, from));
    }

    void use_owner() {
        if (!owners_.empty()) read_now(any(owners_));
    }

    // One of dropped memory is refused, unless a graph or a list still has that.
    void use_view() {
        if (views_.empty()) return;
        const view& from = any(views_);
        try {
            read_now(from);
        } catch (const error& e) {
            CHECK(e.code() == std::errc::bad_address);
            CHECK(*from.holds.dropped);
        }
    }

    void make_list() {
        if (owners_.empty()) return;
        const owner& from = any(owners_);
        const reading reads{next_slot_++, from.holds};
        std::visit(
            [&](const auto& memory) {
                lists_.push_back({{memory, results_.subspan(reads.slot, 1), 0, 1U}, reads});
            },
            from.memory);
    }

    // Each runs once, since two streams that wrote one slot would race.
    void use_list() {
        if (lists_.empty()) return;
        const stream& on = any(streams_);
        on.wait(lists_.back().reads.holds.written);
        launch(on, rig_.run.add.untyped(), {}, lists_.back().arguments);
        expect(lists_.back().reads);
        lists_.pop_back();
    }

    // Two kernels, the second on a stream that joins, and with a buffer dropped in between.
    graph capture_reads(std::vector<reading>& reads) {
        std::ranges::shuffle(streams_, random_);
        const auto read_on = [&](const stream& on) {
            const owner& from = any(owners_);
            reads.push_back({next_slot_++, from.holds});
            std::visit(
                [&](const auto& memory) {
                    launch(on, rig_.run.add, {}, memory.first(1),
                           results_.subspan(reads.back().slot, 1), 0, 1U);
                },
                from.memory);
        };
        return capture(streams_[0], [&] {
            read_on(streams_[0]);
            if (owners_.size() > 1 && below(2) == 0) drop_owner();
            streams_[1].wait(streams_[0]);
            read_on(streams_[1]);
            streams_[0].wait(streams_[1]);
        });
    }

    void capture_graph() {
        if (owners_.empty()) return;
        std::vector<reading> reads;
        const executable_graph made{capture_reads(reads)};
        replays_.push_back({made, reads});
    }

    void update_graph() {
        if (owners_.empty() || replays_.empty()) return;
        replay& changed = any(replays_);
        changed.reads.clear();
        changed.launchable.update(capture_reads(changed.reads));
    }

    void launch_graph() {
        if (replays_.empty()) return;
        const replay& chosen = any(replays_);
        const stream& on = any(streams_);
        for (const reading& each : chosen.reads) {
            on.wait(each.holds.written);
            expect(each);
        }
        launch(on, chosen.launchable);
    }

    void drop_owner() {
        if (owners_.empty()) return;
        std::swap(any(owners_), owners_.back());
        *owners_.back().holds.dropped = true;
        owners_.pop_back();
    }

    void drop() { below(3) == 0 ? drop_one(replays_) : drop_owner(); }

    // So that work is still queued while things are dropped and their memory is wanted again.
    void hold_up() {
        const stream& on = any(streams_);
        if (!test::simulated()) return launch(on, rig_.run.dawdle, {}, 300'000ULL);
        holds_.push_back(std::make_unique<test::gate>(on, rig_.run));
        if (holds_.size() > 3) drop_one(holds_);
    }

    void replace_stream() { any(streams_) = stream{rig_.gpu}; }

    void catch_up() {
        if (below(4) != 0) return;
        holds_.clear();
        below(2) == 0 ? any(streams_).synchronize() : rig_.gpu.drain();
    }

    std::mt19937 random_;
    test::rig rig_;
    pinned_buffer<int> results_{rig_.stream, 2 * std::size_t{length}};
    std::vector<int> expected_ = std::vector<int>(results_.size());
    std::size_t next_slot_ = 0;
    int last_value_ = 0;
    std::vector<stream> streams_;
    std::vector<owner> owners_;
    std::vector<view> views_;
    std::vector<list> lists_;
    std::vector<replay> replays_;
    std::vector<std::unique_ptr<test::gate>> holds_;
};

DRIVER_TEST("lifetimes: random programs end with the right data, no fault and no leak") {
    const std::string asked = test::setting("CUDRIVE_TEST_SEEDS");
    const unsigned long seeds = asked.empty() ? 60 : std::stoul(asked);
    for (unsigned seed = 1; seed <= seeds; ++seed) {
        CAPTURE(seed);
        test::set_watchdog(120);
        program{seed}.run();
        const device gpu{0};
        gpu.drain();
        CHECK(memory_pool::of(gpu).stats().used == 0);
        CHECK(pinned_cache::of(gpu).stats().used == 0);
        if (test::simulated()) test::reset_sim();
    }
}

}  // namespace random_programs_test
}  // namespace
