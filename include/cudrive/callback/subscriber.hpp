#pragma once

#include <cudrive/core/immovable.hpp>
#include <cudrive/core/intrusive_list.hpp>
#include <cudrive/core/spin_lock.hpp>
#include <cudrive/core/thread_marks.hpp>

#include <atomic>
#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

namespace cudrive::inline v2::detail {

/// One subscribed callback. Its whole status is one atomic word: how many calls are running, and:
class subscriber : public list_hook<subscriber> {
public:
    static constexpr std::uint32_t cancelled = 1U << 31U;  ///< no call may begin
    static constexpr std::uint32_t claimed = 1U << 30U;  ///< some thread will destroy the callable
    static constexpr std::uint32_t gone = 1U << 29U;     ///< it has done so
    static constexpr std::uint32_t watched = 1U << 28U;  ///< some thread waits for this word
    static constexpr std::uint32_t calls = watched - 1;

    virtual ~subscriber() = default;
    virtual void destroy_callable() noexcept = 0;

    /// Begins a call, unless it is cancelled. The two cannot cross, being in one word.
    bool try_enter() noexcept {
        std::uint32_t seen = state.load();
        while ((seen & cancelled) == 0) {
            if (state.compare_exchange_weak(seen, seen + 1)) return true;
        }
        return false;
    }

    /// Cancels it, and claims it if no call is running and nobody else has. Gives the word before.
    std::uint32_t cancel_and_try_claiming() noexcept {
        std::uint32_t seen = state.load();
        while (
            !state.compare_exchange_weak(seen, seen | cancelled | (is_free(seen) ? claimed : 0))) {
        }
        return seen;
    }

    /// Does both, or else nothing.
    bool try_claiming() noexcept {
        std::uint32_t seen = state.load();
        return is_free(seen) && state.compare_exchange_strong(seen, seen | cancelled | claimed);
    }

    static bool is_free(std::uint32_t word) noexcept { return (word & (calls | claimed)) == 0; }

    std::atomic<std::uint32_t> state{0};
    std::uint64_t id = 0;
    std::shared_ptr<subscriber> self;  // keeps it alive while it is listed
    thread_marks& (*makers_marks)() noexcept = marks;

    /// Those that its calls, or its destructor, are waiting for in a `reset`.
    std::vector<std::shared_ptr<subscriber>> blocked_on;
    spin_lock blocked_on_lock;
};

/// Says, for a scope, that this thread is calling a subscriber or destroying its callable.
class [[nodiscard]] subscriber_frame : immovable {
public:
    subscriber_frame(thread_marks& in, subscriber& entered) noexcept
        : running{&entered}, outer{std::exchange(in.subscribers, this)}, marks_{&in} {}
    ~subscriber_frame() { marks_->subscribers = outer; }

    subscriber* const running;
    const subscriber_frame* const outer;

private:
    thread_marks* marks_;
};

}  // namespace cudrive::inline v2::detail
