#pragma once

#include <cudrive/async/detail/suspension.hpp>
#include <cudrive/core/error.hpp>
#include <cudrive/core/intrusive_list.hpp>

#include <cstddef>
#include <deque>
#include <memory>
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
    bool was_woken = false;
};

/// Waiters in turn. One that is woken only to find that another was quicker keeps its turn.
class waiting_line {
public:
    void join(channel_waiter& waiter) noexcept {
        if (!waiter.linked()) (waiter.was_woken ? passed_over_ : newcomers_).push_back(waiter);
    }

    /// False if nobody is waiting.
    bool wake_one() noexcept {
        channel_waiter* first = (passed_over_.empty() ? newcomers_ : passed_over_).pop_front();
        if (first == nullptr) return false;
        first->was_woken = true;
        first->wait->wake();
        return true;
    }

private:
    intrusive_list<channel_waiter> passed_over_;
    intrusive_list<channel_waiter> newcomers_;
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

    /// Moves from `value` only if done. If blocked, `waiter` (unless null) is put in line.
    outcome send(T& value, channel_waiter* waiter) {
        const std::scoped_lock lock{mutex_};
        if (closed_) return outcome::closed;
        if (items_.size() == capacity_) return join_line(senders_, waiter);
        items_.push_back(std::move(value));
        receivers_.wake_one();
        return outcome::done;
    }

    outcome receive(std::optional<T>& into, channel_waiter* waiter) {
        const std::scoped_lock lock{mutex_};
        if (items_.empty()) return closed_ ? outcome::closed : join_line(receivers_, waiter);
        into.emplace(std::move(items_.front()));
        items_.pop_front();
        senders_.wake_one();
        return outcome::done;
    }

    /// Sends without ever being blocked: the oldest item makes way.
    void overwrite(T value) {
        std::optional<T> oldest;  // destroyed outside the lock
        const std::scoped_lock lock{mutex_};
        if (closed_) return;
        items_.push_back(std::move(value));
        if (items_.size() > capacity_) {
            oldest.emplace(std::move(items_.front()));
            items_.pop_front();
            ++dropped_;
        }
        receivers_.wake_one();
    }

    /// A waiter that leaves may have been woken for something, so the next one is woken instead.
    void leave(channel_waiter& waiter) noexcept {
        const std::scoped_lock lock{mutex_};
        waiter.unlink();
        if (!items_.empty()) receivers_.wake_one();
        if (items_.size() < capacity_) senders_.wake_one();
    }

    void close() noexcept {
        const std::scoped_lock lock{mutex_};
        closed_ = true;
        while (receivers_.wake_one() || senders_.wake_one()) {
        }
    }

    [[nodiscard]] std::size_t capacity() const noexcept { return capacity_; }

    std::size_t size() noexcept {
        const std::scoped_lock lock{mutex_};
        return items_.size();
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
    static outcome join_line(waiting_line& line, channel_waiter* waiter) noexcept {
        if (waiter != nullptr) line.join(*waiter);
        return outcome::blocked;
    }

    std::size_t capacity_;
    std::mutex mutex_;
    std::deque<T> items_;
    waiting_line senders_;
    waiting_line receivers_;
    std::size_t dropped_ = 0;
    bool closed_ = false;
};

template <class T>
using shared_channel = std::shared_ptr<channel_state<T>>;

template <class T>
class receive_awaiter final : public suspension {
public:
    receive_awaiter(shared_channel<T> from, wait_limits limits, std::source_location here) noexcept
        : suspension{std::move(limits), here}, channel_{std::move(from)} {}

    ~receive_awaiter() { leave(); }

    std::optional<T> await_resume() {
        conclude();
        return std::move(item_);
    }

private:
    bool poll() override {
        return channel_->receive(item_, &waiter_) != channel_state<T>::outcome::blocked;
    }
    void detach() noexcept override { channel_->leave(waiter_); }

    shared_channel<T> channel_;
    channel_waiter waiter_{*this};
    std::optional<T> item_;
};

template <class T>
class send_awaiter final : public suspension {
    using outcome = typename channel_state<T>::outcome;

public:
    using subject = std::pair<shared_channel<T>, T>;

    send_awaiter(subject sent, wait_limits limits, std::source_location here)
        : suspension{std::move(limits), here},
          channel_{std::move(sent.first)},
          item_(std::move(sent.second)) {}

    ~send_awaiter() { leave(); }

    bool await_resume() const {  // NOLINT(modernize-use-nodiscard): a sender need not care
        conclude();
        return outcome_ == outcome::done;
    }

private:
    bool poll() override {
        outcome_ = channel_->send(item_, &waiter_);
        return outcome_ != outcome::blocked;
    }
    void detach() noexcept override { channel_->leave(waiter_); }

    shared_channel<T> channel_;
    channel_waiter waiter_{*this};
    T item_;
    outcome outcome_ = outcome::blocked;
};

}  // namespace cudrive::inline v2::detail
