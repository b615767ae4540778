#pragma once

#include <cudrive/async/detail/channel_state.hpp>
#include <cudrive/core/access.hpp>
#include <cudrive/core/process.hpp>

#include <concepts>
#include <memory>
#include <utility>

namespace cudrive::inline v2 {

/// Room for one item in a channel, from `channel::reserve`. Dropping it gives the room back.
template <std::move_constructible T>
class [[nodiscard]] channel_slot {
public:
    /// No room, as a closed channel gives.
    channel_slot() = default;

    channel_slot(channel_slot&&) noexcept = default;

    channel_slot& operator=(channel_slot other) noexcept {
        state_.swap(other.state_);
        return *this;
    }

    ~channel_slot() {
        if (state_ && !detail::process::self().threads_lost()) state_->send_reserved(nullptr);
    }

    /// Sends `value` at once, and so uses the room up. If there is none, or the channel has been
    /// closed, it gives false and leaves `value`.
    [[nodiscard]] bool send(T&& value) {
        const bool sent = state_ && state_->send_reserved(std::addressof(value));
        state_.reset();
        return sent;
    }

    /// The same with a copy.
    [[nodiscard]] bool send(const T& value)
        requires std::copy_constructible<T>
    {
        return send(T(value));
    }

    /// Whether it has room.
    explicit operator bool() const noexcept { return state_ != nullptr; }

private:
    friend detail::access;

    explicit channel_slot(std::shared_ptr<detail::channel_state<T>> in) noexcept
        : state_{std::move(in)} {}

    std::shared_ptr<detail::channel_state<T>> state_;
};

}  // namespace cudrive::inline v2
