#pragma once

#include <cudrive/core/error.hpp>
#include <cudrive/core/error_handler.hpp>
#include <cudrive/driver/call_site.hpp>
#include <cudrive/driver/context_state.hpp>
#include <cudrive/driver/guards.hpp>
#include <cudrive/lifetime/marker.hpp>

#include <cuda.h>

#include <cstdint>
#include <exception>
#include <source_location>
#include <utility>

namespace cudrive::inline v2::detail {

/// How far something is from being safe to release. Of several, the greatest counts.
enum class readiness : std::uint8_t {
    ready,
    waiting,    ///< for the GPU
    postponed,  ///< until a capture ends
    unknowable  ///< the driver will not say, so the only safe course is to leak
};

/// Learns that the work now in a stream is done, on any thread, and with no harm to a capture that
/// may begin at any moment. It places an event, since a captured word would be a node in the graph.
class fence {
public:
    fence(context_state& owner, CUstream stream) noexcept : owner_{&owner}, stream_{stream} {}

    [[nodiscard]] CUstream stream() const noexcept { return stream_; }

    /// Until it is placed, each poll needs the stream to exist.
    [[nodiscard]] bool needs_stream() const noexcept { return !passed_ && !marker_.placed(); }

    readiness poll() noexcept {
        try {
            return passed_ ? readiness::ready : advance();
        } catch (const error& failure) {
            passed_ = failure.context_lost();  // it runs nothing any more
            return passed_ ? readiness::ready : retry();
        } catch (...) {
            return retry();
        }
    }

private:
    static constexpr int max_failures = 3;

    readiness advance() {
        const call_site site{"ordering a release after a stream's work", owner_->ordinal(),
                             std::source_location::current()};
        if (!marker_.placed()) {
            const context_guard current = owner_->enter_for(stream_, site);
            if (is_capturing(stream_, site)) return readiness::postponed;
            marker fresh = marker::place_event(*owner_, stream_, site);
            // Another thread may have begun a capture in between, which the event would be in.
            if (is_capturing(stream_, site)) return readiness::postponed;
            marker_ = std::move(fresh);
        }
        passed_ = marker_.reached(site);
        return passed_ ? readiness::ready : readiness::waiting;
    }

    // Call it inside a catch block.
    readiness retry() noexcept {
        marker_ = {};
        if (++failures_ < max_failures) return readiness::waiting;
        report(std::current_exception());
        return readiness::unknowable;
    }

    context_state* owner_;
    CUstream stream_;
    marker marker_;
    int failures_ = 0;
    bool passed_ = false;
};

}  // namespace cudrive::inline v2::detail
