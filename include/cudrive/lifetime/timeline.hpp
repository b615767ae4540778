#pragma once

#include <cudrive/core/intrusive_list.hpp>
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
#include <utility>

namespace cudrive::inline v2::detail {

/// A stream as those see it that wait for its work. They hold this and not the stream, so that a
/// long-lived buffer does not keep every stream that ever read it. Any thread may use it.
class timeline final : public stream_clock, public list_hook<timeline> {
public:
    timeline(context_state& home, CUstream stream, bool others_own_it) noexcept
        : stream_clock{home, stream}, borrowed{others_own_it}, may_be_captured{others_own_it} {}

    /// A marker after its work so far, which harms no capture. Nothing while one is under way.
    [[nodiscard]] std::optional<marker> mark(const call_site& site) {
        const std::scoped_lock lock{mutex_};
        if (finished() || last_.placed()) return last_.view();
        const context_guard current = context().enter_for(handle(), site);
        if (is_capturing(handle(), site)) return std::nullopt;
        marker fresh = marker::place_event(context(), handle(), site);
        // Another thread may have begun a capture in between, which the event would be in.
        if (is_capturing(handle(), site)) return std::nullopt;
        if (!closed_) return fresh;
        last_ = std::move(fresh);
        return last_.view();
    }

    /// The same, but in a capture that we began on it, a marker after the work before that.
    [[nodiscard]] std::optional<marker> mark_beside_capture(const call_site& site) {
        std::optional<marker> placed = mark(site);
        const std::scoped_lock lock{mutex_};
        if (!placed && captures_ > 0 && before_capture_.placed()) return before_capture_.view();
        return placed;
    }

    /// The id of the capture that it is in, if that is sound.
    [[nodiscard]] std::optional<cuuint64_t> capture_id(const call_site& site) {
        const std::scoped_lock lock{mutex_};
        if (finished() || last_.placed()) return std::nullopt;
        const context_guard current = context().enter_for(handle(), site);
        const capture_info found = capture_of(handle(), site);
        return found.graph != nullptr ? std::optional{found.id} : std::nullopt;
    }

    /// True also if the driver will not say.
    [[nodiscard]] bool may_be_capturing() const noexcept try {
        if (!may_be_captured.load()) return false;
        const call_site site{};
        const context_guard current = context().enter_for(handle(), site);
        return is_capturing(handle(), site);
    } catch (...) {
        return true;
    }

    /// Whether we are about to capture it, or are doing so.
    [[nodiscard]] bool in_our_capture() const noexcept { return captures_ > 0; }

    /// These two surround a capture of ours.
    void begin_capture(const call_site& site) {
        const std::scoped_lock lock{mutex_};
        if (before_capture_.placed()) {
            before_capture_.move_on(handle(), site);
        } else {
            before_capture_ = marker::place_event(context(), handle(), site);
        }
        may_be_captured.store(true);
        ++captures_;
    }

    void end_capture() noexcept { --captures_; }

    /// Says that no more work can come. The next marker is the last, and after it the handle is
    /// left alone: a borrowed stream may then be destroyed.
    void close() noexcept {
        const std::scoped_lock lock{mutex_};
        closed_ = true;
    }

    /// Says that all its work is done, or that nobody will ask.
    void finish() noexcept {
        const std::scoped_lock lock{mutex_};
        finished_.store(true);
    }

    [[nodiscard]] bool finished() const noexcept { return finished_.load(); }

    const bool borrowed;
    unsigned long long id = 0;  ///< the driver's, unless it is borrowed
    /// Until its handle is handed out or it joins a capture, there is no need to ask the driver.
    std::atomic<bool> may_be_captured;
    std::atomic<bool> was_captured{false};
    /// What the `stream` values share. It is valid for whoever has one.
    counted* owner = nullptr;
    /// Shared by each operation on it that uses something revocable, until its work is queued.
    std::shared_mutex queueing;

private:
    std::atomic<bool> finished_{false};
    std::atomic<int> captures_{0};
    std::mutex mutex_;  // keeps the handle valid during a call
    bool closed_ = false;
    marker last_;
    marker before_capture_;
};

}  // namespace cudrive::inline v2::detail
