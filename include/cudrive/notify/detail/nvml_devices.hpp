#pragma once

#include <cudrive/core/access.hpp>
#include <cudrive/core/process.hpp>
#include <cudrive/driver/call_site.hpp>
#include <cudrive/driver/per_driver.hpp>
#include <cudrive/gpu/device.hpp>
#include <cudrive/loader/nvml_types.hpp>
#include <cudrive/notify/detail/nvml_calls.hpp>
#include <cudrive/notify/nvml_category.hpp>

#include <atomic>
#include <map>
#include <mutex>
#include <source_location>
#include <string>
#include <string_view>

namespace cudrive::inline v2::detail {

/// A CUDA device as NVML knows it. The two differ only for a MIG instance.
struct nvml_device {
    nvml::device own = nullptr;
    nvml::device board = nullptr;
};

/// Throws unless this thread may call the driver for `gpu` now.
inline call_site health_call(const device& gpu, std::string_view doing,
                             std::source_location where) {
    const device_state& state = *access::state(gpu);
    return state.status->require_callable({doing, state.ordinal, where});
}

/// Finds each device once, by its UUID: NVML has an order of its own, and sees hidden devices too.
class nvml_devices {
public:
    /// A failure is not remembered.
    static nvml_device find(const device& gpu, const call_site& site) {
        auto& all = per_driver<nvml_devices>();
        std::unique_lock lock{all.mutex_};
        if (const auto known = all.found_.find(site.device); known != all.found_.end())
            return known->second;
        lock.unlock();
        all.initialise(site);
        const nvml_device found = look_up(gpu.uuid(site.where), site);
        lock.lock();
        return all.found_[site.device] = found;
    }

    void retire() noexcept {}

private:
    // NVML counts these calls, so racing ones do no harm. It is never shut down.
    void initialise(const call_site& site) {
        if (initialised_.load()) return;
        nvml::check(site, nvml::Init_v2, nvml::Init_v2());
        process::precede_exit_handlers();  // our threads must end before NVML's state does
        initialised_.store(true);
    }

    static nvml_device look_up(const std::string& uuid, const call_site& site) {
        nvml_device found;
        const nvml::result whole = nvml::DeviceGetHandleByUUID(("GPU-" + uuid).c_str(), &found.own);
        if (whole != nvml::result::success &&
            nvml::DeviceGetHandleByUUID(("MIG-" + uuid).c_str(), &found.own) ==
                nvml::result::success) {
            const auto& board_of = nvml::DeviceGetDeviceHandleFromMigDeviceHandle;
            nvml::check(site, board_of, board_of(found.own, &found.board));
            return found;
        }
        nvml::check(site, nvml::DeviceGetHandleByUUID, whole);
        return {found.own, found.own};
    }

    std::atomic<bool> initialised_{false};
    std::mutex mutex_;
    std::map<int, nvml_device> found_;
};

}  // namespace cudrive::inline v2::detail
