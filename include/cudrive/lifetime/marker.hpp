#pragma once

#include <cudrive/driver/call_site.hpp>
#include <cudrive/driver/context_state.hpp>
#include <cudrive/driver/guards.hpp>
#include <cudrive/driver/word_pool.hpp>

#include <cuda.h>

#include <utility>

namespace cudrive::inline v2::detail {

/// A point in a stream, which the host can ask about without waiting. It may be dropped before
/// the stream gets there. Whoever places one sees to the current context and to captures.
class marker {
public:
    /// One that is not placed, and counts as reached.
    marker() = default;

    /// Places the cheapest marker that the device supports: a host word, or else an event.
    static marker place(context_state& owner, CUstream stream, const call_site& site) {
        if (owner.uses_words()) {
            owner.private_stream(site);  // now, since a failed context can create none
            host_word& word = owner.words().take(owner.root(), site);
            const CUresult result = try_call(cu::StreamWriteValue32, stream, word.address, 1, 0);
            if (result == CUDA_SUCCESS) return {&owner, &word, nullptr};

            owner.words().give_back(word, false);
            if (result != CUDA_ERROR_NOT_SUPPORTED && cu::StreamWriteValue32.available()) {
                site.fail(cu::StreamWriteValue32, result);
            }
            owner.stop_using_words();
        }
        return place_event(owner, stream, site);
    }

    [[gnu::noinline]] static marker place_event(context_state& owner, CUstream stream,
                                                const call_site& site) {
        marker placed;
        placed.move_to(owner, stream, site);
        return placed;
    }

    /// Watches an event that is someone else's.
    static marker at(CUevent event) noexcept { return {nullptr, nullptr, event}; }

    marker(marker&& other) noexcept { swap(other); }

    marker& operator=(marker other) noexcept {
        swap(other);
        return *this;
    }

    ~marker() {
        if (owner_ != nullptr) give_back();
    }

    [[nodiscard]] bool placed() const noexcept { return word_ != nullptr || event_ != nullptr; }

    /// The same event, for as long as this one lasts.
    [[nodiscard]] marker view() const noexcept { return at(event_); }

    /// Whether the stream has got there. An event throws if its context has failed; a word just
    /// stays unwritten, so ask `silent_context()` too from time to time.
    [[nodiscard]] bool reached(const call_site& site) const {
        if (word_ != nullptr) return word_->written();
        const relaxed_capture relaxed;
        return !placed() || site.query(cu::EventQuery, event_);
    }

    // The next three need it to be an event.

    /// Places it, or moves it, at the end of `stream`.
    void move_to(context_state& owner, CUstream stream, const call_site& site) {
        if (!placed()) *this = {&owner, nullptr, owner.take_event(site)};
        site.call(cu::EventRecord, event_, stream);
    }

    /// Blocks until it is reached.
    void synchronize(const call_site& site) const {
        const relaxed_capture relaxed;
        if (placed()) site.call(cu::EventSynchronize, event_);
    }

    /// Makes later work in `stream` wait for it.
    void hold_up(CUstream stream, const call_site& site) const {
        if (placed()) site.call(cu::StreamWaitEvent, stream, event_, 0);
    }

    /// The context whose failure this marker would not report; null if it would.
    [[nodiscard]] context_state* silent_context() const noexcept {
        return word_ != nullptr ? owner_ : nullptr;
    }

private:
    marker(context_state* owner, host_word* word, CUevent event) noexcept
        : owner_{owner}, word_{word}, event_{event} {}

    void give_back() noexcept {
        if (!owner_->status().intact()) return;
        if (word_ != nullptr) return owner_->words().give_back(*word_, !word_->written());
        owner_->give_back(event_);
    }

    void swap(marker& other) noexcept {
        std::swap(owner_, other.owner_);
        std::swap(word_, other.word_);
        std::swap(event_, other.event_);
    }

    context_state* owner_ = nullptr;
    host_word* word_ = nullptr;
    CUevent event_ = nullptr;
};

}  // namespace cudrive::inline v2::detail
