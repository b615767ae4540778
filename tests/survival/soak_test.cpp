// All the workflows at once, on many threads, for CUDRIVE_SOAK_SECONDS. To find which one
// makes memory grow, CUDRIVE_SOAK_WORKFLOW names the only one to run.
#include <cudrive/gpu.hpp>

#include "support/allocations.hpp"
#include "support/process.hpp"
#include "support/rig.hpp"
#include "support/simulator.hpp"
#include "support/system.hpp"
#include "support/test.hpp"
#include "survival/workflows.hpp"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <cstdio>
#include <exception>
#include <fstream>
#include <functional>
#include <string>
#include <thread>
#include <vector>

namespace {
namespace soak_test {

using namespace cudrive;
using seconds = std::chrono::duration<double>;

constexpr std::size_t threads = 16;
constexpr int rounds = 6;  // after one to warm up
constexpr std::int64_t kibibyte = 1 << 10;

/// Something that is read between rounds. Caches and pools grow now and then, when a round has more
/// at once than any before. A leak grows in every round.
struct gauge {
    const char* name;
    std::function<std::int64_t()> read;
    std::int64_t slack;
    std::vector<std::int64_t> readings{};

    void take() { readings.push_back(read()); }

    [[nodiscard]] bool flat() const {
        const auto steady = [&](auto before, auto after) { return after - before <= slack; };
        return std::ranges::adjacent_find(readings, steady) != readings.end();
    }

    void print() const {
        std::string line;
        for (const std::int64_t each : readings) line += detail::concat(" ", each);
        std::printf("# soak: %s:%s\n", name, line.c_str());
    }
};

/// 0 where the system does not say.
std::size_t resident_bytes() {
    std::ifstream status{"/proc/self/status"};
    std::size_t kibibytes = 0;
    for (std::string word; status >> word;) {
        if (word == "VmRSS:") status >> kibibytes;
    }
    return kibibytes * 1024;
}

std::vector<test::workflow> chosen_workflows() {
    const std::string only = test::setting("CUDRIVE_SOAK_WORKFLOW");
    std::vector<test::workflow> chosen;
    for (const test::workflow& each : test::workflows()) {
        if (only.empty() || only == each.name) chosen.push_back(each);
    }
    REQUIRE_MESSAGE(!chosen.empty(), "no workflow is named ", only);
    return chosen;
}

// Each thread runs at least as many workflows as there are, so a leak in any shows in every round.
std::size_t run_round(const std::vector<test::rig>& rigs, seconds length) {
    const auto end = std::chrono::steady_clock::now() + length;
    const auto all = chosen_workflows();
    std::atomic<std::size_t> runs{0};
    const auto work = [&](std::size_t me) {
        for (std::size_t i = 0; i < all.size() || std::chrono::steady_clock::now() < end; ++i) {
            const test::workflow& next = all[(me + i) % all.size()];
            try {
                if (!next.run(rigs[me])) FAIL_CHECK("wrong result: ", std::string{next.name});
                // Or they could drop memory faster than the driver frees it.
                if (i % all.size() == me % all.size()) rigs[me].gpu.drain();
                ++runs;
            } catch (const std::exception& e) {
                FAIL_CHECK(std::string{next.name}, ": ", std::string{e.what()});
                return;
            }
        }
    };
    std::vector<std::thread> workers;
    workers.reserve(threads);
    for (std::size_t me = 0; me < threads; ++me) workers.emplace_back(work, me);
    for (std::thread& each : workers) each.join();
    return runs;
}

DRIVER_TEST("survival: a mixed soak is right, and its memory stays flat") {
    if (test::not_for_memcheck("the tool holds on to freed memory")) return;
    const std::string asked = test::setting("CUDRIVE_SOAK_SECONDS");
    const seconds round_length{(asked.empty() ? 2 : std::stod(asked)) / (rounds + 1)};
    const std::vector<test::rig> rigs(threads);
    const device gpu{0};
    const memory_pool pool = memory_pool::of(gpu);
    const pinned_cache pinned = pinned_cache::of(gpu);
    const std::size_t used_before = pool.stats().used + pinned.stats().used;

    std::vector<gauge> own{
        {"heap blocks", [before = test::heap_blocks()] { return test::heap_blocks() - before; },
         threads - 1},
        {"pinned bytes", [&] { return pinned.stats().reserved; }, 0},
        {"pool bytes", [&] { return pool.stats().reserved; }, 0},
    };
    // The simulator and the sanitizers hold on to freed memory.
    gauge resident{"resident bytes", resident_bytes, 1024 * kibibyte};
    gauge allocated{"malloc's bytes in use", test::malloc_bytes, 64 * kibibyte};
    gauge on_device{"device bytes, of all processes",
                    [&] { return gpu.total_memory() - gpu.free_memory(); }, 0};

    std::size_t runs = 0;
    for (int round = 0; round <= rounds; ++round) {
        test::set_watchdog(2 * static_cast<unsigned>(round_length.count()) + 120);
        runs += run_round(rigs, round_length);
        std::printf("# soak: round %d is over\n", round);
        CHECK(test::eventually([&] {
            context{gpu}.synchronize();
            gpu.drain();
            return pool.stats().used + pinned.stats().used == used_before;
        }));
        for (gauge& each : own) each.take();
        resident.take();
        allocated.take();
        on_device.take();
    }

    std::printf("# soak: %zu workflows on %zu threads; after each round:\n", runs, threads);
    for (const gauge& each : own) {
        each.print();
        CHECK_MESSAGE(each.flat(), std::string{each.name});
    }
    resident.print();
    allocated.print();
    if (!test::simulated() && test::built_with == test::sanitizer::none) {
        CHECK(resident.flat());
        CHECK(allocated.flat());
    }
    on_device.print();
    if (on_device.flat()) return;
    std::this_thread::sleep_for(round_length);
    const bool others_are_growing = on_device.read() > on_device.readings.back();
    CHECK_MESSAGE(others_are_growing, "device memory grew in every round, and not while idle");
}

}  // namespace soak_test
}  // namespace
