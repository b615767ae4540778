#pragma once

#include <cudrive/async/background_loop.hpp>
#include <cudrive/async/detail/suspension.hpp>
#include <cudrive/callback/subscription.hpp>
#include <cudrive/core/access.hpp>
#include <cudrive/core/gpu_copyable.hpp>
#include <cudrive/driver/operation.hpp>
#include <cudrive/gpu/context.hpp>
#include <cudrive/gpu/device.hpp>
#include <cudrive/gpu/host_call.hpp>
#include <cudrive/gpu/stream.hpp>
#include <cudrive/lifetime/use.hpp>
#include <cudrive/notify/detail/message_ring.hpp>
#include <cudrive/notify/detail/ring_waits.hpp>
#include <cudrive/notify/device_sender.hpp>

#include <chrono>
#include <concepts>
#include <cstddef>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <source_location>
#include <stop_token>
#include <string_view>
#include <system_error>
#include <type_traits>
#include <utility>
#include <vector>

namespace cudrive::inline v2 {

/// How to make a device channel.
struct device_channel_options {
    static constexpr std::size_t largest_capacity = std::size_t{1} << 28U;  ///< in messages
    static constexpr std::size_t largest_message = 4096;                    ///< in bytes

    std::size_t capacity = 1024;  ///< how many messages it holds; at least one
};

/// A bounded queue from running kernels to the host. A kernel on its device takes it as a
/// `device_sender<T>`. Copies share the queue, and any thread may use it. Dropping the last copy
/// closes it, and its memory lasts as long as the work that uses it.
template <class T>
    requires is_gpu_copyable<T> && std::is_object_v<T> && std::same_as<T, std::decay_t<T>>
class device_channel {
    static_assert(sizeof(T) <= device_channel_options::largest_message && alignof(T) <= 256,
                  "cudrive: a message has at most 4,096 bytes, and is aligned to at most 256");

public:
    /// An open channel. It never waits for the GPU.
    explicit device_channel(const device& gpu, device_channel_options options = {},
                            std::source_location where = std::source_location::current()) {
        detail::context_state& home = detail::primary_of(gpu, where);
        const detail::operation op{home, "making a device channel", where};
        if (options.capacity == 0 || options.capacity > options.largest_capacity) {
            op.refuse(std::errc::invalid_argument, "its capacity must be from 1 to ",
                      options.largest_capacity, ", not ", options.capacity);
        }
        // What only serves it has a share of the ring, and not of this.
        const auto ring = std::make_shared<detail::message_ring<T>>(home, options.capacity, op);
        ring_ = {ring.get(), [kept = ring](auto* dropped) mutable {
                     dropped->close();
                     kept.reset();
                 }};
    }

    /// Moving copies too, so that no channel is ever empty of its queue.
    device_channel(const device_channel&) = default;
    device_channel& operator=(const device_channel&) = default;
    ~device_channel() = default;

    /// `co_await` this for the next message. It gives an empty optional once the channel is closed
    /// and has none left; if the GPU has failed, it then throws. If the task is stopped it throws
    /// `cancelled`, and takes nothing.
    auto receive(std::source_location where = std::source_location::current()) const {
        return detail::ring_wait<std::optional<T>>{{ring_, 1}, {}, where};
    }

    /// The same for a vector of up to `most`, which is far faster for each. It waits only for the
    /// first, and is empty only at the end.
    auto receive_many(std::size_t most = 4096,
                      std::source_location where = std::source_location::current()) const {
        if (most == 0) {
            detail::refuse(std::errc::invalid_argument, where,
                           "receive_many must take at least one message");
        }
        return detail::ring_wait<std::vector<T>>{{ring_, most}, {}, where};
    }

    /// The next message, if there is one now. If the GPU has failed, it throws after the last.
    [[nodiscard]] std::optional<T> try_receive(
        std::source_location where = std::source_location::current()) const {
        const detail::operation op = begin(detail::receiving, where);
        typename detail::message_ring<T>::template run<std::optional<T>> taken;
        ring_->take_or_end(taken, 1, std::chrono::steady_clock::now(), op);
        return taken.messages;
    }

    /// Calls `callback` with each message, in order, on the background loop: it may call CUDA, and
    /// should not block. All subscribers hear the same messages, and together they count as one
    /// receiver. A fault goes to the error handler.
    template <class Callback>
        requires std::invocable<std::decay_t<Callback>&, const T&>
    subscription subscribe(Callback&& callback,
                           std::source_location where = std::source_location::current()) const {
        ring_->context().status().require_intact(site("subscribing to a device channel", where));
        (void)background_loop(where);
        std::unique_lock lock{ring_->subscribing};
        std::shared_ptr<std::stop_source> audience = ring_->audience.lock();
        const bool first = !audience;
        if (first) {
            audience = {new std::stop_source, [](std::stop_source* gone) {
                            if (!detail::process::self().threads_lost()) gone->request_stop();
                            delete gone;
                        }};
            ring_->audience = audience;
        }
        lock.unlock();
        subscription added =
            ring_->subscribers.subscribe([audience, hear = std::forward<Callback>(callback)](
                                             const T& message, bool* heard) mutable {
                *heard = true;
                std::invoke(hear, message);
            });
        if (first) detail::deliver(ring_->shared_from_this(), audience->get_token(), where);
        return added;
    }

    /// Turns away all senders, the waiting ones too. What it holds can be received.
    void close() const noexcept { ring_->close(); }

    /// Closes it once the work that is in `on` now is done. That can be asked for once. Under
    /// capture, it becomes a `host_call`.
    void close_after(const stream& on,
                     std::source_location where = std::source_location::current()) const {
        const std::shared_ptr<detail::ring_state> ring = ring_->shared_from_this();
        detail::stream_operation op{detail::timeline_of(on), "closing a device channel", where};
        if (op.capturing()) return host_call(on, [ring] { ring->close(); }, where);
        if (op.line().per_thread())
            op.refuse(std::errc::invalid_argument,
                      "no other thread can reach the per-thread stream");
        ring->close_after(op);
        (void)detail::make_ref<detail::pending_close>(ring);  // dropping it has it polled
    }

    /// Whether it has been closed, or the GPU has failed.
    [[nodiscard]] bool closed(std::source_location where = std::source_location::current()) const {
        return ring_->ended(std::chrono::steady_clock::now(),
                            begin("asking about a device channel", where));
    }

    /// The most that it holds.
    [[nodiscard]] std::size_t capacity() const noexcept { return ring_->capacity; }

    /// Its sender, to put in a struct or pass to a raw call. That is like a bare pointer: tell of
    /// such work with `used_on`, before queueing it.
    [[nodiscard]] device_sender<T> native() const noexcept {
        return detail::access::make<device_sender<T>>(ring_->for_sender());
    }

    /// Counts as a use on `other`, for work that gets only its `native()` sender.
    void used_on(const stream& other,
                 std::source_location where = std::source_location::current()) const {
        detail::use_unseen(used_resource(), detail::timeline_of(other), where);
    }

private:
    friend detail::access;

    [[nodiscard]] detail::resource* used_resource() const noexcept { return ring_->memory(); }

    [[nodiscard]] detail::call_site site(std::string_view doing,
                                         std::source_location where) const noexcept {
        return {doing, ring_->context().ordinal(), where};
    }

    // A kernel that this thread's batch has listed may be what it waits for.
    detail::operation begin(std::string_view doing, std::source_location where) const {
        ring_->context().status().require_callable(site(doing, where));
        detail::submit_own_batches();
        return {*ring_->context().device, doing, where};
    }

    std::shared_ptr<detail::message_ring<T>> ring_;
};

}  // namespace cudrive::inline v2
