#pragma once

#include <cudrive/async/channel_slot.hpp>
#include <cudrive/async/detail/channel_state.hpp>
#include <cudrive/async/detail/channel_waits.hpp>
#include <cudrive/async/detail/suspension.hpp>
#include <cudrive/core/access.hpp>

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <memory>
#include <optional>
#include <source_location>
#include <utility>

namespace cudrive::inline v2 {

/// A bounded first-in, first-out queue between tasks and threads. Copies share the queue, and any
/// number of threads may send and receive. Those who have to wait are served in turn, and nobody
/// takes what has been set aside for them. Items are moved under its lock.
template <std::move_constructible T>
class channel {
public:
    /// Holds up to `capacity` items, which must be at least one.
    explicit channel(std::size_t capacity,
                     std::source_location where = std::source_location::current())
        : state_{std::make_shared<detail::channel_state<T>>(capacity, where)} {}

    /// Moving copies too, so that no channel is ever empty of its queue.
    channel(const channel&) = default;
    channel& operator=(const channel&) = default;
    ~channel() = default;

    /// `co_await` this to send when there is room. It gives false if the channel is closed. A plain
    /// thread passes it to `sync_wait`. It owns `value` whatever happens; `reserve` does not.
    auto send(T value, std::source_location where = std::source_location::current()) const {
        using awaiter = detail::send_awaiter<T>;
        return detail::pending_wait<awaiter, typename awaiter::subject>{
            {state_, std::move(value)}, {}, where};
    }

    /// `co_await` this for a `channel_slot`, which is empty if the channel is closed. A sender that
    /// is timed out or stopped meanwhile still has its item.
    auto reserve(std::source_location where = std::source_location::current()) const {
        return detail::pending_wait<detail::reserve_awaiter<T>, detail::shared_channel<T>>{
            state_, {}, where};
    }

    /// Sends without waiting. If the channel is full or closed it gives false, and leaves `value`.
    [[nodiscard]] bool try_send(T&& value) const {
        return state_->send(value, nullptr) == detail::channel_state<T>::outcome::done;
    }

    /// The same for a copy.
    [[nodiscard]] bool try_send(const T& value) const
        requires std::copy_constructible<T>
    {
        return try_send(T(value));
    }

    /// `co_await` this for the next item. It gives an empty optional once the channel is closed and
    /// has none left. If the task is stopped it throws `cancelled`, and takes nothing.
    auto receive(std::source_location where = std::source_location::current()) const {
        return detail::pending_wait<detail::receive_awaiter<T>, detail::shared_channel<T>>{
            state_, {}, where};
    }

    /// The next item, if there is one now.
    [[nodiscard]] std::optional<T> try_receive() const {
        std::optional<T> item;
        std::uint64_t place = 0;
        state_->receive(item, place, nullptr);
        return item;
    }

    /// Turns away all senders from now on, the waiting ones too. What it holds can be received.
    /// After that, `receive` and `try_receive` throw the `reason`, if the first call gave one.
    void close(std::exception_ptr reason = {}) const noexcept { state_->close(std::move(reason)); }

    /// The same with a copy of this exception.
    template <std::derived_from<std::exception> Exception>
    void close(const Exception& reason) const noexcept {
        close(std::make_exception_ptr(reason));
    }

    /// Whether it has been closed.
    [[nodiscard]] bool closed() const noexcept { return state_->closed(); }

    /// The number of items in it at this instant.
    [[nodiscard]] std::size_t size() const noexcept { return state_->size(); }

    /// The most that it holds.
    [[nodiscard]] std::size_t capacity() const noexcept { return state_->capacity(); }

private:
    friend detail::access;

    detail::shared_channel<T> state_;
};

}  // namespace cudrive::inline v2
