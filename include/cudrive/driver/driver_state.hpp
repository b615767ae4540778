#pragma once

#include <cudrive/core/error_handler.hpp>
#include <cudrive/core/process.hpp>
#include <cudrive/core/publish.hpp>
#include <cudrive/core/scope_guard.hpp>
#include <cudrive/driver/explanation.hpp>
#include <cudrive/driver/extension.hpp>
#include <cudrive/driver/feature.hpp>
#include <cudrive/driver/green_contexts.hpp>
#include <cudrive/driver/operation.hpp>
#include <cudrive/driver/per_driver.hpp>

#include <cuda.h>

#include <array>
#include <atomic>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <source_location>
#include <system_error>
#include <utility>
#include <vector>

namespace cudrive::inline v2::detail {

/// The root of the typed layer's state: the devices, and the contexts seen so far.
class driver_state {
public:
    using device_table = std::vector<std::unique_ptr<device_state>>;

    static driver_state& get(const call_site& site) {
        process::self().require_running(site.where);
        return per_driver<driver_state>();
    }

    [[nodiscard]] const driver_status& status() const noexcept { return status_; }

    /// Initialises the driver on first use. A failure is not remembered.
    const device_table& devices(const call_site& site) {
        return *publish_once(
            devices_, [&] { return new device_table(discover(site)); },
            std::default_delete<device_table>{});
    }

    /// Creates it if need be, and again after a reset.
    context_state& primary_context(device_state& device, std::source_location where) {
        context_state* known = device.primary.load();
        if (known != nullptr && !known->status().was_reset()) return *known;
        const operation op{device, "retaining the primary context", where};
        CUcontext handle = nullptr;
        op.call(cu::DevicePrimaryCtxRetain, &handle, device.handle);
        const scope_fail undo{[&] { cu::DevicePrimaryCtxRelease(device.handle); }};
        context_state& current = context(handle, op);
        ++device.primary_retains;
        if (device.primary.compare_exchange_strong(known, &current) && known != nullptr) {
            reported_faults.store(0);
            outlive_reset(device);
        }
        return current;
    }

    /// Whether some library has the primary context open, so that using it creates nothing.
    static bool primary_is_active(const device_state& device) noexcept {
        unsigned flags = 0;
        int active = 0;
        cu::DevicePrimaryCtxGetState(device.handle, &flags, &active);
        return active != 0;
    }

    /// The state of any context.
    context_state& context(CUcontext handle, const call_site& site) {
        status_.require_callable(site);
        const device_table& all = devices(site);
        const context_key key = key_of(handle, site);
        {
            const std::scoped_lock lock{mutex_};
            if (const auto known = contexts_.find(key); known != contexts_.end())
                return known->second;
        }
        const context_guard current{handle, site};
        CUdevice home = 0;
        site.call(cu::CtxGetDevice, &home);
        for (const auto& device : all) {
            if (device->handle != home) continue;
            using life = driver_status::primary_life;
            return keep_context(
                key, *device, handle,
                is_primary(handle, *device, site) ? life{handle, key.first} : life{});
        }
        site.refuse(std::errc::no_such_device, "the context is on no device that the driver lists");
    }

    /// The state of a green context that is part of `primary`.
    context_state& green_context(CUcontext handle, const context_state& primary,
                                 const call_site& site) {
        return keep_context(key_of(handle, site), *primary.device, primary.handle(),
                            primary.status().primary());
    }

    /// The state of the context of a stream that is no default one.
    context_state& context_of(CUstream stream, const call_site& site) {
        CUcontext handle = nullptr;
        const CUresult result = try_call(cu::StreamGetCtx, stream, &handle);
        if (result != CUDA_ERROR_NOT_SUPPORTED) {
            site.check(cu::StreamGetCtx, result);
            return context(handle, site);
        }
        // That is what some drivers for CUDA 12 say of a green context's stream.
        void* green = nullptr;
        site.call(cu::StreamGetGreenCtx, stream, &green);
        site.call(cu::CtxFromGreenCtx, &handle, green);
        return context(handle, site);
    }

    /// The split that was made for `asked`, or else the one that `make` gives, with no lock held.
    template <class Make>
    const green_split& split(const green_split::request& asked, Make make) {
        std::list<std::pair<green_split::request, green_split>> fresh;
        for (;; fresh.emplace_back(asked, make())) {
            const std::scoped_lock lock{mutex_};
            for (const auto& [request, made] : splits_) {
                if (request == asked) return made;
            }
            if (fresh.empty()) continue;
            splits_.splice(splits_.begin(), fresh);
            return splits_.front().second;
        }
    }

    /// Gives the driver back all that the library keeps for the life of the process.
    void retire() noexcept {
        const device_table none;
        const device_table& all = devices_.load() != nullptr ? *devices_.load() : none;
        status_.wind_up();
        for (const auto& device : all) outlive_reset(*device);
        // Twice, since what one device releases may own objects of another.
        for (int round = 0; round < 2; ++round) {
            for (const auto& device : all) {
                device->batches.give_way();
                reporting_errors([&] { device->releases.drain(); });
            }
        }
        status_.cut();
        reported_faults.store(0);
        for (const auto& device : all) device->releases.retire();
        for (auto& [key, state] : contexts_) state.retire();
        while (!splits_.empty()) splits_.pop_front();  // the parts of a part go before it
        for (const auto& device : all) {
            device->pools.retire();
            for (int left = device->primary_retains.load(); left > 0; --left)
                cu::DevicePrimaryCtxRelease(device->handle);
        }
    }

    /// Driver 580 cannot restore a process that has virtual memory on the host.
    std::atomic<bool> may_map_host_memory{true};
    std::atomic<std::size_t> host_mappings{0};
    extension_slot captures;
    std::array<std::mutex, 31> graph_locks;  ///< see `copy_locks`

private:
    /// The driver reuses handles, and does not promise a green context an id of its own.
    using context_key = std::pair<unsigned long long, CUcontext>;

    static context_key key_of(CUcontext handle, const call_site& site) {
        context_key key{0, handle};
        site.call(cu::CtxGetId, handle, &key.first);
        return key;
    }

    static bool is_primary(CUcontext handle, device_state& device, const call_site& site) {
        if (!primary_is_active(device)) return false;
        CUcontext primary = nullptr;
        site.call(cu::DevicePrimaryCtxRetain, &primary, device.handle);
        if (cu::DevicePrimaryCtxRelease(device.handle) != CUDA_SUCCESS) ++device.primary_retains;
        return handle == primary;
    }

    context_state& keep_context(const context_key& key, device_state& device, CUcontext root,
                                driver_status::primary_life primary) {
        process::precede_exit_handlers();  // a new context may have added to the driver's
        const std::scoped_lock lock{mutex_};
        return contexts_.try_emplace(key, device, key.second, root, primary).first->second;
    }

    // The states stay where they are, and the lock is not for calling the driver under.
    void outlive_reset(device_state& device) noexcept {
        device.batches.give_way();
        std::unique_lock lock{mutex_};
        for (auto& [key, state] : contexts_) {
            lock.unlock();
            if (state.device == &device && state.status().was_reset()) state.outlive_reset();
            lock.lock();
        }
    }

    device_table discover(const call_site& site) {
        status_.require_callable(site);
        const CUresult result = try_call(cu::Init, 0);
        if (result == CUDA_ERROR_NO_DEVICE) {
            site.fail(cu::Init, result, " (the driver sees no GPU; is CUDA_VISIBLE_DEVICES set?)");
        }
        if (result == CUDA_ERROR_NOT_INITIALIZED) {
            site.fail(cu::Init, result, " (is this a fork of a process that had used CUDA?)");
        }
        site.check(cu::Init, result);
        std::call_once(initialised_, []() noexcept {
            cu::bind_all();
            collect_explanations();
            process::precede_exit_handlers();
        });

        int count = 0;
        site.call(cu::DeviceGetCount, &count);
        device_table table;
        for (int ordinal = 0; ordinal < count; ++ordinal) {
            CUdevice handle = 0;
            site.call(cu::DeviceGet, &handle, ordinal);
            table.push_back(
                std::make_unique<device_state>(*this, status_, names_, ordinal, handle));
            table.back()->has_pools =
                attribute_of(handle, CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED, site) != 0;
        }
        return table;
    }

    driver_status status_;
    kernel_names names_;
    std::once_flag initialised_;
    std::atomic<device_table*> devices_{nullptr};
    std::mutex mutex_;
    std::map<context_key, context_state> contexts_;
    std::list<std::pair<green_split::request, green_split>> splits_;  // newest first
};

}  // namespace cudrive::inline v2::detail
