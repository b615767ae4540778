// Random programs give the same bytes in batches as they do directly. Each runs many times, with
// other arguments and now and then another shape, and is seldom waited for, so that graphs are
// patched and evicted under launches that are still queued. CUDRIVE_TEST_SEEDS says how many.
#include <cudrive/api/driver.hpp>
#include <cudrive/batch.hpp>
#include <cudrive/memory.hpp>

#include "batch/batch_rig.hpp"
#include "support/process.hpp"

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <optional>
#include <random>
#include <string>
#include <vector>

namespace {
namespace batch_differential_test {

using namespace cudrive;

class program {
public:
    program(const test::rig& in, unsigned seed) : r_{&in}, shapes_{seed}, values_{seed + 1} {
        for (device_buffer<int>& each : device_) each = {r_->stream, room};
        std::iota(host_.begin(), host_.end(), 0);
        for (device_buffer<int>& each : device_) copy(r_->stream, host_, each);
    }

    /// All its memory at the end, and all that it has read on the way.
    std::vector<int> run(bool batched, int rounds) {
        const std::array variants{shapes_(), shapes_(), shapes_()};
        for (int round = 0; round < rounds; ++round) {
            const auto variant = variants.at(pick(4) == 0 ? pick(3) : 0);
            const stream& on = pick(5) == 0 ? r_->other : r_->stream;
            if (on != *last_) on.wait(*last_);
            last_ = &on;
            const auto calls = [&] { run_variant(on, variant); };
            if (!batched) calls();
            const std::optional<queued_batch> queued =
                batched ? std::optional{batch(on, calls)} : std::nullopt;
            if (pick(6) != 0) continue;
            queued ? sync_wait(*queued) : sync_wait(on);
            read_.insert(read_.end(), host_.begin(), host_.end());
        }
        for (const device_buffer<int>& each : device_) read(*last_, each.span());
        read_.insert(read_.end(), host_.begin(), host_.end());
        return read_;
    }

private:
    static constexpr std::size_t room = 96;

    std::size_t pick(std::size_t among) { return values_() % among; }

    void read(const stream& on, device_span<const int> memory) {
        const std::vector<int> all = test::contents(on, memory);
        read_.insert(read_.end(), all.begin(), all.end());
    }

    void run_variant(const stream& on, std::minstd_rand::result_type variant) {
        std::minstd_rand steps{variant};
        for (auto left = 1 + (steps() % 10); left > 0; --left) step(on, steps() % 20);
    }

    void step(const stream& on, std::size_t kind) {
        const std::size_t size = 1 + pick(room / 2);
        const std::size_t first = pick(device_.size());
        const auto part = [&](auto& memory) { return memory.subspan(pick(room - size), size); };
        const device_span<int> from = part(device_.at(first));
        const device_span<int> to = part(device_.at((first + 1 + pick(2)) % device_.size()));
        const pinned_span<int> host = part(host_);
        const auto amount = static_cast<int>(pick(100));
        const auto add = [&](const stream& in, const auto& source, auto&& target) {
            const auto n = static_cast<unsigned>(size);
            launch(in, r_->run.add, {.grid = 6 + pick(2), .block = 8U << pick(3)}, source, target,
                   amount, n);
        };
        const stream& elsewhere = on == r_->stream ? r_->other : r_->stream;
        switch (kind) {
            case 0: return copy(on, from, to);
            case 1: return copy(on, host, to);
            case 2: return copy(on, from, host);
            case 3: return fill(on, to, amount);
            case 4: return fill(on, host, amount);
            case 5: return add(on, from, host);
            case 6: {
                device_buffer<int> scratch{on, size};
                add(on, from, scratch.data());
                return copy(on, scratch, to);
            }
            case 7: {
                pinned_buffer<int> temporary{on, size};
                std::ranges::fill(temporary, amount);
                return add(on, temporary, to);
            }
            case 8: {
                device_buffer<int> next{elsewhere, room};
                copy(on, device_.at(first), next);
                device_.at(first) = std::move(next);
                return;
            }
            case 9:
                elsewhere.wait(on);
                add(elsewhere, from, to);
                return on.wait(elsewhere);
            case 10: return host_call(on, [host, amount] { host[0] += amount; });
            case 11: return read(on, from);
            case 12: return void(batch(on, [&] { add(on, from, to); }));
            case 13:
                return with_native(on, [&](CUstream handle) {
                    for (const device_buffer<int>& each : device_) each.used_on(on);
                    detail::call_site{}.call(detail::cu::MemsetD32Async,
                                             detail::device_address(to.data()), 7, size, handle);
                });
            default: return add(on, from, to);
        }
    }

    const test::rig* r_;
    const stream* last_ = &r_->stream;
    std::mt19937 shapes_;
    std::mt19937 values_;
    std::array<device_buffer<int>, 3> device_;
    pinned_buffer<int> host_{r_->stream, room};
    std::vector<int> read_;
};

DRIVER_TEST("batch: random programs give the same bytes as their plain calls") {
    const test::batch_rig r;
    const std::string asked = test::setting("CUDRIVE_TEST_SEEDS");
    const auto seeds = static_cast<unsigned>(asked.empty() ? 20 : std::stoi(asked));
    for (unsigned seed = 0; seed < seeds; ++seed) {
        CAPTURE(seed);
        r.cache.set_limit(0);  // its nested batches are plain calls too
        const std::vector<int> expected = program{r, seed}.run(/*batched=*/false, 50);
        r.cache.set_limit(seed % 3 == 0 ? 300'000 : r.before.limit);
        const bool same = program{r, seed}.run(/*batched=*/true, 50) == expected;
        REQUIRE(same);
    }
    CHECK(r.replayed() > std::size_t{20} * seeds);
}

SIM_TEST("batch: whichever driver call fails, a random program throws or gives the same bytes") {
    constexpr unsigned seed = 3;
    const std::vector<int> expected = program{test::rig{}, seed}.run(/*batched=*/false, 5);
    test::reset_sim();
    (void)test::rig{};
    const std::uint64_t spared = test::sim().calls();  // failing those of a rig is tested elsewhere
    test::fail_each_call(
        [&] {
            const test::rig r;
            batch_cache::of(r.gpu).prepare();
            return program{r, seed}.run(/*batched=*/true, 5) == expected;
        },
        spared);
}

}  // namespace batch_differential_test
}  // namespace
