#include <cudrive/io.hpp>

#include "support/capture.hpp"
#include "support/loops.hpp"
#include "support/rig.hpp"
#include "support/simulator.hpp"
#include "support/test.hpp"

#include <atomic>
#include <chrono>
#include <latch>
#include <numeric>
#include <stdexcept>
#include <thread>
#include <vector>

namespace {
namespace transfer_test {

using namespace cudrive;
using test::error_from;
using test::mentions;

constexpr std::size_t piece = detail::staging_pool::block_bytes / sizeof(int);

std::vector<int> numbers(std::size_t count, int first = 0) {
    std::vector<int> made(count);
    std::iota(made.begin(), made.end(), first);
    return made;
}

task<bool> round_trip(stream on, std::size_t count, int first) {
    const std::vector<int> sent = numbers(count, first);
    std::vector<int> received(count, -1);
    device_buffer<int> there{on, count};
    co_await io::upload(on, sent, there);
    co_await io::download(on, there.span(), std::span{received});
    co_return sent == received;
}

DRIVER_TEST("transfers of any size arrive whole, at once, through bounded pinned memory") {
    const test::rig r;
    pinned_cache::of(r.gpu).trim();
    std::vector<task<bool>> jobs;
    for (const std::size_t count :
         std::vector<std::size_t>{0, 1, piece - 1, piece, piece + 1, (17 * piece) + 3}) {
        jobs.push_back(round_trip(stream{r.gpu}, count, static_cast<int>(jobs.size())));
    }
    CHECK(sync_wait(when_all(std::move(jobs))) == std::vector<bool>(6, true));
    CHECK(pinned_cache::of(r.gpu).stats().used == 0);
    CHECK(pinned_cache::of(r.gpu).stats().reserved <= std::size_t{64} << 20U);
}

DRIVER_TEST("a transfer makes do with the room that the pinned cache's limit leaves") {
    const test::rig r;
    const pinned_cache cache = pinned_cache::of(r.gpu);
    r.gpu.drain();
    const pinned_buffer<int> taken{r.stream, piece};
    cache.set_limit(cache.stats().used + (2 * piece * sizeof(int)));
    CHECK(sync_wait(round_trip(r.stream, 9 * piece, 0)));
    cache.set_limit(no_limit);
}

DRIVER_TEST("a transfer follows its stream's earlier work, and holds up nothing else") {
    const test::rig r;
    run_loop loop;
    const std::vector<int> sent = numbers(4);
    std::vector<int> received(4);
    device_buffer<int> there{r.stream, 4};
    const test::gate gate{r.stream, r.run};
    fill(r.stream, there, -1);
    auto uploading = test::started(loop, io::upload(r.stream, sent, there));
    CHECK(sync_wait(loop, round_trip(r.other, 100, 0)));
    CHECK(!uploading.done());

    gate.open();
    test::finish(loop, uploading);
    launch(r.stream, r.run.dawdle, {}, 5'000'000ULL);
    launch(r.stream, r.run.add, {.block = 4}, there, there, 10, 4U);
    sync_wait(io::download(r.stream, there, received));
    CHECK(received == numbers(4, 10));
}

DRIVER_TEST("a transfer that is refused, stopped or destroyed keeps no staging memory") {
    const test::rig r;
    const pinned_cache cache = pinned_cache::of(r.gpu);
    const std::vector<int> sent(20 * piece);
    device_buffer<int> there{r.stream, sent.size()};
    CHECK(mentions(error_from([&] { (void)io::upload(r.stream, sent, there.subspan(1)); }),
                   "the source has"));

    for (const bool destroy : {false, true}) {
        run_loop loop;
        const std::stop_source stop;
        auto job = test::started(loop, io::upload(r.stream, sent, there), stop.get_token());
        while (cache.stats().used == 0 && !job.done()) loop.poll();
        stop.request_stop();
        if (destroy) job = {};
        try {
            if (!destroy) test::finish(loop, job);
        } catch (const cancelled&) {  // NOLINT(bugprone-empty-catch): it may have ended first
        }
        CHECK(cache.stats().used == 0);
    }

    cache.set_limit(1024);
    CHECK(error_from([&] { sync_wait(io::upload(r.stream, sent, there)); }).is_out_of_memory());
    cache.set_limit(no_limit);
    CHECK(cache.stats().used == 0);
}

/// Keeps the helpers busy as a transfer of so many pieces would, and counts those.
task<> pretend_to_move(context home, std::size_t pieces, std::atomic<std::size_t>& moved) {
    const detail::transfer_plan plan{home, {}, nullptr, pieces * piece * sizeof(int), 0, true, {}};
    const auto work = [&moved](const detail::piece_source& deal) {
        for (; deal(); ++moved) std::this_thread::sleep_for(std::chrono::microseconds{200});
    };
    co_await detail::share_out(plan, work);
}

DRIVER_TEST("a transfer whose helpers all fail throws once, and reports nothing") {
    const detail::transfer_plan plan{device{0}, {}, nullptr, 2 * piece * sizeof(int), 0, true, {}};
    std::latch both{2};
    const auto work = [&both](const detail::piece_source& /*deal*/) {
        both.arrive_and_wait();
        throw std::runtime_error{"the disk is full"};
    };
    CHECK_THROWS_WITH(sync_wait(detail::share_out(plan, work)), "the disk is full");
    CHECK(test::take_reported().empty());
}

DRIVER_TEST("a transfer does not wait for much larger ones") {
    const test::rig r;
    run_loop loop;
    std::atomic<std::size_t> moved{0};
    std::vector<task<>> endless;
    while (endless.size() < 16)
        endless.push_back(test::started(loop, pretend_to_move(r.gpu, 1'000'000'000, moved)));
    REQUIRE(test::eventually([&] { return moved > 100; }));
    CHECK(sync_wait(loop, round_trip(r.stream, 1024, 1)));
    CHECK(sync_wait(loop, round_trip(r.stream, 5 * piece, 2)));
}

DRIVER_TEST("a large transfer gives way to an endless run of small ones, and yet ends whole") {
    const test::rig r;
    run_loop loop;
    std::atomic<std::size_t> moved{0};
    const auto pester = [&]() -> task<> {
        for (;;) co_await pretend_to_move(r.gpu, 1, moved);
    };
    std::vector<task<>> small;
    while (small.size() < 64) small.push_back(test::started(loop, pester()));
    std::atomic<std::size_t> of_large{0};
    sync_wait(loop, pretend_to_move(r.gpu, 300, of_large));
    CHECK(of_large == 300);
    CHECK(sync_wait(loop, round_trip(r.stream, (12 * piece) + 1, 3)));
}

DRIVER_TEST("a transfer does not disturb a capture") {
    const test::rig r;
    test::capture capture{r.stream};
    CHECK(sync_wait(round_trip(r.other, piece + 1, 0)));
    CHECK(capture.end() == 0);
}

}  // namespace transfer_test
}  // namespace
