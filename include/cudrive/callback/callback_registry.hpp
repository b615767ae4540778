#pragma once

#include <cudrive/callback/subscriber_list.hpp>
#include <cudrive/callback/subscription.hpp>
#include <cudrive/core/access.hpp>
#include <cudrive/core/error_handler.hpp>
#include <cudrive/core/immovable.hpp>

#include <array>
#include <atomic>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <type_traits>
#include <utility>

namespace cudrive::inline v2 {

namespace detail {

/// Threads subscribe to different lists, so that they do not fight over one lock.
inline constexpr std::size_t subscriber_lists = 16;

inline std::size_t this_threads_list() noexcept {
    static constinit std::atomic<std::size_t> threads{0};
    static thread_local const std::size_t mine = threads++ % subscriber_lists;
    return mine;
}

}  // namespace detail

/// A set of callbacks that any threads may subscribe to, unsubscribe from and notify at once,
/// from inside those callbacks too. No lock is held while one runs or is destroyed.
template <class... Args>
class callback_registry : detail::immovable {
public:
    /// With no callbacks.
    callback_registry() {
        for (std::size_t i = 0; i < detail::subscriber_lists; ++i) {
            (*lists_)[i] =
                std::make_shared<detail::subscriber_list>(i + 1, detail::subscriber_lists);
        }
    }

    /// Subscribes `callback`, which may be move-only, in constant time. Several threads that notify
    /// call it at the same time.
    template <class Callback>
        requires std::invocable<std::decay_t<Callback>&, const Args&...>
    subscription subscribe(Callback&& callback) {
        std::shared_ptr<detail::subscriber> added =
            std::make_shared<holder<std::decay_t<Callback>>>(std::forward<Callback>(callback));
        // A copy, since another thread may call the callback at once, and it may destroy `*this`.
        std::shared_ptr<detail::subscriber_list> list = (*lists_)[detail::this_threads_list()];
        list->add(added);
        return detail::access::make<subscription>(std::move(list), std::move(added));
    }

    /// Calls, once and on this thread, each callback that is subscribed throughout; those that one
    /// thread subscribed, in that order. Their exceptions go to the error handler. No allocation.
    void notify(const Args&... args) const noexcept {
        const std::shared_ptr<const table> lists = lists_;  // a callback may destroy the registry
        std::array<std::uint64_t, detail::subscriber_lists> last{};
        for (std::size_t i = 0; i < last.size(); ++i) last[i] = (*lists)[i]->newest();
        for (std::size_t i = 0; i < last.size(); ++i) {
            if (last[i] == 0) continue;
            (*lists)[i]->for_each(last[i], [&](detail::subscriber& each) {
                detail::reporting_errors([&] { static_cast<callable&>(each).invoke(args...); });
            });
        }
    }

private:
    struct callable : detail::subscriber {
        virtual void invoke(const Args&... args) = 0;
    };

    template <class Callback>
    struct holder final : callable {
        explicit holder(Callback from) : callback{std::move(from)} {}

        // NOLINTNEXTLINE(bugprone-unchecked-optional-access): no call begins once it is cancelled
        void invoke(const Args&... args) override { std::invoke(*callback, args...); }
        void destroy_callable() noexcept override { callback.reset(); }

        std::optional<Callback> callback;
    };

    using table = std::array<std::shared_ptr<detail::subscriber_list>, detail::subscriber_lists>;

    std::shared_ptr<table> lists_ = std::make_shared<table>();
};

}  // namespace cudrive::inline v2
