#pragma once

#include <cudrive/completion/call_site.hpp>
#include <cudrive/completion/calls.hpp>
#include <cudrive/completion/event_pool.hpp>
#include <cudrive/completion/guards.hpp>
#include <cudrive/completion/lifeline.hpp>
#include <cudrive/completion/publish.hpp>
#include <cudrive/completion/word_pool.hpp>

#include <cuda.h>

#include <atomic>
#include <source_location>
#include <string_view>

namespace cudrive::inline v1::detail {

/// What one context needs for learning that its work is done.
class tracker {
public:
    tracker(const lifeline& driver, CUcontext context, CUcontext root, int ordinal) noexcept
        : life_{&driver}, context_{context}, root_{root}, ordinal_{ordinal} {}

    [[nodiscard]] const lifeline& life() const noexcept { return *life_; }
    [[nodiscard]] CUcontext handle() const noexcept { return context_; }
    [[nodiscard]] int ordinal() const noexcept { return ordinal_; }

    /// The context to make current for memory, events and code: this one, unless it is green. Only
    /// one thread at a time may have a green one current, so its primary context stands in.
    [[nodiscard]] CUcontext root() const noexcept { return root_; }

    /// Begins an operation, or throws if this thread may not call the driver now.
    [[nodiscard]] call_site begin(std::string_view doing, std::source_location where) const {
        const call_site site{doing, ordinal_, where};
        life_->require_callable(site);
        return site;
    }

    /// Makes this context current if `stream` needs that, as only the default streams do.
    context_guard enter_for(CUstream stream, const call_site& site) const {
        return {is_default_stream(stream) ? context_ : nullptr, site};
    }

    /// A new stream of `root()`, for the caller to destroy.
    [[nodiscard]] CUstream make_stream(const call_site& site) const {
        const context_guard current{root_, site};
        CUstream stream = nullptr;
        site.call(cu::StreamCreateWithPriority, &stream, CU_STREAM_NON_BLOCKING, 0);
        return stream;
    }

    /// A stream that never has long work on it. Querying it shows whether the context has failed,
    /// and touches no stream that the program may be capturing.
    CUstream private_stream(const call_site& site) {
        return publish_once(private_stream_, [&] { return make_stream(site); }, cu::StreamDestroy);
    }

    word_pool& words() noexcept { return words_; }
    event_pool& events() noexcept { return events_; }

    /// True until a stream has refused to write a word.
    [[nodiscard]] bool uses_words() const noexcept { return uses_words_.load(); }
    void stop_using_words() noexcept { uses_words_.store(false); }

    void retire() noexcept {
        words_.retire();
        events_.retire();
        if (CUstream stream = private_stream_.load()) cu::StreamDestroy(stream);
    }

private:
    const lifeline* life_;
    CUcontext context_;
    CUcontext root_;
    int ordinal_;
    std::atomic<bool> uses_words_{true};
    std::atomic<CUstream> private_stream_{nullptr};
    word_pool words_;
    event_pool events_;
};

}  // namespace cudrive::inline v1::detail
