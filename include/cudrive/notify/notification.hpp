#pragma once

#include <cudrive/async/feed.hpp>
#include <cudrive/callback/subscription.hpp>
#include <cudrive/core/access.hpp>
#include <cudrive/core/separate.hpp>
#include <cudrive/driver/call_site.hpp>
#include <cudrive/driver/device_state.hpp>
#include <cudrive/gpu/device.hpp>
#include <cudrive/notify/driver_hub.hpp>

#include <cuda.h>

#include <atomic>
#include <concepts>
#include <cstddef>
#include <memory>
#include <source_location>
#include <type_traits>
#include <utility>
#include <vector>

namespace cudrive::inline v2 {

/// What a device reports. A newer driver may give values that are not named here.
enum class notification_kind : int {  // NOLINT(performance-enum-size): the driver's own type
    over_budget = 1,                  ///< the process has more device memory than its budget
};

/// One report from a device.
struct notification {
    notification_kind kind{};           ///< what it is about
    std::size_t bytes_over_budget = 0;  ///< for `over_budget`; else 0
};

namespace detail {

driver_hub<notification>& notification_hub(const device_state& device, const call_site& site);

}  // namespace detail

/// Calls `callback` with each of the device's notifications, on a driver thread: it must not call
/// CUDA, and should return within 10 ms. Needs a driver for CUDA 12.4.
template <class Callback>
    requires std::invocable<std::decay_t<Callback>&, const notification&>
subscription on_notification(const device& gpu, Callback&& callback,
                             std::source_location where = std::source_location::current()) {
    const detail::device_state& state = *detail::access::state(gpu);
    const detail::call_site site{"subscribing to notifications", state.ordinal, where};
    state.status->require_intact(site);
    return detail::notification_hub(state, site).subscribe(std::forward<Callback>(callback), site);
}

/// The device's notifications from now on, for a task to await. That task may call CUDA.
template <class Deferred = void>
[[nodiscard]] feed<notification> notifications(
    const device& gpu, feed_options options = {},
    std::source_location where = std::source_location::current()) {
    return {[&](auto collect) { return on_notification(gpu, std::move(collect), where); }, options,
            where};
}

}  // namespace cudrive::inline v2

#if CUDRIVE_DEFINITIONS

#include <cudrive/core/publish.hpp>
#include <cudrive/driver/driver_state.hpp>
#include <cudrive/driver/per_driver.hpp>

namespace cudrive::inline v2::detail {

/// A hub for each device.
class notification_hubs {
public:
    using hub = driver_hub<notification>;

    hub& of(const device_state& device, const call_site& site) {
        const auto make = [&] {
            auto fresh = std::make_unique<table>();
            for (const auto& each : device.owner->devices(site)) {
                fresh->push_back(std::make_unique<hub>(cu::DeviceRegisterAsyncNotification, connect,
                                                       each->handle));
            }
            return fresh.release();
        };
        const table& all = *publish_once(hubs_, make, std::default_delete<table>{});
        return *all[static_cast<std::size_t>(device.ordinal)];
    }

    void retire() noexcept {
        if (const table* all = hubs_.load()) {
            for (const auto& each : *all) each->retire();
        }
    }

private:
    using table = std::vector<std::unique_ptr<hub>>;

    static CUresult connect(CUdevice device, void* id) noexcept {
        void* registration = nullptr;
        return try_call(cu::DeviceRegisterAsyncNotification, device, receive, id, &registration);
    }

    static void receive(cu::notification_info* info, void* id, void* /*registration*/) noexcept {
        hub::deliver(id, [info] {
            const auto kind = static_cast<notification_kind>(info->kind);
            const bool has_bytes = kind == notification_kind::over_budget;
            return notification{kind, has_bytes ? std::size_t{info->bytes_over_budget} : 0};
        });
    }

    std::atomic<table*> hubs_{nullptr};
};

CUDRIVE_OUT_OF_LINE driver_hub<notification>& notification_hub(const device_state& device,
                                                               const call_site& site) {
    return per_driver<notification_hubs>().of(device, site);
}

}  // namespace cudrive::inline v2::detail

#endif
