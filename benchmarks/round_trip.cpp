// Launching a tiny kernel, and learning that it is done.
#include <cudrive/async.hpp>

#include "measure.hpp"
#include "suite.hpp"

#include <array>
#include <condition_variable>
#include <cstdint>
#include <mutex>
#include <string>
#include <utility>

namespace bench {
namespace {

// A round's first trips are dropped: they pay for what the contender before left behind.
constexpr int settling_trips = 10;
constexpr int trips = 200;

cudrive::task<samples> awaited_trips(const rig* r, cudrive::stream on) {
    samples taken;
    taken.reserve(trips);
    for (int i = -settling_trips; i < trips; ++i) {
        const auto start = clock::now();
        r->launch_tiny(on);
        co_await on;
        if (i >= 0) taken.push_back(seconds_since(start) * 1e6);
    }
    co_return taken;
}

template <class Wait>
contender bare_trips(const rig& r, CUstream handle, Wait wait) {
    return [&r, handle, wait] {
        samples taken;
        taken.reserve(trips);
        for (int i = -settling_trips; i < trips; ++i) {
            const auto start = clock::now();
            r.launch_tiny_bare(handle);
            wait(handle);
            if (i >= 0) taken.push_back(seconds_since(start) * 1e6);
        }
        check(cuStreamSynchronize(handle));
        return taken;
    };
}

class doorbell {
public:
    static void ring(void* bell) {
        auto& self = *static_cast<doorbell*>(bell);
        {
            const std::scoped_lock lock{self.mutex_};
            self.rung_ = true;
        }
        self.changed_.notify_one();
    }

    void wait() {
        std::unique_lock lock{mutex_};
        changed_.wait(lock, [this] { return rung_; });
        rung_ = false;
    }

private:
    std::mutex mutex_;
    std::condition_variable changed_;
    bool rung_ = false;
};

}  // namespace

void round_trip(const rig& r, report& out) {
    cudrive::run_loop loop;
    const host_words word{1};
    std::uint32_t serial = 0;
    const bare_event polled = make_bare_event();
    const bare_event blocking = make_bare_event(CU_EVENT_BLOCKING_SYNC);
    doorbell bell;

    const cudrive::stream stream{r.context};
    CUstream handle = handle_for_baseline(stream);
    const contender ours = [&] {
        samples taken = cudrive::sync_wait(loop, awaited_trips(&r, stream));
        stream.synchronize();
        return taken;
    };
    const auto synchronize = [](CUstream on) { check(cuStreamSynchronize(on)); };
    const auto read_word = [&](CUstream on) {
        check(cuStreamWriteValue32(on, word.address(0), ++serial, 0));
        while (word[0].load(std::memory_order_acquire) != serial) {
        }
    };
    const auto poll_event = [&](CUstream on) {
        check(cuEventRecord(polled.get(), on));
        CUresult state = CUDA_ERROR_NOT_READY;
        while (state == CUDA_ERROR_NOT_READY) state = cuEventQuery(polled.get());
        check(state);
    };
    const auto block_on_event = [&](CUstream on) {
        check(cuEventRecord(blocking.get(), on));
        check(cuEventSynchronize(blocking.get()));
    };
    const auto host_function = [&](CUstream on) {
        check(cuLaunchHostFunc(on, doorbell::ring, &bell));
        bell.wait();
    };

    constexpr std::array labels{"cudrive co_await",       "cuStreamSynchronize",
                                "hand-written host word", "polling cuEventQuery",
                                "blocking event",         "host function + condition variable"};
    const auto taken =
        interleave(100, {ours, bare_trips(r, handle, synchronize), bare_trips(r, handle, read_word),
                         bare_trips(r, handle, poll_event), bare_trips(r, handle, block_on_event),
                         bare_trips(r, handle, host_function)});

    for (std::size_t i = 0; i < labels.size(); ++i) {
        out.counter(std::string{"median_us/"} + labels.at(i), median(taken[i]));
        out.counter(std::string{"p99_us/"} + labels.at(i), quantile(taken[i], 0.99));
    }
    const double awaited = median(taken[0]);
    out.add({"round trip, median / cuStreamSynchronize", "us", awaited, median(taken[1]),
             rule::ratio_at_most, 1.03});
    out.add({"round trip, p99 / cuStreamSynchronize", "us", quantile(taken[0], 0.99),
             quantile(taken[1], 0.99), rule::ratio_at_most, 1.1});
    out.add({"round trip, median / host function", "us", awaited, median(taken[5]),
             rule::times_faster, 3});
    out.add({"round trip, median / polling cuEventQuery", "us", awaited, median(taken[3])});

    const auto after = interleave(50, {ours, bare_trips(r, stream.native(), synchronize)});
    out.add({"round trip, after native() / cuStreamSynchronize", "us", median(after[0]),
             median(after[1])});
}

}  // namespace bench
