/// Ranges and names for Nsight Systems and other profilers. It needs NVIDIA's `nvtx3` headers, and
/// links to nothing.
#pragma once

#include <cudrive/core/error.hpp>
#include <cudrive/core/process.hpp>
#include <cudrive/gpu/stream.hpp>
#include <cudrive/lifetime/stream_operation.hpp>

#include <nvtx3/nvToolsExt.h>
#include <nvtx3/nvToolsExtCuda.h>

#include <algorithm>
#include <array>
#include <source_location>
#include <string_view>
#include <utility>

namespace cudrive::inline v2 {

/// A labelled stretch of the host's time in a profiler. It belongs to no thread and need not nest,
/// so it may live across `co_await`, and end on another thread.
class [[nodiscard]] nvtx_range {
public:
    /// One that has ended.
    nvtx_range() noexcept = default;

    /// Starts it. The label is plain text, and need not outlive this call.
    explicit nvtx_range(const char* label) noexcept
        : id_{nvtxRangeStartA(label != nullptr ? label : "")}, open_{true} {}

    /// The same for text that has no terminator. That is copied, to the heap from 256 bytes, and a
    /// zero byte in it shows as `?`.
    explicit nvtx_range(std::string_view label) : id_{start(label)}, open_{true} {}

    nvtx_range(nvtx_range&& other) noexcept
        : id_{other.id_}, open_{std::exchange(other.open_, false)} {}

    /// Ends this one, then takes over `other`.
    nvtx_range& operator=(nvtx_range&& other) noexcept {
        if (this == &other) return *this;
        end();
        id_ = other.id_;
        open_ = std::exchange(other.open_, false);
        return *this;
    }

    /// Calls `end()`.
    ~nvtx_range() { end(); }

    /// Ends it, unless it has ended.
    void end() noexcept {
        // A profiler's state is no safer than the driver's during exit, or after a fork.
        if (std::exchange(open_, false) && detail::process::self().running()) nvtxRangeEnd(id_);
    }

private:
    static nvtxRangeId_t start(std::string_view label) {
        std::array<char, 256> text;
        if (label.size() >= text.size()) return nvtxRangeStartA(detail::concat(label).c_str());
        *std::replace_copy(label.begin(), label.end(), text.begin(), '\0', '?') = '\0';
        return nvtxRangeStartA(text.data());
    }

    nvtxRangeId_t id_ = 0;
    bool open_ = false;
};

/// Gives a stream's row in the profiler a name, which is plain text. Unlike a call with `native()`,
/// this leaves the stream's batches fast, and an open one undisturbed.
inline void nvtx_name(const stream& named, std::string_view name,
                      std::source_location where = std::source_location::current()) {
    detail::stream_operation op{detail::timeline_of(named), "naming a stream", where,
                                detail::batch_place::beside};
    op.enter_context();  // the profiler may ask the driver about the handle
    nvtxNameCuStreamA(op.stream(), detail::concat(name).c_str());
}

/// The same with the name that it was made with.
inline void nvtx_name(const stream& named,
                      std::source_location where = std::source_location::current()) {
    nvtx_name(named, named.name(), where);
}

}  // namespace cudrive::inline v2
