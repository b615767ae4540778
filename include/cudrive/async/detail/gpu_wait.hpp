#pragma once

#include <cudrive/async/detail/suspension.hpp>
#include <cudrive/driver/guards.hpp>
#include <cudrive/lifetime/recording.hpp>
#include <cudrive/lifetime/watch_list.hpp>

#include <exception>
#include <utility>

namespace cudrive::inline v2::detail {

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
