// How long a small request takes while others keep the GPU, the driver or the helpers busy.
#include <cudrive/async.hpp>
#include <cudrive/io.hpp>

#include "measure.hpp"
#include "suite.hpp"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <functional>
#include <future>
#include <memory>
#include <random>
#include <thread>
#include <vector>

namespace bench {
namespace {

using namespace std::chrono_literals;
using std::chrono::nanoseconds;

constexpr std::size_t mebibyte = std::size_t{1} << 20U;

double longest(const samples& values) {
    return std::ranges::max(values);
}

cudrive::task<> keep_busy(const rig* r, cudrive::stream on, nanoseconds length) {
    for (;;) {
        r->launch_lasting(on, length);
        co_await on;
    }
}

/// Runs `work` while each of `streams` has a kernel that is awaited on the same loop.
samples beside_kernels(const rig& r, const std::vector<cudrive::stream>& streams,
                       nanoseconds length, cudrive::task<samples> work) {
    cudrive::run_loop loop;
    std::vector<cudrive::task<>> busy;
    for (const cudrive::stream& each : streams)
        busy.emplace_back(keep_busy(&r, each, length)).start(loop);
    loop.poll();
    samples taken = cudrive::sync_wait(loop, std::move(work));
    require(std::ranges::none_of(busy, &cudrive::task<>::done), "a busy task failed");
    r.context.synchronize();
    return taken;
}

cudrive::task<samples> trips_while(const rig* r, cudrive::stream on, std::function<bool()> more) {
    samples microseconds;
    microseconds.reserve(1'000'000);
    while (more()) {
        const auto start = clock::now();
        r->launch_tiny(on);
        co_await on;
        microseconds.push_back(seconds_since(start) * 1e6);
    }
    co_return microseconds;
}

cudrive::task<samples> timed_waits(cudrive::stream on, int count) {
    samples milliseconds;
    for (int i = 0; i < count; ++i) {
        const auto start = clock::now();
        const cudrive::wait_status status = co_await cudrive::wait(on, 1ms);
        milliseconds.push_back(seconds_since(start) * 1e3);
        require(status == cudrive::wait_status::timed_out, "the kernel ended too early");
    }
    co_return milliseconds;
}

cudrive::task<samples> pinned_client(const rig* r, unsigned seed, clock::time_point end) {
    const cudrive::stream on{r->context};
    std::mt19937 random{seed};
    samples microseconds;
    while (clock::now() < end) {
        const auto start = clock::now();
        {
            const cudrive::pinned_buffer<char> block{on, 4096 + (random() % (4 * mebibyte))};
            r->launch_tiny(on);
            co_await on;
        }
        microseconds.push_back(seconds_since(start) * 1e6);
        co_await cudrive::sleep_for(200us);
    }
    co_return microseconds;
}

cudrive::task<samples> pinned_clients(const rig* r, unsigned* seed, nanoseconds length) {
    std::vector<cudrive::task<samples>> clients;
    while (clients.size() < 4) clients.push_back(pinned_client(r, ++*seed, clock::now() + length));
    const std::vector<samples> each = co_await cudrive::when_all(std::move(clients));
    samples all;
    for (const samples& some : each) all.insert(all.end(), some.begin(), some.end());
    co_return all;
}

void empty_pinned_cache(const rig& r) {
    r.context.drain();
    cudrive::pinned_cache::of(r.context).trim();
    r.context.drain();
}

cudrive::task<> small_uploads(cudrive::stream on, samples* milliseconds) {
    const std::vector<char> host(4096);
    cudrive::device_buffer<char> there{on, host.size()};
    for (;;) {
        const auto start = clock::now();
        co_await cudrive::io::upload(on, host, there);
        milliseconds->push_back(seconds_since(start) * 1e3);
        co_await cudrive::sleep_for(1ms);
    }
}

}  // namespace

void beside_long_kernels(const rig& r, report& out) {
    const std::vector<cudrive::stream> streams = r.make_streams(16);
    const auto trips = [&](const std::vector<cudrive::stream>& busy) -> contender {
        return [&r, busy] {
            const auto more = [left = 1000]() mutable { return left-- > 0; };
            return beside_kernels(r, busy, 5ms, trips_while(&r, r.stream, more));
        };
    };
    const auto taken = interleave(10, {trips(streams), trips({})});
    out.add({"a tiny request beside 16 kernels of 5 ms / alone", "us", median(taken[0]),
             median(taken[1]), rule::ratio_at_most, 2});
    out.add({"the same, p99", "us", quantile(taken[0], 0.99), quantile(taken[1], 0.99)});
}

void watchdog(const rig& r, report& out) {
    const host_words open{1};
    cudrive::launch(r.stream, r.gate, {}, open.address(0), 10'000'000'000ULL);
    const samples taken = cudrive::sync_wait(timed_waits(r.stream, 2000));
    open[0].store(1);
    r.stream.synchronize();
    out.add({"the longest of 2,000 waits of 1 ms", "ms", longest(taken), std::nullopt,
             rule::at_most, 3});
}

void pinned_growth(const rig& r, report& out) {
    const cudrive::stream theirs{r.context};
    const auto longest_trip = [&](const std::function<std::shared_ptr<void>()>& grow) -> contender {
        return [&, grow] {
            empty_pinned_cache(r);
            std::atomic<int> trips{0};
            std::atomic<bool> over{false};
            auto other = std::async(std::launch::async, [&] {
                return cudrive::sync_wait(trips_while(&r, theirs, [&] { return ++trips, !over; }));
            });
            const cudrive::detail::scope_exit end{[&] { over = true; }};
            while (trips < 1000 && other.wait_for(1ms) == std::future_status::timeout) {
            }
            const int warm = trips;
            const std::shared_ptr<void> memory = grow();
            over = true;
            const samples all = other.get();
            return samples{longest({all.begin() + warm - 1, all.end()}) / 1e3};
        };
    };
    const auto ours = [&] {
        return std::make_shared<cudrive::pinned_buffer<char>>(r.stream, 256 * mebibyte);
    };
    const auto bare = [] {
        void* memory = nullptr;
        check(cuMemHostAlloc(&memory, 256 * mebibyte, CU_MEMHOSTALLOC_PORTABLE));
        return std::shared_ptr<void>{memory, cuMemFreeHost};
    };
    const auto taken = interleave(5, {longest_trip(ours), longest_trip(bare)});
    empty_pinned_cache(r);
    out.add({"longest trip beside pinning 256 MiB / cuMemHostAlloc", "ms", median(taken[0]),
             median(taken[1]), rule::at_most, 1});
}

void pinned_limit(const rig& r, report& out) {
    const std::vector<cudrive::stream> busy = r.make_streams(1);
    const cudrive::pinned_cache cache = cudrive::pinned_cache::of(r.context);
    unsigned seed = 0;
    const auto requests = [&](std::size_t limit) -> contender {
        return [&, limit] {
            empty_pinned_cache(r);
            cache.set_limit(limit);
            beside_kernels(r, busy, 50ms, pinned_clients(&r, &seed, 300ms));  // to warm up
            return beside_kernels(r, busy, 50ms, pinned_clients(&r, &seed, 500ms));
        };
    };
    const auto taken = interleave(2, {requests(64 * mebibyte), requests(cudrive::no_limit)});
    cache.set_limit(cudrive::no_limit);
    empty_pinned_cache(r);
    out.add({"p99.9 of mixed pinned sizes, limited / with no limit", "us",
             quantile(taken[0], 0.999), quantile(taken[1], 0.999), rule::ratio_at_most, 3});
}

void small_upload(const rig& r, report& out) {
    const cudrive::stream other{r.context};
    const std::vector<char> host(256 * mebibyte, 1);
    cudrive::device_buffer<char> there{r.stream, host.size()};
    samples worst;
    const auto large = [&](bool with_small) -> contender {
        return [&, with_small] {
            cudrive::run_loop loop;
            samples small;
            cudrive::task<> beside = small_uploads(other, &small);
            if (with_small) beside.start(loop);
            std::vector<cudrive::task<>> all;
            while (all.size() < 16) all.push_back(cudrive::io::upload(r.stream, host, there));
            const cost taken =
                cost_of([&] { cudrive::sync_wait(loop, cudrive::when_all(std::move(all))); });
            if (with_small) {
                require(small.size() > 1, "the small uploads waited for the large ones");
                worst.push_back(longest(small));
            }
            return samples{16 * static_cast<double>(host.size()) / taken.wall / 1e9};
        };
    };
    const auto taken = interleave(5, {large(true), large(false)});
    out.add({"longest 4 KiB upload beside 16 of 256 MiB", "ms", median(worst), std::nullopt,
             rule::at_most, 5});
    out.add({"those 16 / with no small ones", "GB/s", median(taken[0]), median(taken[1]),
             rule::ratio_at_least, 0.95});
}

void release_backlog(const rig& r, report& out) {
    const cudrive::stream home{r.context};
    const host_words open{1};
    std::vector<cudrive::device_buffer<char>> buffers;
    while (buffers.size() < 100'000) buffers.emplace_back(home, 256);
    home.synchronize();
    for (const auto& each : buffers) each.used_on(r.stream);
    cudrive::launch(r.stream, r.gate, {}, open.address(0), 10'000'000'000ULL);
    buffers.clear();
    const cost idle = cost_of([] { std::this_thread::sleep_for(1s); });
    require(!r.stream.query(), "the kernel ended too early");
    open[0].store(1);
    r.stream.synchronize();
    out.add({"share of a core with 100,000 releases pending", "%", 100 * idle.cpu / idle.wall,
             std::nullopt, rule::at_most, 2});
}

}  // namespace bench
