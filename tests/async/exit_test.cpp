// What is under way when the process exits or forks.
#include <cudrive/async.hpp>
#include <cudrive/graph.hpp>
#include <cudrive/io.hpp>
#include <cudrive/jit.hpp>

#include "support/loops.hpp"
#include "support/process.hpp"
#include "support/rig.hpp"
#include "support/test.hpp"

#ifndef _WIN32
#include <sys/wait.h>
#include <unistd.h>
#endif

#include <atomic>
#include <cstdlib>
#include <functional>
#include <latch>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

namespace {
namespace exit_test {

using namespace cudrive;
using namespace std::chrono_literals;

/// It is made before main, so it goes after cudrive's exit handler, and then decides the status.
struct last_word {
    ~last_word() {
        if (all_is_well && !all_is_well()) std::_Exit(3);
    }
    std::function<bool()> all_is_well;
} at_the_end;  // NOLINT(*-avoid-non-const-global-variables)

const test::isolation exiting{.env = {"LSAN_OPTIONS=detect_leaks=0"}};

[[noreturn]] void leave() {
    std::exit(0);  // NOLINT(concurrency-mt-unsafe): that is the test
}

DRIVER_TEST("exit waits for host calls, those in a graph too") {
    if (test::isolated(exiting)) return;
    static std::atomic<int> ran{0};
    at_the_end.all_is_well = [] { return ran == 3; };
    const test::rig r;
    // On Windows, nothing runs ahead of the newest statics.
    static const last_word newer_than_the_context{test::windows ? nullptr : at_the_end.all_is_well};
    const executable_graph replay{capture(r.other, [&] {
        launch(r.other, r.run.dawdle, {}, 200'000'000ULL);
        host_call(r.other, [] { ++ran; });
    })};
    launch(r.stream, r.run.dawdle, {}, 100'000'000ULL);
    host_call(r.stream, [] { ++ran; });
    launch(r.other, replay);
    launch(r.other, replay);
    leave();
}

SIM_TEST("exit says so if it gives up on a host call") {
    if (test::isolated(exiting)) return;
    at_the_end.all_is_well = [] {
        const std::vector<std::string> said = test::take_reported();
        return said.size() == 1 &&
               said[0].starts_with("exit has waited 10 s for queued host calls");
    };
    const test::rig r;
    const test::gate gate{r.stream, r.run};
    host_call(r.stream, [] {});
    leave();
}

DRIVER_TEST("at exit, queued offloads and transfers fail, so that their thread can be joined") {
    if (test::isolated(exiting)) return;
    static std::atomic<int> begun{0};
    static std::atomic<int> failed{0};
    static constexpr int helpers = detail::blocking_pool::threads;
    const auto server = [](auto make_jobs) {
        return new std::thread{[make_jobs] {
            try {
                sync_wait(when_all(make_jobs()));
            } catch (const error&) {
                ++failed;
            }
        }};
    };
    const test::rig r;
    static const auto& host = *new std::vector<char>(16 << 20);
    static auto& there = *new device_buffer<char>{r.stream, host.size()};
    std::thread* offloading = server([] {
        const auto work = [] {
            ++begun;
            while (detail::process::self().running()) std::this_thread::sleep_for(1ms);
        };
        return std::vector(helpers + 10, offload(work));
    });
    std::thread* uploading = server([] {
        std::vector<task<>> all;
        while (all.size() < 2000) all.push_back(io::upload(there.stream(), host, there));
        ++begun;
        return all;
    });
    at_the_end.all_is_well = [=] {
        offloading->join();
        uploading->join();
        return failed == 2;
    };
    REQUIRE(test::eventually(
        [&] { return begun > helpers && pinned_cache::of(r.gpu).stats().used > 0; }));
    leave();
}

TEST_CASE("exit waits for a running compiler") {
    if (test::isolated(exiting)) return;
    static std::atomic<int> compiled{0};
    auto* compiling = new std::thread{[] {
        try {
            for (;; ++compiled) {
                (void)jit::compile(
                    {9, 0}, "#include <cuda_fp16.h>\n__global__ void k(half* p) { *p = hsin(*p); }",
                    {.cache = false});
            }
        } catch (const error& e) {
            if (std::string_view{e.what()}.starts_with("the process is exiting")) compiled = -1;
        }
    }};
    at_the_end.all_is_well = [compiling] { return compiling->join(), compiled == -1; };
    REQUIRE(test::eventually([] { return compiled > 0; }));
    std::this_thread::sleep_for(20ms);
    leave();
}

DRIVER_TEST("a static that is older than a compile can still use the GPU as it goes") {
    if (test::isolated(exiting)) return;
    static const stream on{device{0}};
    static const last_word user{[] { return on.synchronize(), true; }};
    (void)jit::compile({9, 0}, "__global__ void k() {}", {.cache = false});
    leave();
}

TEST_CASE("a forked child can drop tasks that were offloading or waiting") {
#ifdef _WIN32
    test::skip("Windows has no fork");
#else
    if (test::isolated(exiting)) return;
    std::latch begun{1};
    std::latch forked{1};
    const auto work = [&] {
        begun.count_down();
        forked.wait();
    };
    run_loop loop;
    const channel<int> items{1};
    auto job = test::started(loop, when_all(offload(work), items.receive()));
    begun.wait();
    const pid_t child = fork();
    if (child == 0) {
        alarm(20);
        job = {};
        std::_Exit(0);
    }
    forked.count_down();
    int status = -1;
    REQUIRE(waitpid(child, &status, 0) == child);
    CHECK(status == 0);
#endif
}

}  // namespace exit_test
}  // namespace
