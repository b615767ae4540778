#pragma once

#include <cudrive/callback/subscriber_list.hpp>
#include <cudrive/core/access.hpp>
#include <cudrive/core/process.hpp>

#include <cstdint>
#include <memory>
#include <utility>

namespace cudrive::inline v2 {

/// Keeps a callback subscribed. It may outlive its registry.
class [[nodiscard]] subscription {
public:
    /// Holds nothing.
    subscription() = default;

    subscription(subscription&&) noexcept = default;

    /// Resets this one, then takes over `other`.
    subscription& operator=(subscription&& other) noexcept {
        subscription spare{std::move(other)};
        // Not before the wait, since a running call may use this object; and not after the
        // callback's destructor, since its captures may own this object.
        end(/*waiting=*/true, [&] {
            list_.swap(spare.list_);
            subscriber_.swap(spare.subscriber_);
        });
        return *this;
    }

    /// Calls `reset()`.
    ~subscription() { reset(); }

    /// Unsubscribes, waits, and returns true: the callback is not running, never will again, and
    /// has been destroyed. Threads may call it at once, and repeatedly.
    ///
    /// It acts as `cancel()` only where it would wait for ever: inside this very callback, or in a
    /// cycle of callbacks that reset each other. The error handler is told of such a cycle.
    bool reset() noexcept {
        return end(/*waiting=*/true, [] {});
    }

    /// Only stops new calls, and returns whether none is running. If one is, the last to end
    /// destroys the callback, and a later `reset()` or the destructor waits for that.
    bool cancel() noexcept {
        return end(/*waiting=*/false, [] {});
    }

    /// Whether the callback is still subscribed.
    explicit operator bool() const noexcept {
        return subscriber_ && (subscriber_->state.load() & detail::subscriber::cancelled) == 0;
    }

    /// A number that its registry never gives out again; 0 if it holds nothing.
    [[nodiscard]] std::uint64_t id() const noexcept { return subscriber_ ? subscriber_->id : 0; }

private:
    friend detail::access;

    subscription(std::shared_ptr<detail::subscriber_list> list,
                 std::shared_ptr<detail::subscriber> added) noexcept
        : list_{std::move(list)}, subscriber_{std::move(added)} {}

    template <class Stopped>
    bool end(bool waiting, Stopped stopped) noexcept {
        // Copies, since the callback's own captures may own this object.
        const std::shared_ptr<detail::subscriber_list> list = list_;
        const std::shared_ptr<detail::subscriber> target = subscriber_;
        // A thread that is gone may hold the lock.
        if (target && !detail::process::self().threads_lost())
            return waiting ? list->reset(target, stopped) : list->cancel(*target, stopped);
        stopped();
        return !target || (target->state.fetch_or(detail::subscriber::cancelled) &
                           detail::subscriber::calls) == 0;
    }

    std::shared_ptr<detail::subscriber_list> list_;
    std::shared_ptr<detail::subscriber> subscriber_;
};

}  // namespace cudrive::inline v2
