#pragma once

#include <cudrive/async/channel.hpp>
#include <cudrive/callback/subscription.hpp>
#include <cudrive/core/access.hpp>
#include <cudrive/core/error.hpp>
#include <cudrive/core/error_handler.hpp>
#include <cudrive/core/process.hpp>

#include <concepts>
#include <cstddef>
#include <optional>
#include <source_location>
#include <system_error>
#include <utility>

namespace cudrive::inline v2 {

/// How to make a feed.
struct feed_options {
    /// The default capacity. A feed that outgrows it tells the error handler, once.
    static constexpr std::size_t limit = 1'000'000;

    std::size_t capacity = limit;  ///< how many items it keeps; beyond that, the oldest are dropped
};

/// Callbacks turned into something to await. It collects from its creation, and never blocks
/// whoever delivers. Any thread may use it, and a receiver resumes on its own loop.
template <std::copy_constructible T>
class feed {
public:
    /// `subscribe(callback)` must subscribe that `void(const T&)` callback, and return the
    /// `subscription`.
    template <class Subscribe>
    feed(Subscribe subscribe, feed_options options,
         std::source_location where = std::source_location::current())
        : items_{options.capacity, where},
          source_{subscribe([queue = detail::access::state(items_), where](const T& item) {
              if (queue->overwrite(item) != 1 || queue->capacity() != feed_options::limit) return;
              detail::reporting_errors([&] {
                  detail::refuse(std::errc::no_buffer_space, where, "a feed has ",
                                 feed_options::limit,
                                 " items that nobody has taken, and now drops its oldest");
              });
          })} {}

    feed(feed&&) noexcept = default;

    feed& operator=(feed&& other) noexcept {
        if (this == &other) return *this;
        close();
        items_ = other.items_;
        (void)(source_ = std::move(other.source_));  // nvcc takes the result for nodiscard
        return *this;
    }

    /// Closes it.
    ~feed() { close(); }

    /// `co_await` this for the next item. It gives an empty optional once the feed is closed and
    /// has none left. If the task is stopped it throws `cancelled`, and takes nothing.
    auto next(std::source_location where = std::source_location::current()) const {
        return items_.receive(where);
    }

    /// The next item, if there is one now.
    [[nodiscard]] std::optional<T> try_next() const { return items_.try_receive(); }

    /// Stops collecting. What it holds can still be taken.
    void close() noexcept {
        // One that was moved from has no subscription, and its queue is another feed's.
        if (source_.id() == 0 || !detail::process::self().running()) return;
        source_.reset();
        items_.close();
    }

    /// Whether it has been closed.
    [[nodiscard]] bool closed() const noexcept { return items_.closed(); }

    /// How many items it holds now.
    [[nodiscard]] std::size_t size() const noexcept { return items_.size(); }

    /// The most that it holds.
    [[nodiscard]] std::size_t capacity() const noexcept { return items_.capacity(); }

    /// How many items it has dropped for lack of room.
    [[nodiscard]] std::size_t dropped() const noexcept {
        return detail::access::state(items_)->dropped();
    }

private:
    channel<T> items_;
    subscription source_;
};

}  // namespace cudrive::inline v2
