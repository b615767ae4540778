#pragma once

#include <cudrive/async/detail/suspension.hpp>
#include <cudrive/driver/guards.hpp>
#include <cudrive/lifetime/recording.hpp>
#include <cudrive/lifetime/timeline.hpp>
#include <cudrive/lifetime/watch_list.hpp>

#include <cuda.h>

#include <chrono>
#include <exception>
#include <utility>

namespace cudrive::inline v2::detail {

/// Asks about one recording of an event, without blocking the loop if another thread has filled its
/// stream.
struct event_query {
    [[nodiscard]] bool operator()(CUevent event, call_site site) {
        const ref<timeline> line = stream.lock();
        if (!line) return site.query(cu::EventQuery, event);
        site.label = &line->label;
        return line->query(event, instead, site);
    }

    weak_ref<timeline> stream{};
    checkpoints::number instead = 0;
};

/// For those who poll memory, which a kernel that has failed never writes. It asks the driver once
/// a millisecond, and for every caller once the answer is an error. `blame()` gives the stream for
/// that to name, if it is known. Needs relaxed capture mode.
template <class Blame>
void check_for_fault(context_state& in, std::chrono::steady_clock::time_point now, call_site site,
                     Blame blame) {
    if (now < in.next_fault_check.load(std::memory_order_relaxed)) return;
    const CUresult result = try_call(cu::StreamQuery, in.private_stream(site));
    if (result != CUDA_SUCCESS && result != CUDA_ERROR_NOT_READY) {
        const ref<timeline> line = blame();
        if (line) site.label = &line->label;
        site.fail(cu::StreamQuery, result);
    }
    in.next_fault_check.store(now + std::chrono::milliseconds{1}, std::memory_order_relaxed);
}

/// A wait for which the loop has to ask the driver. A derived class sets `status` in `prepare`.
class gpu_wait : public suspension, protected watch {
protected:
    using suspension::suspension;
    ~gpu_wait() = default;

    /// `reached`, outside the loop's own looks.
    [[gnu::noinline]] bool ask() {
        require_intact();
        const relaxed_capture relaxed;
        return reached();
    }

    [[nodiscard]] bool watched() const noexcept { return watch::in_heap(); }

    void watch_at(const recording& place) {
        loop().add_watch(*this, place);
        note_polled();
    }

    void detach() noexcept override { loop().remove_watch(*this); }

private:
    void require_intact() const final {
        status->require_intact({.doing = "awaiting the GPU", .where = where()});
    }

    void settle(std::exception_ptr failure) noexcept final { set_failure(std::move(failure)); }
};

}  // namespace cudrive::inline v2::detail
