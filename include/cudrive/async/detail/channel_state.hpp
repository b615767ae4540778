#pragma once

#include <cudrive/async/detail/suspension.hpp>
#include <cudrive/core/error.hpp>
#include <cudrive/core/intrusive_list.hpp>
#include <cudrive/core/process.hpp>

#include <cstddef>
#include <cstdint>
#include <deque>
#include <exception>
#include <map>
#include <mutex>
#include <optional>
#include <source_location>
#include <system_error>
#include <utility>

namespace cudrive::inline v2::detail {

/// A sender or a receiver in line.
struct channel_waiter : list_hook<channel_waiter> {
    explicit channel_waiter(suspension& owner) noexcept : wait{&owner} {}

    suspension* wait;
    bool has_turn = false;
};

/// Those who wait for one kind of thing: items, or room. Whenever there is one more, it is set
/// aside for the first in line, who comes for it on its own loop. Nobody else can take it
/// meanwhile.
class waiting_line {
public:
    /// Whether `waiter`, which may be null, can have one of so many. If not, it joins the line. It
    /// does that also while others have yet to come for theirs, so as not to take all the rest.
    bool claim(channel_waiter* waiter, std::size_t available) noexcept {
        if (waiter == nullptr) return available > set_aside_;
        if (waiter->has_turn || (available > 0 && set_aside_ == 0)) return true;
        if (!waiter->linked()) waiters_.push_back(*waiter);
        return false;
    }

    /// Follows a claim that was used, or a change of mind. `waiter` may be null.
    void leave(channel_waiter* waiter) noexcept {
        if (waiter == nullptr) return;
        waiter->unlink();
        if (std::exchange(waiter->has_turn, false)) --set_aside_;
    }

    /// Follows any change in how many there are.
    void serve(std::size_t available) noexcept {
        for (; available > set_aside_ && !waiters_.empty(); ++set_aside_) {
            channel_waiter& first = *waiters_.pop_front();
            first.has_turn = true;
            first.wait->wake();
        }
    }

    void wake_all() noexcept {
        while (const channel_waiter* first = waiters_.pop_front()) first->wait->wake();
    }

private:
    intrusive_list<channel_waiter> waiters_;
    std::size_t set_aside_ = 0;
};

/// The queue behind `channel` and `feed`. Items are never handed to a waiter: it is woken, and
/// helps itself on its own loop unless it has been stopped. So a stopped wait loses nothing.
template <class T>
class channel_state {
public:
    channel_state(std::size_t capacity, std::source_location where) : capacity_{capacity} {
        if (capacity == 0) refuse(std::errc::invalid_argument, where, "the capacity must not be 0");
    }

    enum class outcome : unsigned char { done, closed, blocked };

    // If one of the next three is blocked, `waiter` (unless null) is put in line.

    /// Moves from `value` only if done.
    outcome send(T& value, channel_waiter* waiter) {
        return take_room(waiter, [&] { items_.push_back(std::move(value)); });
    }

    /// Keeps room for one `send_reserved`.
    outcome reserve(channel_waiter* waiter) {
        return take_room(waiter, [&] { ++reserved_; });
    }

    /// `place` becomes the item's, for `put_back`. Throws the reason that it was closed with.
    outcome receive(std::optional<T>& into, std::uint64_t& place, channel_waiter* waiter) {
        const change changing{*this};
        if (closed_ && count() == 0) {
            if (reason_) std::rethrow_exception(reason_);
            return outcome::closed;
        }
        if (!receivers_.claim(waiter, count())) return outcome::blocked;
        place = take_oldest(into);
        receivers_.leave(waiter);
        return outcome::done;
    }

    /// Gives up room that was reserved, for `value` if that is not null. False if it is closed.
    bool send_reserved(T* value) {
        const change changing{*this};
        if (value != nullptr && !closed_) items_.push_back(std::move(*value));
        --reserved_;
        return !closed_;
    }

    /// For an item that was received for nobody. It goes first again, even if that overfills it.
    void put_back(T& value, std::uint64_t place) {
        const change changing{*this};
        returned_.emplace(place, std::move(value));
    }

    /// Sends without ever being blocked: the oldest item makes way. Gives how many ever have, if
    /// one just did, and else 0.
    std::size_t overwrite(T value) {
        std::optional<T> oldest;  // destroyed outside the lock
        const change changing{*this};
        if (closed_) return 0;
        items_.push_back(std::move(value));
        if (count() <= capacity_) return 0;
        take_oldest(oldest);
        return ++dropped_;
    }

    // What was set aside for one that leaves goes to the next.
    void stop_receiving(channel_waiter& waiter) noexcept { leave(receivers_, waiter); }
    void stop_sending(channel_waiter& waiter) noexcept { leave(senders_, waiter); }

    /// Only the first call counts.
    void close(std::exception_ptr reason) noexcept {
        const change changing{*this};
        if (!std::exchange(closed_, true)) reason_ = std::move(reason);
    }

    [[nodiscard]] std::size_t capacity() const noexcept { return capacity_; }

    std::size_t size() noexcept {
        const std::scoped_lock lock{mutex_};
        return count();
    }

    std::size_t dropped() noexcept {
        const std::scoped_lock lock{mutex_};
        return dropped_;
    }

    bool closed() noexcept {
        const std::scoped_lock lock{mutex_};
        return closed_;
    }

private:
    /// Holds the lock, and at the end wakes whoever can go on then.
    class change {
    public:
        explicit change(channel_state& of) : state_{&of}, lock_{of.mutex_} {}
        ~change() { state_->serve(); }

    private:
        channel_state* state_;
        std::scoped_lock<std::mutex> lock_;
    };

    template <class Use>
    outcome take_room(channel_waiter* waiter, Use use) {
        const change changing{*this};
        if (closed_) return outcome::closed;
        if (!senders_.claim(waiter, room())) return outcome::blocked;
        use();
        senders_.leave(waiter);
        return outcome::done;
    }

    void leave(waiting_line& line, channel_waiter& waiter) noexcept {
        if (process::self().threads_lost()) return waiter.unlink();  // one may hold the lock
        const change changing{*this};
        line.leave(&waiter);
    }

    // The rest need the lock.

    [[nodiscard]] std::size_t count() const noexcept { return returned_.size() + items_.size(); }

    [[nodiscard]] std::size_t room() const noexcept {
        const std::size_t taken = count() + reserved_;
        return taken < capacity_ ? capacity_ - taken : 0;
    }

    std::uint64_t take_oldest(std::optional<T>& into) {
        if (!returned_.empty()) {
            into.emplace(std::move(returned_.begin()->second));
            return returned_.extract(returned_.begin()).key();
        }
        into.emplace(std::move(items_.front()));
        items_.pop_front();
        return taken_++;
    }

    void serve() noexcept {
        closed_&& count() == 0 ? receivers_.wake_all() : receivers_.serve(count());
        closed_ ? senders_.wake_all() : senders_.serve(room());
    }

    std::size_t capacity_;
    std::mutex mutex_;
    std::map<std::uint64_t, T> returned_;
    std::deque<T> items_;
    waiting_line senders_;
    waiting_line receivers_;
    std::uint64_t taken_ = 0;
    std::size_t reserved_ = 0;
    std::size_t dropped_ = 0;
    std::exception_ptr reason_;
    bool closed_ = false;
};

}  // namespace cudrive::inline v2::detail
