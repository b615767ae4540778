#pragma once

#include <cudrive/driver/call_site.hpp>
#include <cudrive/driver/context_state.hpp>
#include <cudrive/driver/guards.hpp>

#include <cuda.h>

#include <utility>

namespace cudrive::inline v2::detail {

/// A point in a stream, which the host can ask about without waiting. It may be dropped before
/// the stream gets there. Whoever places one sees to the current context and to captures.
///
/// It is an event, since that takes no room in the stream. A write to a word of host memory is
/// quicker to see, but holds one of the GPU's few hardware queues until the work before it ends.
class marker {
public:
    /// One that is not placed, and counts as reached.
    marker() = default;

    /// One at the end of `stream`.
    marker(context_state& owner, CUstream stream, const call_site& site) : marker{} {
        move_to(owner, stream, site);
    }

    marker(marker&& other) noexcept { swap(other); }

    marker& operator=(marker other) noexcept {
        swap(other);
        return *this;
    }

    ~marker() {
        if (owner_ != nullptr && owner_->status().intact()) owner_->give_back(event_);
    }

    [[nodiscard]] bool placed() const noexcept { return event_ != nullptr; }
    [[nodiscard]] CUevent handle() const noexcept { return event_; }

    /// Where it was placed. A view does not know.
    [[nodiscard]] context_state& context() const noexcept { return *owner_; }

    /// The same point, for as long as this one lasts.
    [[nodiscard]] marker view() const noexcept {
        marker same;
        same.event_ = event_;
        return same;
    }

    /// Whether the stream has got there. Throws if its context has failed.
    [[nodiscard]] bool reached(const call_site& site) const {
        const relaxed_capture relaxed;
        return !placed() || site.query(cu::EventQuery, event_);
    }

    /// Places it, or moves it, at the end of `stream`.
    void move_to(context_state& owner, CUstream stream, const call_site& site) {
        if (!placed()) {
            event_ = owner.take_event(site);
            owner_ = &owner;
        }
        site.call(cu::EventRecord, event_, stream);
    }

    /// Blocks until it is reached.
    void synchronize(const call_site& site) const {
        const relaxed_capture relaxed;
        if (placed()) site.call(cu::EventSynchronize, event_);
    }

private:
    void swap(marker& other) noexcept {
        std::swap(owner_, other.owner_);
        std::swap(event_, other.event_);
    }

    context_state* owner_ = nullptr;
    CUevent event_ = nullptr;
};

}  // namespace cudrive::inline v2::detail
