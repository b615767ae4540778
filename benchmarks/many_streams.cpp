// Many streams, each launching its next kernel once it has learnt that the last is done.
#include <cudrive/async.hpp>

#include "event_loop.hpp"
#include "measure.hpp"
#include "suite.hpp"

#include <chrono>
#include <condition_variable>
#include <mutex>
#include <utility>
#include <vector>

namespace bench {
namespace {

using stream_list = std::vector<cudrive::stream>;

template <class Launch>
cudrive::task<> chain(cudrive::stream on, unsigned steps, Launch launch) {
    for (unsigned i = 0; i < steps; ++i) {
        launch(on);
        co_await on;
    }
}

template <class Launch>
void run_tasks(cudrive::run_loop& loop, const stream_list& streams, unsigned steps, Launch launch) {
    std::vector<cudrive::task<>> chains;
    chains.reserve(streams.size());
    for (const cudrive::stream& each : streams) chains.push_back(chain(each, steps, launch));
    cudrive::sync_wait(loop, cudrive::when_all(std::move(chains)));
}

auto tiny(const rig& r) {
    return [&r](const cudrive::stream& on) { r.launch_tiny(on); };
}

auto tiny_bare(const rig& r) {
    return [&r](CUstream on) { r.launch_tiny_bare(on); };
}

contender thousands_a_second(const rig& r, unsigned completions,
                             const std::function<void()>& work) {
    return [&r, completions, work] {
        const double seconds = cost_of(work).wall;
        r.context.synchronize();
        return samples{completions / seconds / 1e3};
    };
}

/// Host functions hand finished streams to the launching thread, which takes them in batches.
class host_function_loop {
public:
    void run(const rig& r, const stream_list& streams, unsigned steps) {
        lanes_.clear();
        for (const cudrive::stream& each : streams)
            lanes_.push_back({this, handle_for_baseline(each), steps});
        std::vector<lane*> batch;
        batch.reserve(lanes_.size());
        for (lane& each : lanes_) batch.push_back(&each);

        for (std::size_t unfinished = lanes_.size();;) {
            for (lane* each : batch) {
                if (each->steps_left-- == 0) {
                    --unfinished;
                    continue;
                }
                r.launch_tiny_bare(each->stream);
                check(cuLaunchHostFunc(each->stream, finished, each));
            }
            if (unfinished == 0) return;
            batch.clear();
            std::unique_lock lock{mutex_};
            changed_.wait(lock, [this] { return !ready_.empty(); });
            batch.swap(ready_);
        }
    }

private:
    struct lane {
        host_function_loop* owner;
        CUstream stream;
        unsigned steps_left;
    };

    static void finished(void* data) {
        auto* which = static_cast<lane*>(data);
        host_function_loop& self = *which->owner;
        {
            const std::scoped_lock lock{self.mutex_};
            self.ready_.push_back(which);
        }
        self.changed_.notify_one();
    }

    std::vector<lane> lanes_;
    std::mutex mutex_;
    std::condition_variable changed_;
    std::vector<lane*> ready_;
};

}  // namespace

void many_streams(const rig& r, report& out) {
    constexpr unsigned count = 512;
    constexpr unsigned steps = 32;
    const stream_list streams = r.make_streams(count);
    cudrive::run_loop loop;
    event_loop by_hand{streams};
    host_function_loop host_functions;

    const auto rate = [&](const std::function<void()>& work) {
        return thousands_a_second(r, count * steps, work);
    };
    const auto taken = interleave(16, {rate([&] { run_tasks(loop, streams, steps, tiny(r)); }),
                                       rate([&] { by_hand.run(steps, tiny_bare(r)); }),
                                       rate([&] { host_functions.run(r, streams, steps); })});
    out.add({"512 streams, one thread / a loop over events", "k/s", median(taken[0]),
             median(taken[1]), rule::ratio_at_least, 0.95});
    out.add({"512 streams, one thread / host functions", "k/s", median(taken[0]), median(taken[2]),
             rule::ratio_at_least, 1.8});
}

void busy_streams(const rig& r, report& out) {
    constexpr unsigned count = 64;
    constexpr unsigned steps = 50;
    static constexpr std::chrono::milliseconds length{1};
    const stream_list streams = r.make_streams(count);
    cudrive::run_loop loop;
    event_loop by_hand{streams};

    const auto ours = [&] {
        run_tasks(loop, streams, steps,
                  [&r](const cudrive::stream& on) { r.launch_lasting(on, length); });
    };
    const auto bare = [&] {
        by_hand.run(steps, [&r](CUstream on) { r.launch_lasting_bare(on, length); });
    };
    const auto taken = interleave(8, {thousands_a_second(r, count * steps, ours),
                                      thousands_a_second(r, count * steps, bare)});
    out.add({"64 streams of 1 ms kernels / a loop over events", "k/s", median(taken[0]),
             median(taken[1]), rule::ratio_at_least, 0.95});
}

void cpu_per_completion(const rig& r, report& out) {
    constexpr unsigned count = 64;
    constexpr unsigned steps = 400;
    const stream_list streams = r.make_streams(count);
    cudrive::run_loop loop;

    const auto per_completion = [&](const cost& all) {
        r.context.synchronize();
        return samples{all.cpu * 1e6 / (count * steps)};
    };
    const auto ours = [&] {
        return per_completion(cost_of([&] { run_tasks(loop, streams, steps, tiny(r)); }));
    };
    const auto enter = [&] { check(cuCtxSetCurrent(r.context.native())); };
    const auto one_stream = [&](std::size_t index) {
        CUstream handle = handle_for_baseline(streams[index]);
        for (unsigned i = 0; i < steps; ++i) {
            r.launch_tiny_bare(handle);
            check(cuStreamSynchronize(handle));
        }
    };
    const auto threads = [&] { return per_completion(cost_on_threads(count, enter, one_stream)); };
    event_loop events{streams};
    const auto by_hand = [&] {
        return per_completion(cost_of([&] { events.run(steps, tiny_bare(r)); }));
    };
    const auto taken = interleave(12, {ours, threads, by_hand});
    out.add({"CPU a completion, 64 streams / a thread per stream", "us", median(taken[0]),
             median(taken[1]), rule::ratio_at_most, 0.2});
    out.add({"CPU a completion, 64 streams / a loop over events", "us", median(taken[0]),
             median(taken[2])});
}

}  // namespace bench
