#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <mutex>
#include <thread>

namespace cudrive::inline v2::detail {

/// The lock of one stream. Most holds are brief. But the driver blocks a call to a full stream, and
/// every other call to that stream meanwhile, so a call that might block holds this too. Those who
/// must not wait can then tell, and stay out. Unlocking it is a plain store.
class stream_lock {
public:
    using guard = std::unique_lock<stream_lock>;

    void lock() noexcept { take(holder::brief, /*patient=*/true); }
    void unlock() noexcept { held_.store(holder::none, std::memory_order_release); }

    /// For a call that may find the stream full. It lets one who is waiting go first, or a thread
    /// that keeps the stream full would always be back before any other.
    [[nodiscard]] guard to_block() noexcept {
        const unsigned turn = turns_.load(std::memory_order_relaxed);
        for (unsigned tries = 0; waiting_.load() > 0 && turns_.load() == turn;) pause(tries++);
        take(holder::blocking, /*patient=*/true);
        return {*this, std::adopt_lock};
    }

    /// Empty if there is such a call just now.
    [[nodiscard]] guard unless_blocked() noexcept {
        return take(holder::brief, /*patient=*/false) ? guard{*this, std::adopt_lock} : guard{};
    }

private:
    enum class holder : std::uint8_t { none, brief, blocking };

    bool take(holder as, bool patient) noexcept {
        holder now = holder::none;
        return held_.compare_exchange_strong(now, as, std::memory_order_acquire) ||
               take_slowly(as, patient);
    }

    [[gnu::cold, gnu::noinline]] bool take_slowly(holder as, bool patient) noexcept {
        ++waiting_;
        bool taken = false;
        for (unsigned tries = 0;; pause(tries++)) {
            holder now = holder::none;
            taken = held_.compare_exchange_strong(now, as, std::memory_order_acquire);
            if (taken || (now == holder::blocking && !patient)) break;
        }
        if (taken) ++turns_;
        --waiting_;
        return taken;
    }

    [[gnu::cold, gnu::noinline]] static void pause(unsigned tries) noexcept {
        if (tries < 1000) return std::this_thread::yield();
        std::this_thread::sleep_for(std::chrono::microseconds{50});
    }

    std::atomic<holder> held_{holder::none};
    std::atomic<unsigned> waiting_{0};
    std::atomic<unsigned> turns_{0};  // that those have had
};

}  // namespace cudrive::inline v2::detail
