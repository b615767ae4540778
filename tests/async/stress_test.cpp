// Random nests of waits, woken and stopped from several threads. Each seed is one program, though
// not one interleaving. The log of a seed is a file, which only a success removes.
#include <cudrive/async.hpp>

#include "support/loops.hpp"
#include "support/process.hpp"
#include "support/system.hpp"
#include "support/test.hpp"

#include <array>
#include <atomic>
#include <cstdio>
#include <filesystem>
#include <fstream>
#include <random>
#include <string>
#include <thread>
#include <vector>

namespace {
namespace stress_test {

using namespace cudrive;
using std::chrono::microseconds;

struct stage {
    std::array<test::loop_thread, 2> loops{test::loop_thread{},
                                           test::loop_thread{wait_policy::always_sleep()}};
    channel<int> items{2};
    std::atomic<int> sent{0};
    std::atomic<int> received{0};
    std::atomic<int> open{0};
};

/// Everything that it does follows from `seed`.
task<> act(stage& s, unsigned seed, int depth) {  // NOLINT(misc-no-recursion)
    ++s.open;
    const detail::scope_exit closed{[&s] { --s.open; }};
    std::minstd_rand random{seed};
    const auto pick = [&](unsigned count) { return static_cast<unsigned>(random() / 7) % count; };
    const microseconds delay{pick(300)};
    const unsigned kind = pick(depth > 0 ? 12 : 6);
    const auto child = [&] {  // NOLINT(misc-no-recursion)
        return depth > 0 ? act(s, static_cast<unsigned>(random()) + 1, depth - 1) : task<>{};
    };
    task<> a = child();
    task<> b = child();
    if (kind == 0) co_await sleep_for(delay);
    if (kind == 1) {
        const auto item = co_await with_timeout(s.items.receive(), delay);
        s.received += item ? 1 : 0;
    }
    if (kind == 2) {
        const auto outcome = co_await with_timeout(s.items.send(1), delay);
        s.sent += outcome ? 1 : 0;
    }
    if (kind == 3) {
        const auto both =
            co_await with_timeout(when_all(s.items.receive(), s.items.receive()), delay);
        s.received += both ? 2 : 0;
    }
    if (kind == 4) {
        const auto brief = [] { std::this_thread::yield(); };
        co_await offload(brief);
    }
    if (kind == 5) s.sent += s.items.try_send(1) ? 1 : 0;
    if (kind == 6) co_await when_all(std::move(a), std::move(b));
    if (kind == 7) co_await when_any(std::move(a), std::move(b));  // NOLINT(*-use-after-move)
    if (kind == 8) co_await with_timeout(std::move(a), delay);     // NOLINT(*-use-after-move)
    if (kind == 9)
        co_await when_all(shield(std::move(a)), std::move(b));  // NOLINT(*-use-after-move)
    if (kind == 10) {
        co_await resume_on(s.loops.at(pick(2)).loop);
        co_await a;  // NOLINT(*-use-after-move)
    }
    if (kind == 11) {
        const auto body = [&](scope& tasks) -> task<> {  // NOLINT(*-use-after-move)
            tasks.spawn(std::move(a));
            co_await b;
            co_await tasks.join();
        };
        co_await with_scope(body);
    }
}

bool survives(unsigned seed, std::ofstream& log) {
    stage s;
    constexpr unsigned threads = 3;
    constexpr std::size_t programs = 8;
    std::array<std::stop_source, threads * programs> stops;
    std::atomic<int> cancellations{0};
    {
        std::vector<std::jthread> running;
        running.reserve(threads);
        for (unsigned t = 0; t < threads; ++t) {
            running.emplace_back([&, t] {
                for (unsigned i = t; i < stops.size(); i += threads) {
                    try {
                        sync_wait(act(s, (seed * 1000) + i + 1, 4), stops.at(i).get_token());
                    } catch (const cancelled&) {
                        ++cancellations;
                    }
                }
            });
        }
        std::mt19937 random{seed};
        for (std::size_t i = 0; i < stops.size(); ++i) {
            std::this_thread::sleep_for(microseconds{random() % 100});
            if (random() % 2 == 0) continue;
            log << "stopping " << i << "; open " << s.open << ", sent " << s.sent << ", received "
                << s.received << '\n'
                << std::flush;
            stops.at(i).request_stop();
        }
    }
    log << cancellations << " cancelled; open " << s.open << ", sent " << s.sent << ", received "
        << s.received << ", left " << s.items.size() << '\n';
    return s.open == 0 && s.sent == s.received + static_cast<int>(s.items.size());
}

TEST_CASE("stress: every wait ends once, and every item arrives once") {
    const auto number = [](const char* name, unsigned usual) {
        const std::string text = test::setting(name);
        return text.empty() ? usual : static_cast<unsigned>(std::stoul(text));
    };
    const unsigned first = number("CUDRIVE_TEST_FIRST_SEED", 0);
    const std::filesystem::path folder = test::make_temporary_folder();
    std::printf("# a failure leaves its log in %s\n", folder.string().c_str());
    for (unsigned seed = first; seed < first + number("CUDRIVE_TEST_SEEDS", 300); ++seed) {
        test::set_watchdog(120);
        std::ofstream log{folder / "stress.log"};
        log << "seed " << seed << '\n' << std::flush;
        REQUIRE_MESSAGE(survives(seed, log), "seed ", seed);
    }
    std::filesystem::remove_all(folder);
}

}  // namespace stress_test
}  // namespace
