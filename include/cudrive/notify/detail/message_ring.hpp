#pragma once

#include <cudrive/callback/callback_registry.hpp>
#include <cudrive/notify/detail/ring_state.hpp>
#include <cudrive/notify/device_sender.hpp>

#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <stop_token>
#include <vector>

namespace cudrive::inline v2::detail {

/// The host's end of a ring. Any threads may take from it at once.
template <class T>
class message_ring final : public ring_state, public std::enable_shared_from_this<message_ring<T>> {
public:
    /// Some messages in a row, in an optional or a vector.
    template <class Messages>
    struct run {
        Messages messages{};
        std::uint64_t place = 0;  ///< how many came before them
        /// Nobody gets later ones, or the end, until these are `delivered` or put back.
        bool holds_others = false;
    };

    message_ring(context_state& home, std::size_t room, const call_site& site)
        : ring_state{home, room, sizeof(T), site}, capacity{room} {}

    /// Takes up to `most` that have arrived, into an empty run, and says whether there were any.
    template <class Messages>
    bool take(run<Messages>& into, std::size_t most) {
        const std::scoped_lock lock{mutex_};
        const bool any = !held_ && take_next(into, most);
        if (any) held_ = into.holds_others;
        return any;
    }

    /// The same, but it is also true, with none, at the end. That is when it throws a fault. Needs
    /// relaxed capture mode.
    template <class Messages>
    bool take_or_end(run<Messages>& into, std::size_t most,
                     std::chrono::steady_clock::time_point now, const call_site& site) {
        if (take(into, most)) return true;
        if (!ended(now, site)) return false;
        const std::exception_ptr failure = fault();
        const std::scoped_lock lock{mutex_};
        if (held_) return false;
        // A fault has stopped some senders between their tickets and their marks.
        if (failure && lost_before_ == 0) lost_before_ = next_ + capacity;
        if (take_next(into, most)) {
            held_ = into.holds_others;
        } else if (failure) {
            std::rethrow_exception(failure);
        }
        return true;
    }

    /// For a run that holds others up.
    void delivered() noexcept {
        const std::scoped_lock lock{mutex_};
        held_ = false;
    }

    /// For messages that were taken and will not be delivered. They are the next to be taken.
    void put_back(std::span<const T> messages, std::uint64_t place, bool held_others) {
        const std::scoped_lock lock{mutex_};
        if (held_others) held_ = false;
        for (const T& each : messages) returned_.emplace(place++, each);
    }

    const std::size_t capacity;

    /// A subscriber sets the flag, to say that someone has heard.
    callback_registry<T, bool*> subscribers;
    std::mutex subscribing;
    /// The subscribers share it, and the last stops what delivers to them. It needs that mutex.
    std::weak_ptr<std::stop_source> audience;

private:
    static void append(std::optional<T>& to, std::span<const T> from) { to.emplace(from.front()); }
    static void append(std::vector<T>& to, std::span<const T> from) {
        to = std::vector<T>(from.begin(), from.end());
    }

    // The rest need the lock.

    template <class Messages>
    bool take_next(run<Messages>& into, std::size_t most) {
        if (!returned_.empty()) [[unlikely]] {
            into.place = returned_.begin()->first;
            append(into.messages, {&returned_.begin()->second, 1});
            returned_.erase(returned_.begin());
            return true;
        }
        while (has_mark(next_, false) || (next_ < lost_before_ && !has_mark(next_, true))) pass(1);

        const std::size_t first = next_ & view_.last_slot;
        const std::size_t wanted = std::min<std::size_t>(most, view_.last_slot + 1 - first);
        std::size_t count = 0;
        while (count < wanted && has_mark(next_ + count, true)) ++count;
        if (count == 0) return false;
        append(into.messages, {reinterpret_cast<const T*>(view_.slots) + first, count});
        into.place = std::exchange(taken_, taken_ + count);
        pass(count);
        return true;
    }

    [[nodiscard]] bool has_mark(ring::word ticket, bool full) const noexcept {
        const std::atomic_ref mark{view_.marks[ticket & view_.last_slot]};
        return mark.load(std::memory_order_acquire) == ring::mark(ticket, full);
    }

    // The release keeps senders out of the slots until they have been read.
    void pass(std::size_t count) noexcept {
        next_ += count;
        limit().fetch_add(count, std::memory_order_release);
    }

    std::mutex mutex_;
    ring::word next_ = 0;  // ticket
    ring::word lost_before_ = 0;
    std::uint64_t taken_ = 0;
    bool held_ = false;
    std::map<std::uint64_t, T> returned_;
};

}  // namespace cudrive::inline v2::detail
