#pragma once

#include <atomic>
#include <thread>

namespace cudrive::inline v2::detail {

/// A mutex for short holds that seldom meet. Unlocking it is a plain store.
class spin_lock {
public:
    void lock() noexcept {
        while (held_.exchange(true, std::memory_order_acquire)) std::this_thread::yield();
    }

    void unlock() noexcept { held_.store(false, std::memory_order_release); }

private:
    std::atomic<bool> held_{false};
};

}  // namespace cudrive::inline v2::detail
