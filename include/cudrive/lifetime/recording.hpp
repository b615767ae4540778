#pragma once

#include <cudrive/core/os/process.hpp>
#include <cudrive/driver/call_site.hpp>
#include <cudrive/lifetime/timeline.hpp>

#include <cstdint>

namespace cudrive::inline v2::detail {

/// Names a series of events that are reached in order: those that one thread recorded on one
/// stream. Between threads, only the driver knows the order. Anything else is a series of its own.
struct lane_key {
    std::uint64_t source = 0;  ///< a stream's id, which no other has, or a live object's address
    os::thread_id thread{};    ///< none for an object

    friend bool operator==(const lane_key&, const lane_key&) = default;
};

/// The place of one event in its series.
struct recording {
    /// For an event that this thread records on `line` before any other.
    static recording next_on(timeline& line, const call_site& site) {
        return {{line.driver_id(site), os::this_thread()}, ++line.context().clock};
    }

    lane_key lane{};
    std::uint64_t order = 0;
};

}  // namespace cudrive::inline v2::detail
