#pragma once

#include <cudrive/async/feed.hpp>
#include <cudrive/callback/subscription.hpp>
#include <cudrive/core/health_types.hpp>
#include <cudrive/driver/call_site.hpp>
#include <cudrive/driver/per_driver.hpp>
#include <cudrive/gpu/device.hpp>
#include <cudrive/notify/detail/health_monitor.hpp>
#include <cudrive/notify/detail/nvml_devices.hpp>

#include <concepts>
#include <source_location>
#include <type_traits>
#include <utility>

namespace cudrive::inline v2 {

/// Calls `callback` with each of the GPU's events from now on, in order, on a thread that cudrive
/// keeps for this device. It may call CUDA. Throws if there is no NVML, or that has no events here.
template <class Callback>
    requires std::invocable<std::decay_t<Callback>&, const health_event&>
subscription on_health_event(const device& gpu, Callback&& callback,
                             std::source_location where = std::source_location::current()) {
    const detail::call_site site = detail::health_call(gpu, "subscribing to health events", where);
    const detail::nvml_device found = detail::nvml_devices::find(gpu, site);
    return detail::per_driver<detail::health_monitors>()
        .of(found.board, site.device)
        .subscribe(std::forward<Callback>(callback), site);
}

/// The GPU's events from now on, for a task to await.
[[nodiscard]] inline feed<health_event> health_events(
    const device& gpu, feed_options options = {},
    std::source_location where = std::source_location::current()) {
    return {[&](auto collect) { return on_health_event(gpu, std::move(collect), where); }, options,
            where};
}

}  // namespace cudrive::inline v2
