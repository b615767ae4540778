#pragma once

#include <cudrive/core/immovable.hpp>
#include <cudrive/driver/address.hpp>
#include <cudrive/driver/operation.hpp>

#include <cuda.h>

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <mutex>
#include <vector>

namespace cudrive::inline v2::detail {

/// A word of pinned memory that counts the finished launches of one graph at a time. It only rises,
/// whichever graph has it, so a wait for a count stays right for ever.
struct signal_word {
    [[nodiscard]] bool has_reached(std::uint64_t count) const noexcept {
        return std::atomic_ref{*word}.load(std::memory_order_acquire) >= count;
    }

    std::uint64_t* word = nullptr;
    CUdeviceptr counter = 0;     ///< on the device: the same count, and then one of blocks
    std::uint64_t launched = 0;  ///< what it will be once all launches so far have ended
};

/// One device's words.
class signal_board : immovable {
public:
    static constexpr std::size_t capacity = 4096;

    explicit signal_board(context_state& home) noexcept : context_{&home} {}

    /// After a failure, it takes up where it left off.
    void allocate(const operation& op) {
        idle_.reserve(capacity);
        CUstream own = context_->private_stream(op);
        if (words_ == nullptr) {
            void* made = nullptr;
            op.call(cu::MemHostAlloc, &made, capacity * sizeof(std::uint64_t),
                    CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP);
            words_ = static_cast<std::uint64_t*>(made);
            std::fill_n(words_, capacity, 0);
        }
        if (counters_ == 0) {
            CUdeviceptr made = 0;
            op.call(cu::MemAlloc, &made, capacity * counter_bytes);
            counters_ = made;
        }
        op.call(cu::MemsetD8Async, counters_, 0, capacity * counter_bytes, own);
        op.call(cu::StreamSynchronize, own);
    }

    /// One that no launch will write any more. Its `word` is null if there is none.
    [[nodiscard]] signal_word take() noexcept {
        const std::scoped_lock lock{mutex_};
        for (signal_word& each : idle_) {
            if (!each.has_reached(each.launched)) continue;
            const signal_word taken = std::exchange(each, idle_.back());
            idle_.pop_back();
            return taken;
        }
        if (used_ == capacity) return {};
        const std::size_t index = used_++;
        return {words_ + index, counters_ + (index * counter_bytes)};
    }

    void give_back(const signal_word& taken) noexcept {
        const std::scoped_lock lock{mutex_};
        idle_.push_back(taken);  // the room is reserved
    }

    void retire() noexcept {
        if (words_ != nullptr) cu::MemFreeHost(words_);
        if (counters_ != 0) cu::MemFree(counters_);
    }

private:
    static constexpr std::size_t counter_bytes = 16;

    context_state* context_;
    std::uint64_t* words_ = nullptr;
    CUdeviceptr counters_ = 0;
    std::mutex mutex_;
    std::vector<signal_word> idle_;
    std::size_t used_ = 0;
};

}  // namespace cudrive::inline v2::detail
