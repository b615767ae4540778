#pragma once

#include <cudrive/core/publish.hpp>

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>

namespace cudrive::inline v2::detail {

/// An estimate of how full a stream is: the weight of what we have queued, less that of what the
/// host has seen done. Nothing that must be right depends on it.
///
/// Driver 580 blocks after 1,021 plain operations, 734 launches with 4,000 bytes of arguments, or
/// 72 launches of a graph that has 100 nodes patched each time. The weights err on the heavy side.
class queue_depth {
public:
    using weight = std::uint64_t;

    static constexpr weight operation = 16;
    static constexpr weight patched_node = 3;
    static constexpr weight capacity = 960 * operation;
    /// Less than this is not worth keeping track of.
    static constexpr weight step = 64 * operation;

    static constexpr weight of_launch(std::size_t argument_bytes) noexcept {
        return std::max<weight>(operation, argument_bytes / 160);
    }

    /// Counts what is about to be queued, and says whether the stream is `crowded` then. Racing
    /// threads may lose a count, which spares each launch an atomic addition.
    bool add(weight more) noexcept {
        const weight total = queued() + more;
        queued_.store(total, std::memory_order_relaxed);
        return total > done_.load(std::memory_order_relaxed) + (capacity / 2);
    }

    /// Says that the host has seen done what was queued when `queued()` gave `total`.
    void pass(weight total) noexcept { raise_to(done_, total); }

    [[nodiscard]] weight queued() const noexcept { return queued_.load(std::memory_order_relaxed); }

    [[nodiscard]] weight pending() const noexcept {
        const weight total = queued();
        return total - std::min(total, done_.load(std::memory_order_relaxed));
    }

    /// Whether it is near enough to full that a call might block.
    [[nodiscard]] bool crowded() const noexcept { return pending() > capacity / 2; }

private:
    std::atomic<weight> queued_{0};
    std::atomic<weight> done_{0};
};

}  // namespace cudrive::inline v2::detail
