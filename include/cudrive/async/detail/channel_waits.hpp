#pragma once

#include <cudrive/async/channel_slot.hpp>
#include <cudrive/async/detail/channel_state.hpp>
#include <cudrive/async/detail/promise.hpp>
#include <cudrive/async/detail/suspension.hpp>
#include <cudrive/core/access.hpp>
#include <cudrive/core/error_handler.hpp>
#include <cudrive/core/process.hpp>

#include <cstdint>
#include <memory>
#include <optional>
#include <source_location>
#include <utility>

namespace cudrive::inline v2::detail {

template <class T>
using shared_channel = std::shared_ptr<channel_state<T>>;

/// An item on its way to a receiver. If it never gets there, it goes back to its channel.
template <class T>
struct taken_item {
    explicit taken_item(shared_channel<T> source) noexcept : from{std::move(source)} {}
    taken_item(taken_item&&) = default;  // NOLINT(*-noexcept-move-*): as T's is
    taken_item& operator=(taken_item&&) = delete;

    ~taken_item() {
        if (from && item && !process::self().threads_lost())
            reporting_errors([&] { from->put_back(*item, place); });
    }

    /// Delivers it.
    std::optional<T> operator()() {
        std::optional<T> delivered = std::move(item);
        item.reset();
        return delivered;
    }

    std::optional<T> item;
    shared_channel<T> from;
    std::uint64_t place = 0;
};

/// `Provisional` is for a combinator, which may not get to deliver the item.
template <class T, bool Provisional = false>
class receive_awaiter final : public suspension {
public:
    receive_awaiter(shared_channel<T> from, wait_limits limits, std::source_location here) noexcept
        : suspension{std::move(limits), here}, taken_{std::move(from)} {}

    ~receive_awaiter() { leave(); }

    auto await_resume() {
        conclude();
        if constexpr (Provisional) {
            return deferred<std::optional<T>>{std::move(taken_)};
        } else {
            return taken_();
        }
    }

private:
    bool poll() override {
        return taken_.from->receive(taken_.item, taken_.place, &waiter_) !=
               channel_state<T>::outcome::blocked;
    }

    void detach() noexcept override { taken_.from->stop_receiving(waiter_); }

    taken_item<T> taken_;
    channel_waiter waiter_{*this};
};

/// What `as_task` awaits in the place of a `receive`.
template <class T>
auto provisionally(pending_wait<receive_awaiter<T>, shared_channel<T>>&& wait) {
    return std::move(wait).template with_awaiter<receive_awaiter<T, true>>();
}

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

    void detach() noexcept override { channel_->stop_sending(waiter_); }

    shared_channel<T> channel_;
    channel_waiter waiter_{*this};
    T item_;
    outcome outcome_ = outcome::blocked;
};

template <class T>
class reserve_awaiter final : public suspension {
    using outcome = typename channel_state<T>::outcome;

public:
    reserve_awaiter(shared_channel<T> in, wait_limits limits, std::source_location here) noexcept
        : suspension{std::move(limits), here}, channel_{std::move(in)} {}

    ~reserve_awaiter() { leave(); }

    channel_slot<T> await_resume() {
        conclude();
        return std::move(slot_);
    }

private:
    bool poll() override {
        const outcome found = channel_->reserve(&waiter_);
        if (found == outcome::done) slot_ = access::make<channel_slot<T>>(channel_);
        return found != outcome::blocked;
    }

    void detach() noexcept override { channel_->stop_sending(waiter_); }

    shared_channel<T> channel_;
    channel_waiter waiter_{*this};
    channel_slot<T> slot_;
};

}  // namespace cudrive::inline v2::detail
