/// Those who poll a device channel: a receiver, its subscribers' loop, and `close_after`.
#pragma once

#include <cudrive/async/detail/gpu_wait.hpp>
#include <cudrive/async/detail/promise.hpp>
#include <cudrive/async/detail/suspension.hpp>
#include <cudrive/core/error_handler.hpp>
#include <cudrive/lifetime/resource.hpp>
#include <cudrive/notify/detail/message_ring.hpp>

#include <chrono>
#include <concepts>
#include <coroutine>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <memory>
#include <optional>
#include <source_location>
#include <span>
#include <stop_token>
#include <string_view>
#include <utility>
#include <vector>

namespace cudrive::inline v2::detail {

inline constexpr std::string_view receiving = "receiving from a device channel";

/// Up to `most` messages on their way to a receiver. If they never get there, they go back.
template <class Messages>
struct wanted_messages {
    using message = typename Messages::value_type;

    wanted_messages(std::shared_ptr<message_ring<message>> ring, std::size_t at_most) noexcept
        : from{std::move(ring)}, most{at_most} {}
    wanted_messages(const wanted_messages& other) noexcept : from{other.from}, most{other.most} {}
    wanted_messages(wanted_messages&&) = default;  // NOLINT(*-noexcept-move-*): as theirs is
    wanted_messages& operator=(wanted_messages) = delete;

    ~wanted_messages() {
        if (from && !all().empty() && !process::self().threads_lost())
            reporting_errors([&] { from->put_back(all(), taken.place, taken.holds_others); });
    }

    [[nodiscard]] std::span<const message> all() const noexcept {
        if constexpr (requires { taken.messages.has_value(); }) {
            return {taken.messages ? &*taken.messages : nullptr, taken.messages ? 1U : 0U};
        } else {
            return taken.messages;
        }
    }

    /// Delivers them.
    Messages operator()() {
        if (taken.holds_others) from->delivered();
        from.reset();
        return std::move(taken.messages);
    }

    std::shared_ptr<message_ring<message>> from;
    std::size_t most;
    typename message_ring<message>::template run<Messages> taken;
};

/// `Result` is the messages, or is made from a `wanted_messages` for one who may not deliver them.
template <class Messages, class Result = Messages>
class ring_awaiter final : public gpu_wait {
public:
    ring_awaiter(wanted_messages<Messages> wanted, wait_limits limits, std::source_location here)
        : gpu_wait{std::move(limits), here}, wanted_{std::move(wanted)} {}

    ~ring_awaiter() { leave(); }

    Result await_resume() {
        conclude();
        if constexpr (std::same_as<Result, Messages>) {
            return wanted_();
        } else {
            return Result{std::move(wanted_)};
        }
    }

private:
    [[nodiscard]] call_site site() const noexcept {
        return {receiving, wanted_.from->context().ordinal(), where()};
    }

    void prepare() override {
        status = &wanted_.from->context().status();
        status->require_callable(site());
    }

    bool poll() override {
        if (settled() || watched()) return settled();
        status->require_intact(site());
        if (wanted_.from->take(wanted_.taken, wanted_.most)) return true;
        watch_at({{reinterpret_cast<std::uintptr_t>(wanted_.from.get()), {}}});
        return false;
    }

    bool reached() override {
        return wanted_.from->take_or_end(wanted_.taken, wanted_.most, loop().step_began, site());
    }

    void resume() noexcept override { run(); }

    wanted_messages<Messages> wanted_;
};

template <class Messages>
using ring_wait = pending_wait<ring_awaiter<Messages>, wanted_messages<Messages>>;

/// What `as_task` awaits in its place.
template <class Messages>
auto provisionally(ring_wait<Messages>&& wait) {
    return std::move(wait).template with_awaiter<ring_awaiter<Messages, deferred<Messages>>>();
}

/// A coroutine that nobody owns. Not being a task, it runs on the background loop.
struct detached {
    struct promise_type {
        detached get_return_object() noexcept { return {}; }  // NOLINT(*-to-static)
        static std::suspend_never initial_suspend() noexcept { return {}; }
        static std::suspend_never final_suspend() noexcept { return {}; }
        void return_void() noexcept {}  // nvcc 13.0 crashes on a static one
        static void unhandled_exception() noexcept { report_unseen(std::current_exception()); }
    };
};

/// Gives the messages to the subscribers, until the end or `stop`. One that none of them has heard
/// stays in the channel, and in its place for whoever receives next.
template <class T>
detached deliver(std::shared_ptr<message_ring<T>> from, std::stop_token stop,
                 std::source_location where) {
    using one = wanted_messages<std::optional<T>>;
    for (;;) {
        one wanted{from, 1};
        wanted.taken.holds_others = true;
        ring_awaiter<std::optional<T>, one> wait{std::move(wanted), {{}, stop}, where};
        one next = co_await wait;
        if (next.all().empty()) co_return;
        bool heard = false;
        from->subscribers.notify(next.all().front(), &heard);
        if (heard) (void)next();
    }
}

/// Sees to a `close_after` while nobody is receiving, since kernels may be waiting for it.
class pending_close final : public resource {
public:
    explicit pending_close(const std::shared_ptr<ring_state>& ring)
        : resource{*ring->context().device, release_mode::at_once}, ring_{ring} {}

private:
    readiness poll() noexcept override {
        const std::shared_ptr<ring_state> ring = ring_.lock();
        if (!ring || ring->context().status().winding_up() || ring->context().status().was_reset())
            return readiness::ready;
        const call_site site{"closing a device channel", ring->context().ordinal(),
                             std::source_location::current()};
        readiness state = readiness::ready;  // after a failure too
        reporting_errors([&] {
            if (!ring->ended(std::chrono::steady_clock::now(), site)) state = readiness::postponed;
        });
        return state;
    }

    std::weak_ptr<ring_state> ring_;
};

}  // namespace cudrive::inline v2::detail
