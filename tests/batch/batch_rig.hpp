#pragma once

#include <cudrive/batch.hpp>

#include "support/kernels.hpp"
#include "support/rig.hpp"
#include "support/simulator.hpp"
#include "support/test.hpp"

#include <atomic>
#include <functional>
#include <memory>
#include <optional>

namespace test {

/// Each case counts from its own start, since on a GPU they share a cache.
struct batch_rig : rig {
    batch_rig() {
        cache.prepare();
        cache.trim();
        cudrive::fill(stream, x, 0);
        stream.synchronize();
    }
    batch_rig(const batch_rig&) = delete;
    batch_rig& operator=(const batch_rig&) = delete;
    ~batch_rig() { cache.set_limit(before.limit); }

    /// x += amount.
    void add(int amount, const cudrive::stream& on) {
        cudrive::launch(on, run.add, {.block = 4}, x, x, amount, 4U);
    }
    void add(int amount) { add(amount, stream); }

    [[nodiscard]] int value() const { return contents(stream, x).back(); }

    /// Runs `calls` as a batch often enough for the last to be a replay, and waits for each.
    void repeat(const std::function<void()>& calls, int times = 4) const {
        for (int i = 0; i < times; ++i) cudrive::sync_wait(cudrive::batch(stream, calls));
    }

    [[nodiscard]] std::size_t since(std::size_t cudrive::batch_stats::* count) const {
        return cache.stats().*count - before.*count;
    }
    [[nodiscard]] std::size_t since(std::size_t cudrive::direct_reasons::* count) const {
        return cache.stats().why_direct.*count - before.why_direct.*count;
    }
    [[nodiscard]] std::size_t replayed() const { return since(&cudrive::batch_stats::replayed); }

    cudrive::batch_cache cache = cudrive::batch_cache::of(gpu);
    cudrive::batch_stats before = cache.stats();
    cudrive::device_buffer<int> x{stream, 4};
};

}  // namespace test
