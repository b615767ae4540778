// Streams that write a value, or wait for one.
#include <cudrive/gpu.hpp>
#include <cudrive/memory.hpp>

#include "support/rig.hpp"
#include "support/simulator.hpp"
#include "support/test.hpp"

#include <atomic>
#include <chrono>
#include <cstdint>
#include <limits>
#include <thread>
#include <utility>
#include <vector>

namespace {
namespace stream_value_test {

using namespace cudrive;
using test::error_from;
using test::mentions;

static_assert(word_memory<device_buffer<int>&> && word_memory<pinned_span<const std::uint64_t>>);
static_assert(!word_memory<device_span<short>> && !word_memory<device_span<float>>);
static_assert(!word_memory<std::vector<int>&>);

/// The wait for `value` must hold while the element is `before`, and end once it is `after`.
template <class Word>
void check_wait(const stream& on, value_comparison until, Word value, Word before, Word after) {
    CAPTURE(value);
    pinned_buffer<Word> words{on, 2};
    words[0] = words[1] = before;
    wait_value(on, std::as_const(words), value, {.index = 1, .until = until});
    std::this_thread::sleep_for(std::chrono::milliseconds{3});
    CHECK(!on.query());
    std::atomic_ref{words[1]}.store(after);
    if (test::eventually([&] { return on.query(); })) return;
    FAIL_CHECK("the wait did not end");
    for (const Word other : {value, static_cast<Word>(~value)}) {  // one of these ends any wait
        std::atomic_ref{words[0]}.store(other);
        std::atomic_ref{words[1]}.store(other);
        std::this_thread::sleep_for(std::chrono::milliseconds{100});
    }
}

template <class Word>
void check_waits(const stream& on) {
    constexpr Word all = std::numeric_limits<Word>::max();
    constexpr Word top = all - (all / 2);
    check_wait<Word>(on, value_comparison::at_least, 5, 4, 6);
    check_wait<Word>(on, value_comparison::at_least, all, all - 1, 1);
    check_wait<Word>(on, value_comparison::equal, top + 5, 5, top + 5);
    check_wait<Word>(on, value_comparison::any_bit_set, top + 1, 6, top);
    check_wait<Word>(on, value_comparison::any_bit_clear, top + 2, top + 2, all - top);
}

DRIVER_TEST("a stream waits for the host, by each comparison and in both widths") {
    const stream on{device{0}};
    check_waits<std::uint32_t>(on);
    check_waits<std::uint64_t>(on);
}

DRIVER_TEST("one stream signals another through device memory") {
    const test::rig r;
    constexpr std::int64_t wide = -(std::int64_t{1} << 40U);
    device_buffer<int> flags = ipc::allocate<int>(r.stream, 2);
    growing_buffer<std::int64_t> result{r.gpu, {.max_size = 2}};
    result.resize(2);
    fill(r.stream, flags, 0);
    fill(r.stream, result, 0);
    r.stream.synchronize();

    launch(r.stream, r.run.dawdle, {}, 10'000'000ULL);
    write_value(r.stream, result, wide, {.index = 1});
    write_value(r.stream, flags.subspan(1), -7);
    wait_value(r.other, flags, -7, {.index = 1, .until = value_comparison::equal});
    CHECK(test::contents(r.other, result) == std::vector<std::int64_t>{0, wide});
    CHECK(test::contents(r.other, flags) == std::vector{0, -7});
}

DRIVER_TEST("a buffer that is dropped outlasts the write and the wait") {
    const test::rig r;
    pinned_buffer<int> written{r.stream, 1};
    pinned_buffer<int> awaited{r.stream, 2};
    awaited[0] = 1;
    const test::gate gate{r.other, r.run};
    const std::size_t used = pinned_cache::of(r.gpu).stats().used;
    write_value(r.other, written, 1);
    wait_value(r.other, awaited, 1);
    written = {};
    awaited = {};
    CHECK(pinned_cache::of(r.gpu).stats().used == used);
}

DRIVER_TEST("a pool's memory is refused, with what to use instead") {
    const stream on{device{0}};
    device_buffer<int> pooled{on, 1};
    CHECK(mentions(error_from([&] { write_value(on, pooled, 1); }), "pinned_buffer"));
    CHECK(mentions(error_from([&] { wait_value(on, pooled, 0); }), "pinned_buffer"));
}

SIM_TEST("a value that cannot be written or awaited is explained") {
    test::reset_sim({.stream_memory_operations = false});
    const stream on{device{0}};
    device_buffer<std::uint64_t> words{on, 2};
    CHECK(mentions(error_from([&] { write_value(on, words, 1, {.index = 2}); }),
                   "no element 2 among 2"));
    CHECK(mentions(error_from([&] { wait_value(on, device_span<int>{}, 1); }), "among 0"));
    CHECK(mentions(
        error_from([&] { wait_value(on, words, 0, {.until = value_comparison::any_bit_set}); }),
        "never end"));
    CHECK(mentions(error_from([&] { write_value(on, words, 1); }), "operations of 64 bits"));
}

}  // namespace stream_value_test
}  // namespace
