#pragma once

#include <cudrive/completion/call_site.hpp>
#include <cudrive/completion/calls.hpp>
#include <cudrive/completion/driver_state.hpp>
#include <cudrive/completion/explanation.hpp>
#include <cudrive/completion/guards.hpp>
#include <cudrive/completion/lifeline.hpp>
#include <cudrive/completion/publish.hpp>
#include <cudrive/core/error_handler.hpp>
#include <cudrive/core/keyed_list.hpp>
#include <cudrive/core/process.hpp>
#include <cudrive/gpu/detail/green_contexts.hpp>
#include <cudrive/gpu/detail/states.hpp>

#include <cuda.h>

#include <atomic>
#include <chrono>
#include <memory>
#include <mutex>
#include <source_location>
#include <system_error>
#include <vector>

namespace cudrive::inline v1::detail {

/// The root of the typed layer's state: the devices, and the contexts seen so far.
class runtime {
public:
    using device_table = std::vector<std::unique_ptr<device_state>>;

    static runtime& get(const call_site& site) {
        process::self().require_running(site.where);
        return driver_state<runtime>();
    }

    [[nodiscard]] const lifeline& life() const noexcept { return life_; }

    /// Initialises the driver on first use. A failure is not remembered.
    const device_table& devices(const call_site& site) {
        return *publish_once(
            devices_, [&] { return new device_table(discover(site)); },
            std::default_delete<device_table>{});
    }

    context_state& primary_context(device_state& device, std::source_location where) {
        const auto release = [&](auto /*context*/) { cu::DevicePrimaryCtxRelease(device.handle); };
        const auto retain = [&] {
            const call_site site = device.begin("retaining the primary context", where);
            CUcontext handle = nullptr;
            site.call(cu::DevicePrimaryCtxRetain, &handle, device.handle);
            try {
                return &context(handle, site);
            } catch (...) {
                release(handle);
                throw;
            }
        };
        return *publish_once(device.primary, retain, release);
    }

    /// The state of any context.
    context_state& context(CUcontext handle, const call_site& site) {
        life_.require_callable(site);
        const device_table& all = devices(site);
        const context_key key = key_of(handle, site);
        if (context_state* known = contexts_.find(key)) return *known;
        const context_guard current{handle, site};
        CUdevice home = 0;
        site.call(cu::CtxGetDevice, &home);
        for (const auto& device : all) {
            if (device->handle == home) return keep_context(key, *device, handle);
        }
        site.refuse(std::errc::no_such_device, "the context is on no device that the driver lists");
    }

    /// The state of a green context that is part of `primary`.
    context_state& green_context(device_state& device, CUcontext handle, CUcontext primary,
                                 const call_site& site) {
        return keep_context(key_of(handle, site), device, primary);
    }

    /// The splits made so far.
    keyed_list<green_split::request, green_split>& splits() noexcept { return splits_; }

    /// Gives the driver back all that the library keeps for the life of the process.
    void retire() noexcept {
        const device_table none;
        const device_table& all = devices_.load() != nullptr ? *devices_.load() : none;
        // Twice, since what one device releases may own objects of another.
        for (int round = 0; round < 2; ++round) {
            for (const auto& device : all) {
                reporting_errors([&] { device->drain(std::source_location::current()); });
            }
        }
        life_.cut();
        const auto deadline = std::chrono::steady_clock::now() + process::exit_patience;
        for (const auto& device : all) {
            device->releases.shut_down(deadline);
            device->slow_releases.shut_down(deadline);
        }
        contexts_.for_each([](context_state& state) {
            state.pinned.retire();
            state.retire();
        });
        splits_.clear();  // the parts of a part go before it
        for (const auto& device : all) {
            device->pool.retire();
            device->spares.retire();
            if (device->primary.load() != nullptr) cu::DevicePrimaryCtxRelease(device->handle);
        }
    }

private:
    /// The driver reuses handles, and does not promise a green context an id of its own.
    struct context_key {
        unsigned long long id;
        CUcontext handle;

        friend bool operator==(const context_key&, const context_key&) = default;
    };

    static context_key key_of(CUcontext handle, const call_site& site) {
        context_key key{0, handle};
        site.call(cu::CtxGetId, handle, &key.id);
        return key;
    }

    context_state& keep_context(const context_key& key, device_state& device, CUcontext root) {
        process::precede_exit_handlers();  // a new context may have added to the driver's
        return contexts_.keep(key, device, key.handle, root);
    }

    device_table discover(const call_site& site) {
        life_.require_callable(site);
        const CUresult result = attempt(cu::Init, 0);
        if (result == CUDA_ERROR_NO_DEVICE) {
            site.fail(cu::Init, result, " (the driver sees no GPU; is CUDA_VISIBLE_DEVICES set?)");
        }
        if (result == CUDA_ERROR_NOT_INITIALIZED) {
            site.fail(cu::Init, result, " (is this a fork of a process that had used CUDA?)");
        }
        site.check(cu::Init, result);
        std::call_once(initialised_, []() noexcept {
            collect_explanations();
            process::precede_exit_handlers();
        });

        int count = 0;
        site.call(cu::DeviceGetCount, &count);
        device_table table;
        for (int ordinal = 0; ordinal < count; ++ordinal) {
            CUdevice handle = 0;
            site.call(cu::DeviceGet, &handle, ordinal);
            table.push_back(std::make_unique<device_state>(*this, life_, ordinal, handle));
        }
        return table;
    }

    lifeline life_;
    std::once_flag initialised_;
    std::atomic<device_table*> devices_{nullptr};
    keyed_list<context_key, context_state> contexts_;
    keyed_list<green_split::request, green_split> splits_;
};

}  // namespace cudrive::inline v1::detail
