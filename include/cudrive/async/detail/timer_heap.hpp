#pragma once

#include <cudrive/async/detail/work_queue.hpp>

#include <chrono>
#include <cstddef>
#include <limits>
#include <vector>

namespace cudrive::inline v2::detail {

/// Work that is due at some time.
struct timer {
    static constexpr std::size_t unset = std::numeric_limits<std::size_t>::max();

    std::chrono::steady_clock::time_point due;
    work* item = nullptr;
    std::size_t slot = unset;
};

/// A binary heap whose timers know their places, so that any can be removed in logarithmic time.
class timer_heap {
public:
    using clock = std::chrono::steady_clock;

    [[nodiscard]] clock::time_point next_due() const noexcept {
        return heap_.empty() ? clock::time_point::max() : heap_.front()->due;
    }

    [[gnu::noinline]] void add(timer& added) {
        heap_.push_back(&added);
        settle(added, heap_.size() - 1);
    }

    void remove(timer& removed) noexcept {
        if (removed.slot == timer::unset) return;
        timer& last = *heap_.back();
        heap_.pop_back();
        if (&last != &removed) settle(last, removed.slot);
        removed.slot = timer::unset;
    }

    void post_due(clock::time_point now, work_queue& queue) noexcept {
        while (next_due() <= now) {
            timer& first = *heap_.front();
            remove(first);
            queue.post(*first.item);
        }
    }

private:
    // Moves a hole up or down until `moved` belongs in it.
    [[gnu::noinline]] void settle(timer& moved, std::size_t hole) noexcept {
        const auto fill_from = [&](std::size_t other) {
            heap_[hole] = heap_[other];
            heap_[hole]->slot = hole;
            hole = other;
        };
        while (hole > 0 && moved.due < heap_[(hole - 1) / 2]->due) fill_from((hole - 1) / 2);
        for (std::size_t child = (2 * hole) + 1; child < heap_.size(); child = (2 * hole) + 1) {
            if (child + 1 < heap_.size() && heap_[child + 1]->due < heap_[child]->due) ++child;
            if (moved.due <= heap_[child]->due) break;
            fill_from(child);
        }
        heap_[hole] = &moved;
        moved.slot = hole;
    }

    std::vector<timer*> heap_;
};

}  // namespace cudrive::inline v2::detail
