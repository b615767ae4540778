#pragma once

#include <cudrive/async/detail/suspension.hpp>
#include <cudrive/driver/guards.hpp>
#include <cudrive/lifetime/recording.hpp>
#include <cudrive/lifetime/timeline.hpp>
#include <cudrive/lifetime/watch_list.hpp>

#include <cuda.h>

#include <exception>
#include <utility>

namespace cudrive::inline v2::detail {

/// Asks about one recording of an event, without blocking the loop if another thread has filled its
/// stream.
struct event_query {
    [[nodiscard]] bool operator()(CUevent event, const call_site& site) {
        const ref<timeline> line = stream.lock();
        return line ? line->query(event, instead, site) : site.query(cu::EventQuery, event);
    }

    weak_ref<timeline> stream{};
    checkpoints::number instead = 0;
};

/// A wait for which the loop has to ask the driver. A derived class sets `status` in `prepare`.
class gpu_wait : public suspension, protected watch {
protected:
    using suspension::suspension;
    ~gpu_wait() = default;

    /// `reached`, outside the loop's own looks.
    [[gnu::noinline]] bool ask() {
        status->require_intact({.doing = "awaiting the GPU", .where = where()});
        const relaxed_capture relaxed;
        return reached();
    }

    [[nodiscard]] bool watched() const noexcept { return in_heap(); }
    void watch_at(const recording& place) { loop().add_watch(*this, place); }
    void detach() noexcept override { loop().remove_watch(*this); }

private:
    void settle(std::exception_ptr failure) noexcept final { set_failure(std::move(failure)); }
};

}  // namespace cudrive::inline v2::detail
