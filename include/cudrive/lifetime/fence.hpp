#pragma once

#include <cudrive/core/error.hpp>
#include <cudrive/core/error_handler.hpp>
#include <cudrive/driver/call_site.hpp>
#include <cudrive/lifetime/marker.hpp>
#include <cudrive/lifetime/readiness.hpp>
#include <cudrive/lifetime/timeline.hpp>

#include <exception>
#include <optional>
#include <source_location>
#include <utility>

namespace cudrive::inline v2::detail {

/// Learns that the work in a stream at its first poll is done, on any thread, and with no harm to a
/// capture. It places an event, since a captured word would be a node in the graph.
class fence {
public:
    /// `line` is the same each time.
    readiness poll(timeline& line) noexcept {
        try {
            return passed_ ? readiness::ready : advance(line);
        } catch (const error& failure) {
            passed_ = failure.context_lost();  // it runs nothing any more
            return passed_ ? readiness::ready : retry();
        } catch (...) {
            return retry();
        }
    }

private:
    static constexpr int max_failures = 3;

    readiness advance(timeline& line) {
        const call_site site{"ordering a release after a stream's work", line.context().ordinal(),
                             std::source_location::current()};
        if (!marker_.placed()) {
            std::optional<marker> placed = line.mark(site);
            if (!placed) return readiness::postponed;
            marker_ = std::move(*placed);
        }
        passed_ = line.finished() || marker_.reached(site);
        return passed_ ? readiness::ready : readiness::waiting;
    }

    // Call it inside a catch block.
    readiness retry() noexcept {
        if (++failures_ < max_failures) return readiness::waiting;
        report(std::current_exception());
        return readiness::unknowable;
    }

    marker marker_;
    int failures_ = 0;
    bool passed_ = false;
};

}  // namespace cudrive::inline v2::detail
