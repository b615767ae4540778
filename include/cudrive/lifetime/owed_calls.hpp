#pragma once

#include <cudrive/core/spin_lock.hpp>

#include <atomic>
#include <functional>
#include <mutex>
#include <utility>
#include <vector>

namespace cudrive::inline v2::detail {

/// Calls to a stream that destructors have left to the next thread that gets to it.
class owed_calls {
public:
    [[nodiscard]] bool empty() const noexcept { return !any_.load(std::memory_order_acquire); }

    /// It runs under the stream's lock, and must not throw.
    void add(std::function<void()> call) {
        const std::scoped_lock lock{lock_};
        calls_.push_back(std::move(call));
        any_.store(true);
    }

    void make() noexcept {
        if (!any_.load()) return;
        for (const std::function<void()>& each : take()) each();
    }

private:
    std::vector<std::function<void()>> take() noexcept {
        const std::scoped_lock lock{lock_};
        any_.store(false);
        return std::exchange(calls_, {});
    }

    std::atomic<bool> any_{false};
    spin_lock lock_;
    std::vector<std::function<void()>> calls_;
};

}  // namespace cudrive::inline v2::detail
