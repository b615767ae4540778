#pragma once

#include <cudrive/core/error_handler.hpp>
#include <cudrive/core/last_resort.hpp>
#include <cudrive/driver/device_state.hpp>
#include <cudrive/gpu/detail/stream_uses.hpp>
#include <cudrive/lifetime/release_queue.hpp>

#include <utility>

namespace cudrive::inline v2::detail {

/// Runs `job`, whose calls may wait for running kernels, after the work that is now in the streams
/// of `uses`.
inline void release_slowly(device_state& device, stream_uses& uses, owned_job job) noexcept {
    struct relay final : release_after_uses, last_resort {
        relay(release_queue& slow, stream_uses& dropped, owned_job last) noexcept
            : queue{&slow}, next{std::move(last)} {
            follow(dropped);
        }

        void release() override { queue->defer(std::move(next)); }

        release_queue* queue;
        owned_job next;
    };

    if (!device.status->intact()) return;
    reporting_errors([&] {
        release_queues::of(device).releases.submit(
            make_job<relay>(release_queues::of(device).slow_releases, uses, std::move(job)));
    });
}

}  // namespace cudrive::inline v2::detail
