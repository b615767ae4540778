// What it costs to wait for long, or for nothing.
#include <cudrive/async.hpp>
#include <cudrive/io.hpp>

#include "measure.hpp"
#include "suite.hpp"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <filesystem>
#include <fstream>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

namespace bench {
namespace {

using namespace std::chrono_literals;
using std::chrono::nanoseconds;

cudrive::task<> await_dawdle(const rig* r, nanoseconds length) {
    r->launch_lasting(r->stream, length);
    co_await r->stream;
}

/// One way to launch a kernel of a given length and wait for it, with what that has cost.
struct long_waiter {
    samples round(nanoseconds length, int waits) {
        samples lateness;
        const cost taken = cost_of([&] {
            for (int i = 0; i < waits; ++i) {
                // With one fixed length, the kernel would always end at the same point of a sleep.
                const nanoseconds varied = length + nanoseconds{++serial * 37'000 % 500'000};
                const auto start = clock::now();
                wait(varied);
                lateness.push_back(seconds_since(start + varied) * 1e6);
            }
        });
        core_percent.push_back(100 * taken.cpu / taken.wall);
        return lateness;
    }

    std::function<void(nanoseconds)> wait;
    samples core_percent{};  // NOLINT(*-redundant-member-init): so that it may be left out
    long long serial = 0;
};

struct wait_figures {
    double lateness;
    double core_percent;
};

/// Ours, then a blocking event's. The CPU share is a mean, as some kernels count CPU time in ticks.
std::array<wait_figures, 2> compare_waits(const rig& r, nanoseconds length, int rounds, int waits) {
    cudrive::run_loop loop;
    const bare_event event = make_bare_event(CU_EVENT_BLOCKING_SYNC);
    long_waiter ours{[&](nanoseconds ns) { cudrive::sync_wait(loop, await_dawdle(&r, ns)); }};
    long_waiter blocking{[&](nanoseconds ns) {
        CUstream on = r.stream.native();
        r.launch_lasting_bare(on, ns);
        check(cuEventRecord(event.get(), on));
        check(cuEventSynchronize(event.get()));
    }};
    const auto late = interleave(rounds, {[&] { return ours.round(length, waits); },
                                          [&] { return blocking.round(length, waits); }});
    return {{{median(late[0]), mean(ours.core_percent)},
             {median(late[1]), mean(blocking.core_percent)}}};
}

double context_switches(const std::filesystem::path& thread) {
    std::ifstream status{thread / "status"};
    double total = 0;
    for (std::string line; std::getline(status, line);) {
        const std::size_t at = line.find("voluntary_ctxt_switches:");
        if (at != std::string::npos) total += std::stod(line.substr(line.find(':') + 1));
    }
    return total;
}

/// Those of all threads but this one and the driver's, which names its own "cuda...".
double others_context_switches() {
    double total = 0;
    for (const auto& thread : std::filesystem::directory_iterator{"/proc/self/task"}) {
        std::string name;
        std::getline(std::ifstream{thread.path() / "comm"}, name);
        if (name.starts_with("cuda") || thread.path().filename() == std::to_string(gettid())) {
            continue;
        }
        total += context_switches(thread.path());
    }
    return total;
}

}  // namespace

void wait_20ms(const rig& r, report& out) {
    const auto [ours, blocking] = compare_waits(r, 20ms, 16, 5);
    out.add({"20 ms kernel, lateness / blocking event", "us", ours.lateness, blocking.lateness,
             rule::at_most, 200});
    out.add({"20 ms kernel, share of a core / blocking event", "%", ours.core_percent,
             blocking.core_percent, rule::at_most, 8});
}

void short_steps(const rig& r, report& out) {
    cudrive::run_loop loop;
    const auto awaited = [&](nanoseconds length) {
        cudrive::sync_wait(loop, await_dawdle(&r, length));
    };
    const auto spun = [&](nanoseconds length) {
        r.launch_lasting_bare(r.stream.native(), length);
        check(cuStreamSynchronize(r.stream.native()));
    };
    const auto compare = [&](const std::string& name, nanoseconds before, nanoseconds length) {
        const auto steps = [=](const std::function<void(nanoseconds)>& step) -> contender {
            return [=] {
                samples taken;
                for (int i = 0; i < 10; ++i) {
                    if (before > 0ns) step(before);
                    const auto start = clock::now();
                    step(length);
                    taken.push_back(seconds_since(start) * 1e6);
                }
                return taken;
            };
        };
        const auto taken = interleave(6, {steps(awaited), steps(spun)});
        const double tenth = std::chrono::duration<double, std::micro>{length}.count() / 10;
        out.add({name + " / cuStreamSynchronize", "us", median(taken[0]), median(taken[1]),
                 rule::excess_at_most, std::max(20.0, tenth)});
    };
    compare("steps of 0.1 ms", 0ms, 100us);
    compare("steps of 0.3 ms", 0ms, 300us);
    compare("steps of 1 ms", 0ms, 1ms);
    compare("0.3 ms after a step of 8 ms", 8ms, 300us);
}

void wait_1s(const rig& r, report& out) {
    const auto [ours, blocking] = compare_waits(r, 1s, 2, 1);
    out.add({"1 s kernel, share of a core / blocking event", "%", ours.core_percent,
             blocking.core_percent, rule::at_most, 2});
}

void idle_wakeups(const rig& r, report& out) {
    // Start every kind of thread that cudrive has: background loop, staging, release queue.
    cudrive::run_loop loop;
    {
        const cudrive::stream dropped{r.context};
        const std::vector<char> data(std::size_t{32} << 20U);
        cudrive::device_buffer<char> buffer{dropped, data.size()};
        cudrive::sync_wait(loop, cudrive::io::upload(dropped, data, buffer));
    }
    cudrive::background_loop().post([] {});
    r.context.drain();

    std::thread runner{[&loop] { loop.run(); }};
    std::this_thread::sleep_for(300ms);
    const double before = others_context_switches();
    std::this_thread::sleep_for(1s);
    const double after = others_context_switches();
    loop.stop();
    runner.join();

    // Those threads have all gone to sleep at least once.
    if (before == 0) throw std::runtime_error{"this system does not count context switches"};
    out.add({"wake-ups of a loop and cudrive's threads, nothing pending", "/s", after - before,
             std::nullopt, rule::at_most, 0});
}

}  // namespace bench
