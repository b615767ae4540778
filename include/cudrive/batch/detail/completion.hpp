#pragma once

#include <cudrive/async/detail/gpu_wait.hpp>
#include <cudrive/batch/detail/signal_board.hpp>
#include <cudrive/driver/call_site.hpp>
#include <cudrive/lifetime/counted.hpp>
#include <cudrive/lifetime/marker.hpp>
#include <cudrive/lifetime/recording.hpp>
#include <cudrive/lifetime/stream_operation.hpp>

#include <chrono>
#include <cstdint>

namespace cudrive::inline v2::detail {

/// Tells when some work is done: by a word that its graph sets, or else by an event after it.
class completion {
public:
    /// For no work.
    completion() = default;

    /// For the latest launch that `word` counts. `before` was taken ahead of that.
    completion(const stream_operation& op, const signal_word& word,
               stream_clock::point before) noexcept
        : end{before}, stream_{&op.line()}, word_{word} {}

    /// For the work that is in the stream now.
    [[gnu::noinline]] explicit completion(const stream_operation& op)
        : end{op.line().now()}, stream_{&op.line()}, event_{make_ref<recorded_event>(op)} {}

    explicit operator bool() const noexcept { return word_.word != nullptr || event_; }

    /// What can be told without the driver.
    [[nodiscard]] bool surely_pending() const noexcept {
        return word_.word != nullptr && !word_.has_reached(word_.launched);
    }

    /// Needs relaxed capture mode. `asking` is the same for all of one waiter's calls.
    [[nodiscard]] bool reached(event_query& asking, const call_site& site) const {
        if (!event_) return !surely_pending();
        asking.stream = stream_;
        return asking(event_->at.handle(), site);
    }

    /// For a waiter, after a look that found it pending.
    void throw_if_failed(context_state& in, std::chrono::steady_clock::time_point now,
                         const call_site& site) const {
        if (!event_) check_for_fault(in, now, site, [this] { return stream_.lock(); });
    }

    [[nodiscard]] recording place() const noexcept {
        if (event_) return event_->place;
        return {{reinterpret_cast<std::uintptr_t>(word_.word), {}}, word_.launched};
    }

    stream_clock::point end;

private:
    struct recorded_event final : counted {
        explicit recorded_event(const stream_operation& op)
            : at{op.context(), op.stream(), op}, place{recording::next_on(op.line(), op)} {}

        marker at;
        recording place;
    };

    weak_ref<timeline> stream_;
    signal_word word_;
    ref<recorded_event> event_;
};

}  // namespace cudrive::inline v2::detail
