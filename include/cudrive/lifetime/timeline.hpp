#pragma once

#include <cudrive/core/scope_guard.hpp>
#include <cudrive/core/spin_lock.hpp>
#include <cudrive/driver/call_site.hpp>
#include <cudrive/driver/context_state.hpp>
#include <cudrive/driver/guards.hpp>
#include <cudrive/lifetime/counted.hpp>
#include <cudrive/lifetime/marker.hpp>
#include <cudrive/lifetime/stream_clock.hpp>

#include <cuda.h>

#include <atomic>
#include <mutex>
#include <optional>
#include <shared_mutex>

namespace cudrive::inline v2::detail {

/// A stream as those see it that wait for its work. They hold this and not the stream, so that a
/// long-lived buffer does not keep every stream that ever read it. Any thread may use it.
///
/// While it is settled, its last marker follows all the work that anyone waits for, and its handle
/// is left alone. So a borrowed stream may then be destroyed.
class timeline final : public stream_clock {
public:
    timeline(context_state& home, CUstream stream, bool others_own_it) noexcept
        : stream_clock{home, stream},
          borrowed{others_own_it},
          may_be_captured{borrowed},
          settled_{borrowed} {}

    /// A marker after its work so far, which harms no capture. Nothing while one is under way.
    [[nodiscard]] std::optional<marker> mark(const call_site& site) {
        const std::scoped_lock lock{mutex_};
        if (settled_.load() || (closed_ && try_settling(site))) return last_.view();
        marker fresh;
        if (closed_ || !try_placing(fresh, site)) return std::nullopt;
        return fresh;
    }

    /// The same, but in a capture that we began on it, a marker after the work before that.
    [[nodiscard]] std::optional<marker> mark_beside_capture(const call_site& site) {
        std::optional<marker> placed = mark(site);
        if (!placed && in_our_capture()) return before_capture_.view();
        return placed;
    }

    /// Settles a borrowed one, unless work is being queued or captured just now.
    void settle(const call_site& site) {
        const std::unique_lock idle{queueing, std::try_to_lock};
        const std::scoped_lock lock{mutex_};
        const bool followed = !settled_.load() && !unique();
        if (!idle || closed_ || !(followed || was_captured.load())) return;
        if (try_settling(site)) was_captured.store(false);
    }

    /// Says that a stream which is still there may have more work. The caller has queued that
    /// already, or shares `queueing`.
    void unsettle() noexcept { settled_.store(false, std::memory_order_release); }

    /// The id of the capture that it is in, if that is sound.
    [[nodiscard]] std::optional<cuuint64_t> capture_id(const call_site& site) {
        const std::scoped_lock lock{mutex_};
        if (closed_ && settled_.load()) return std::nullopt;
        const context_guard current = context().enter_for(handle(), site);
        const capture_info found = capture_of(handle(), site);
        return found.graph != nullptr ? std::optional{found.id} : std::nullopt;
    }

    /// Keeps our captures from beginning on it. The lock is empty if any may be under way.
    [[nodiscard]] std::unique_lock<spin_lock> outside_capture() noexcept try {
        std::unique_lock lock{mutex_};
        if (!may_be_captured.load()) return lock;
        const call_site site{};
        const context_guard current = context().enter_for(handle(), site);
        if (in_our_capture() || is_capturing(handle(), site)) return {};
        return lock;
    } catch (...) {
        return {};
    }

    /// Whether we are about to capture it, or are doing so.
    [[nodiscard]] bool in_our_capture() const noexcept { return captures_.load() > 0; }

    /// These two surround a capture of ours.
    void begin_capture(const call_site& site) {
        const std::scoped_lock lock{mutex_};
        before_capture_.move_to(context(), handle(), site);
        may_be_captured.store(true);
        ++captures_;
    }

    void end_capture() noexcept { --captures_; }

    /// Makes its later work wait for `event`, which may have it join that event's capture.
    void wait_for(CUevent event, const call_site& site) {
        const std::scoped_lock lock{mutex_};
        site.call(cu::StreamWaitEvent, handle(), event, 0);
        if (!is_capturing(handle(), site)) return;
        may_be_captured.store(true);
        was_captured.store(true);
    }

    /// Says that no more work can come, so that the next marker settles it for good.
    void close() noexcept {
        const std::scoped_lock lock{mutex_};
        closed_ = true;
    }

    /// Says that all its work is done, or that nobody will ask.
    void finish() noexcept {
        const std::scoped_lock lock{mutex_};
        settled_.store(true);
        finished_.store(true);
    }

    [[nodiscard]] bool finished() const noexcept { return finished_.load(); }

    const bool borrowed;
    /// Until its handle is handed out or it joins a capture, there is no need to ask the driver.
    std::atomic<bool> may_be_captured;
    std::atomic<bool> was_captured{false};
    unsigned long long id = 0;  ///< the driver's, unless it is borrowed
    /// What the `stream` values share. It is valid for whoever has one.
    counted* owner = nullptr;
    /// Shared by an operation that uses something on a borrowed stream, or something revocable on
    /// any, until its work is queued.
    std::shared_mutex queueing;

private:
    // The driver may crash if an event is recorded just as the stream enters a capture.
    bool try_placing(marker& at, const call_site& site) {
        if (in_our_capture()) return false;
        const context_guard current = context().enter_for(handle(), site);
        if (is_capturing(handle(), site)) return false;
        at.move_to(context(), handle(), site);
        // Other code may have begun a capture in between, which the event would be in.
        return !is_capturing(handle(), site);
    }

    // The flag is set first, so that it cannot undo an `unsettle` for later work.
    bool try_settling(const call_site& site) {
        bool placed = false;
        settled_.store(true);
        const scope_exit undo{[&] {
            if (!placed) unsettle();
        }};
        return placed = try_placing(last_, site);
    }

    std::atomic<bool> settled_;
    std::atomic<bool> finished_{false};
    std::atomic<int> captures_{0};
    spin_lock mutex_;  // keeps the handle valid, and out of our captures, during a call
    bool closed_ = false;
    marker last_;
    marker before_capture_;
};

}  // namespace cudrive::inline v2::detail
