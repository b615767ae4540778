#include <cudrive/batch.hpp>
#include <cudrive/device_channel.hpp>
#include <cudrive/graph.hpp>
#include <cudrive/jit.hpp>

#include "support/loops.hpp"
#include "support/process.hpp"
#include "support/rig.hpp"
#include "support/simulator.hpp"
#include "support/test.hpp"

#include <array>
#include <atomic>
#include <cstdlib>
#include <future>
#include <optional>
#include <stdexcept>
#include <thread>
#include <vector>

namespace {
namespace device_channel_test {

using namespace cudrive;
using namespace std::chrono_literals;
using test::error_from;
using test::mentions;

struct message {
    unsigned thread, number, check, inverse;
};
using sender = device_sender<message>;
using odd = std::array<char, 7>;

constexpr std::string_view source = R"(#include <cudrive/device_sender.hpp>
struct message { unsigned thread, number, check, inverse; };
struct odd { char bytes[7]; };
using sender = cudrive::device_sender<message>;
__device__ message make(unsigned number) {
    const unsigned thread = blockIdx.x * blockDim.x + threadIdx.x;
    return {thread, number, thread * 2654435761U + number, ~number};
}
extern "C" {
__global__ void produce(sender out, unsigned count, unsigned* sent) {
    unsigned i = 0;
    while (i < count && out.send(make(i))) ++i;
    sent[make(0).thread] = i;
}
__global__ void offer(sender out, unsigned count, unsigned* sent) {
    unsigned taken = 0;
    for (unsigned i = 0; i < count; ++i) taken += out.try_send(make(taken));
    sent[make(0).thread] = taken;
}
__global__ void announce(sender out, unsigned count, unsigned* cells) {
    for (unsigned i = 0; i < count; ++i) {
        cells[make(0).thread * count + i] = make(i).check;
        out.send(make(i));
    }
}
__global__ void linger(sender out) {
    for (const long long start = clock64(); !out.closed();)
        if (clock64() - start > 60000000000LL) __trap();
}
__global__ void spell(cudrive::device_sender<odd> out) {
    for (char c = 'a'; c <= 'z'; ++c) out.send({{c, c, c, c, c, c, c}});
}
})";

message make(unsigned thread, unsigned number) {
    return {thread, number, (thread * 2654435761U) + number, ~number};
}

library load(const device& gpu) {
    if (!test::simulated()) return {gpu, jit::compile(gpu.arch(), source)};
    using sim::thread;
    const auto id = [](thread t) { return (t.block_idx.x * t.block_dim.x) + t.thread_idx.x; };
    test::sim()
        .kernel("produce",
                [=](thread t, sender out, unsigned count, unsigned* sent) {
                    unsigned i = 0;
                    while (i < count && out.send(make(id(t), i))) ++i;
                    sent[id(t)] = i;
                })
        .kernel("offer",
                [=](thread t, sender out, unsigned count, unsigned* sent) {
                    sent[id(t)] = 0;
                    while (count-- > 0)
                        sent[id(t)] += out.try_send(make(id(t), sent[id(t)])) ? 1 : 0;
                })
        .kernel("announce",
                [=](thread t, sender out, unsigned count, unsigned* cells) {
                    for (unsigned i = 0; i < count; ++i) {
                        cells[(id(t) * count) + i] = make(id(t), i).check;
                        out.send(make(id(t), i));
                    }
                })
        .kernel("linger",
                [](sim::grid, sender out) { (void)test::eventually([&] { return out.closed(); }); })
        .kernel("spell", [](sim::grid, device_sender<odd> out) {
            for (char c = 'a'; c <= 'z'; ++c) out.send({c, c, c, c, c, c, c});
        });
    return {gpu, sim::image};
}

/// Counts messages by thread, and notices any that is torn, repeated or out of turn.
struct tally {
    void add(const message& got) {
        const message due = make(got.thread, got.thread < next.size() ? next[got.thread]++ : ~0U);
        right = right && got.number == due.number && got.check == due.check &&
                got.inverse == due.inverse;
    }

    std::vector<unsigned> next;
    bool right = true;
};

task<> drain(device_channel<message> from, tally& into) {
    for (;;) {
        const std::vector<message> some = co_await from.receive_many();
        if (some.empty()) co_return;
        for (const message& each : some) into.add(each);
    }
}

struct rig : test::rig {
    /// Has each of `threads` threads call `produce` or `offer`.
    void start(const kernel<void(sender, unsigned, unsigned*)>& which,
               const device_channel<message>& to, unsigned threads, unsigned count) {
        sent = pinned_buffer<unsigned>{stream, threads};
        const unsigned block = std::min(threads, 256U);
        launch(stream, which, {.grid = threads / block, .block = block}, to, count, sent);
    }

    /// Receives to the end, and checks that this is just what was sent. Gives how much that was.
    std::size_t check_all(const device_channel<message>& from, tally seen = {}) {
        seen.next.resize(sent.size());
        sync_wait(drain(from, seen));
        stream.synchronize();
        CHECK(seen.right);
        CHECK(std::ranges::equal(seen.next, sent));
        std::size_t total = 0;
        for (const unsigned each : sent) total += each;
        return total;
    }

    library code = load(gpu);
    kernel<void(sender, unsigned, unsigned*)> produce{code, "produce"};
    kernel<void(sender, unsigned, unsigned*)> offer{code, "offer"};
    kernel<void(sender)> linger{code, "linger"};
    pinned_buffer<unsigned> sent;
};

/// A channel that holds the messages 0 to `count` - 1 of thread 0.
device_channel<message> filled(rig& r, unsigned count) {
    const device_channel<message> made{r.gpu};
    r.start(r.produce, made, 1, count);
    r.stream.synchronize();
    return made;
}

DRIVER_TEST("device channel: any capacity works with any grid") {
    rig r;
    const unsigned many = test::simulated() ? 256 : 4096;
    for (const auto& [capacity, threads, count] :
         {std::array{1U, 1U, 200U},
          {1U, many, 2U},
          {3U, 32U, 20U},
          {100U, many, 9U},
          {256U, many * (test::simulated() ? 1 : 128), 1U}}) {
        const device_channel<message> channel{r.gpu, {.capacity = capacity}};
        CHECK(channel.capacity() == capacity);
        r.start(r.produce, channel, threads, count);
        channel.close_after(r.stream);
        CHECK(r.check_all(channel) == std::size_t{threads} * count);
        CHECK(channel.closed());
        CHECK(!sync_wait(channel.receive()));
    }
    CHECK(mentions(error_from([&] { device_channel<int>{r.gpu, {.capacity = 0}}; }), "from 1 to"));
    CHECK(mentions(error_from([&] { device_channel<int>{r.gpu, {.capacity = SIZE_MAX}}; }), "not"));
    CHECK(mentions(error_from([&] { (void)filled(r, 1).receive_many(0); }), "at least one"));
}

GPU_TEST("device channel: 100 million messages arrive whole and in order") {
    if (test::not_for_memcheck("it would take too long")) return;
    rig r;
    const device_channel<message> channel{r.gpu, {.capacity = 1U << 16U}};
    r.start(r.produce, channel, 2048, 50'000);
    channel.close_after(r.stream);
    CHECK(r.check_all(channel) == 102'400'000);
}

DRIVER_TEST("device channel: grids send at once, and receivers see what was written before") {
    rig r;
    constexpr unsigned count = 50;
    const kernel<void(sender, unsigned, unsigned*)> announce{r.code, "announce"};
    const device_channel<message> channel{r.gpu, {.capacity = 5}};
    pinned_buffer<unsigned> cells{r.stream, std::size_t{32} * count};
    std::ranges::fill(cells, 1);
    pinned_buffer<unsigned> sent{r.other, 64};
    launch(r.stream, announce, {.block = 32}, channel, count, cells);
    channel.close_after(r.stream);
    CHECK(mentions(error_from([&] { channel.close_after(r.other); }), "already"));

    const auto receive = [&] {
        unsigned visible = 0;
        while (const std::optional<message> got = sync_wait(channel.receive()))
            visible += cells[(got->thread * count) + got->number] == got->check ? 1 : 0;
        return visible;
    };
    auto second = std::async(std::launch::async, receive);
    const unsigned first = receive();
    CHECK(first + second.get() == 32 * count);

    const device_channel<message> shared{r.gpu, {.capacity = 7}};
    launch(r.other, r.produce, {.block = 64}, shared, count, sent);
    r.start(r.offer, shared, 64, count);
    r.stream.wait(r.other);
    shared.close_after(r.stream);
    tally both{std::vector<unsigned>(64)};
    sync_wait(drain(shared, both));
    for (unsigned i = 0; i < 64; ++i) CHECK(both.next[i] == count + r.sent[i]);
}

DRIVER_TEST("device channel: try_send takes just the room that there is") {
    rig r;
    const device_channel<message> channel{r.gpu, {.capacity = 1000}};
    for (const unsigned taken : {0U, 10U}) {
        for (unsigned i = 0; i < taken; ++i) CHECK(channel.try_receive());
        r.start(r.offer, channel, test::simulated() ? 512 : 65536, 3);
        r.stream.synchronize();
        std::size_t total = 0;
        for (const unsigned each : r.sent) total += each;
        CHECK(total == (taken == 0 ? 1000 : taken));
    }
    const device_channel<odd> letters{r.gpu, {.capacity = 3}};
    CHECK(!letters.try_receive());
    launch(r.stream, untyped_kernel{r.code, "spell"}, {}, letters);
    for (char c = 'a'; c <= 'z'; ++c)
        CHECK(sync_wait(letters.receive()) == odd{c, c, c, c, c, c, c});
}

DRIVER_TEST("device channel: closing ends senders, and loses nothing that they sent") {
    rig r;
    for (const unsigned capacity : {1U, 64U, 1U << 20U}) {
        const device_channel<message> channel{r.gpu, {.capacity = capacity}};
        r.start(r.produce, channel, 512, ~0U);
        tally seen{std::vector<unsigned>(512)};
        for (int i = 0; i < 100; ++i) seen.add(sync_wait(channel.receive()).value_or(message{}));
        channel.close();
        r.stream.synchronize();
        CHECK(r.check_all(channel, seen) >= 100);
        for (const auto& late : {r.produce, r.offer}) {
            r.start(late, channel, 1, 5);
            r.stream.synchronize();
            CHECK(r.sent[0] == 0);
        }
    }
}

DRIVER_TEST("device channel: a kernel ends once it is dropped, or closed by another stream's end") {
    rig r;
    r.start(r.produce, device_channel<message>{r.gpu, {.capacity = 4}}, 32, ~0U);
    launch(r.stream, r.linger, {}, device_channel<message>{r.gpu});
    r.stream.synchronize();
    CHECK(r.sent[31] <= 4);

    const device_channel<message> unheard{r.gpu};
    const test::gate gate{r.other, r.run};
    launch(r.stream, r.linger, {.block = 64}, unheard);
    unheard.close_after(r.other);
    CHECK(!unheard.closed());
    CHECK(!r.stream.query());
    gate.open();
    r.stream.synchronize();
    CHECK(unheard.closed());
}

DRIVER_TEST("device channel: exit lets senders go before it waits for anything") {
    if (test::isolated({.env = {"LSAN_OPTIONS=detect_leaks=0"}})) return;
    static rig& r = *new rig;
    static const auto& channel = *new device_channel<message>{r.gpu, {.capacity = 2}};
    r.start(r.produce, channel, 32, ~0U);
    host_call(r.stream, [] { std::_Exit(0); });
    CHECK(sync_wait(channel.receive()));
    std::exit(1);  // NOLINT(concurrency-mt-unsafe): that is the test
}

DRIVER_TEST("device channel: a message that a combinator does not deliver goes back") {
    rig r;
    const device_channel<message> channel{r.gpu};
    CHECK(!sync_wait(with_timeout(channel.receive(), 1ms)));
    run_loop loop;
    std::stop_source stop;
    auto stopped = test::started(loop, channel.receive_many(), stop.get_token());
    auto either = test::started(loop, when_any(channel.receive_many(2), channel.receive_many(3)));
    stop.request_stop();
    CHECK_THROWS_AS(test::finish(loop, stopped), cancelled);

    r.start(r.produce, channel, 1, 8);
    r.stream.synchronize();
    tally seen{{0}};
    std::visit(
        [&](const auto& won) {
            for (const message& each : won) seen.add(each);
        },
        test::finish(loop, either));
    CHECK(seen.next[0] == 2);
    (void)test::started(loop, when_all(channel.receive(), channel.receive_many(), sleep_for(1h)));
    channel.close();
    CHECK(r.check_all(channel, seen) == 8);
}

DRIVER_TEST("device channel: subscribers all hear, and what none has heard stays") {
    rig r;
    const device_channel<message> channel{r.gpu, {.capacity = 16}};
    std::array<tally, 2> seen{tally{{0}}, tally{{0}}};
    std::atomic<unsigned> heard{0};
    subscription first = channel.subscribe([&](const message& got) { seen[0].add(got); });
    subscription second = channel.subscribe([&](const message& got) {
        seen[1].add(got);
        ++heard;
    });
    r.start(r.produce, channel, 1, 100);
    REQUIRE(test::eventually([&] { return heard == 100; }));
    second.reset();
    first.reset();
    CHECK((seen[0].right && seen[1].right && seen[0].next[0] == 100));

    tally again{{0}};
    r.start(r.produce, channel, 1, 2000);
    for (int i = 0; i < 50; ++i) {
        const subscription brief = channel.subscribe([&](const message& got) { again.add(got); });
        std::this_thread::yield();
    }
    channel.close_after(r.stream);
    CHECK(r.check_all(channel, again) == 2000);

    // The deliveries that were stopped keep the channel's memory until their loop's next turn.
    sync_wait([]() -> task<> {
        co_await resume_on(background_loop());
        co_await sleep_for(std::chrono::milliseconds{1});
    }());
}

DRIVER_TEST("device channel: it works in batches and graphs, which keep its memory") {
    rig r;
    r.sent = pinned_buffer<unsigned>{r.stream, 32};
    const auto calls = [&](const device_channel<message>& to) {
        launch(r.stream, r.produce, {.block = 32}, to, 10U, r.sent);
    };
    batch_cache::of(r.gpu).prepare();
    const std::size_t replayed = batch_cache::of(r.gpu).stats().replayed;
    for (int i = 0; i < 4; ++i) {
        const device_channel<message> channel{r.gpu, {.capacity = 8}};
        batch(r.stream, [&] {
            calls(channel);
            channel.close_after(r.stream);
        });
        CHECK(r.check_all(channel) == 320);
    }
    CHECK(batch_cache::of(r.gpu).stats().replayed >= replayed + 2);

    std::optional<device_channel<message>> channel{std::in_place, r.gpu};
    const executable_graph replay{capture(r.stream, [&] {
        calls(*channel);
        channel->close_after(r.stream);
    })};
    CHECK(!channel->closed());
    launch(r.stream, replay);
    CHECK(r.check_all(*channel) == 320);
    channel.reset();
    r.gpu.drain();
    const device_channel<message> successor{r.gpu};
    std::this_thread::sleep_for(1ms);  // a kernel may trust what it learnt for 50 microseconds
    launch(r.stream, replay);
    r.stream.synchronize();
    CHECK(r.sent[0] == 0);
    CHECK(!successor.try_receive());
}

DRIVER_TEST("device channel: a fault comes after the messages, and names the kernels") {
    if (test::not_for_memcheck("it faults on purpose") || test::isolated()) return;
    rig r;
    const stream named{r.gpu, {.name = "decode"}};
    const device_channel<message> plain{r.gpu};
    const device_channel<message> closing{r.gpu};
    pinned_buffer<unsigned> sent{named, 1};
    for (const auto& each : {plain, closing}) launch(named, r.produce, {}, each, 5U, sent);
    launch(named, r.run.dawdle, {}, 50'000'000ULL);
    launch(named, r.run.crash, {});
    closing.close_after(named);
    (void)error_from([&] { named.synchronize(); });
    for (const auto& each : {plain, closing}) {
        tally seen{{0}};
        const error failure = error_from([&] { sync_wait(drain(each, seen)); });
        CHECK((seen.right && seen.next[0] == 5 && failure.context_lost()));
        CHECK(mentions(failure, "'crash', 'dawdle', 'produce'"));
        CHECK(error_from([&] { (void)each.try_receive(); }).context_lost());
    }
}

TEST_CASE("device channel: kernels compile with no include path, in old C++ too") {
    const jit::image made = jit::compile({7, 5}, source, {.flags = {"-std=c++14"}});
    CHECK(mentions({reinterpret_cast<const char*>(made.bytes().data()), made.bytes().size()},
                   "produce"));
}

}  // namespace device_channel_test
}  // namespace
