// Measures cudrive against the bare driver on device 0. Each benchmark is one iteration that
// interleaves its own rounds, so its figures are its counters, and its time is only how long it
// ran.
#include "jit.hpp"
#include "suite.hpp"

#include <benchmark/benchmark.h>

#include <array>
#include <cstdio>
#include <exception>
#include <string>
#include <vector>

namespace {

struct entry {
    const char* name;
    void (*run)(const bench::rig&, bench::report&);
};

constexpr auto entries = std::to_array<entry>({
    {"raw_call", bench::raw_call},
    {"launch", bench::launch_cost},
    {"launch_with_memory", bench::launch_with_memory},
    {"buffer", bench::buffer_cost},
    {"round_trip", bench::round_trip},
    {"graph_replay", bench::graph_replay},
    {"graph_update", bench::graph_update},
    {"batch_requests", bench::batch_requests},
    {"batch_steps", bench::batch_steps},
#ifdef BENCH_HAS_CUBLAS
    {"batch_with_cublas", bench::batch_with_cublas},
#endif
    {"device_channel", bench::device_channel},
    {"short_steps", bench::short_steps},
    {"wait_20ms", bench::wait_20ms},
    {"wait_1s", bench::wait_1s},
    {"cpu_per_completion", bench::cpu_per_completion},
    {"many_streams", bench::many_streams},
    {"busy_streams", bench::busy_streams},
    {"beside_long_kernels", bench::beside_long_kernels},
    {"watchdog", bench::watchdog},
    {"events_of_one_stream", bench::events_of_one_stream},
    {"pinned_growth", bench::pinned_growth},
    {"pinned_limit", bench::pinned_limit},
    {"release_backlog", bench::release_backlog},
    {"upload", bench::upload},
    {"download", bench::download},
    {"small_upload", bench::small_upload},
    {"idle_wakeups", bench::idle_wakeups},
    {"notification_churn", bench::notification_churn},
    {"subscriber_scaling", bench::subscriber_scaling},
    {"jit_disk_hit", bench::jit_disk_hit},
    {"jit_miss", bench::jit_miss},
    {"jit_variants", bench::jit_variants},
    {"jit_threads", bench::jit_threads},
    {"pending_event_waits", bench::pending_event_waits},
    {"pending_stream_waits", bench::pending_stream_waits},
    {"file_read", bench::file_read},  // last, since cuFile starts threads that never rest
});

int run_all() {
    const bench::rig rig;
    std::vector<bench::row> table;
    bool failed = false;

    const auto run = [&](benchmark::State& state, const entry& which) {
        bench::report out{state, table};
        while (state.KeepRunning()) {
            try {
                which.run(rig, out);
                // So that the next one does not share the driver with this one's clean-up.
                rig.context.synchronize();
                rig.context.drain();
            } catch (const std::exception& failure) {
                failed = true;
                state.SkipWithError(failure.what());
            }
        }
    };
    for (const entry& each : entries) {
        // NOLINTNEXTLINE(clang-analyzer-cplusplus.NewDeleteLeaks): Google Benchmark owns it
        benchmark::RegisterBenchmark(each.name, run, each)
            ->Iterations(1)
            ->Unit(benchmark::kMillisecond);
    }

    const std::string device = rig.gpu.name();
    benchmark::AddCustomContext("gpu", device);
    benchmark::RunSpecifiedBenchmarks();
    benchmark::Shutdown();
    if (!table.empty()) bench::print_table(device, table);
    return failed ? 1 : 0;
}

}  // namespace

int main(int argc, char** argv) try {
    if (argc > 1 && argv[1] == bench::jit_child_flag) {
        return bench::run_jit_child({argv + 2, argv + argc});
    }
    benchmark::Initialize(&argc, argv);
    if (benchmark::ReportUnrecognizedArguments(argc, argv)) return 2;
    try {
        (void)cudrive::device{0};
    } catch (const cudrive::error& failure) {
        (void)std::fprintf(stderr, "cudrive_bench needs a GPU: %s\n", failure.what());
        return 1;
    }
    return run_all();
} catch (const std::exception& failure) {
    (void)std::fprintf(stderr, "cudrive_bench: %s\n", failure.what());
    return 1;
}
