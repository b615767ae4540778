/// What `device` and `context` values point to. Neither is ever destroyed.
#pragma once

#include <cudrive/completion/call_site.hpp>
#include <cudrive/completion/lifeline.hpp>
#include <cudrive/completion/release_queue.hpp>
#include <cudrive/completion/tracker.hpp>
#include <cudrive/gpu/detail/pinned_store.hpp>
#include <cudrive/gpu/detail/pool_state.hpp>
#include <cudrive/gpu/detail/spare_pools.hpp>

#include <cuda.h>

#include <atomic>
#include <source_location>
#include <string_view>

namespace cudrive::inline v1::detail {

class runtime;
struct context_state;

struct device_state {
    device_state(runtime& maker, const lifeline& driver, int index, CUdevice native) noexcept
        : owner{&maker}, life{&driver}, ordinal{index}, handle{native} {}

    /// Begins an operation, or throws if this thread may not call the driver now.
    [[nodiscard]] call_site begin(std::string_view doing, std::source_location where) const {
        const call_site site{doing, ordinal, where};
        life->require_callable(site);
        return site;
    }

    void drain(std::source_location where) {
        const call_site site = begin("draining the release queue", where);
        releases.drain(site);
        slow_releases.drain(site);  // second, since the first feeds it
    }

    runtime* owner;
    const lifeline* life;
    int ordinal;
    CUdevice handle;
    std::atomic<context_state*> primary{nullptr};

    release_queue releases{*life};
    /// For calls that wait for running kernels, so that memory is recycled meanwhile.
    release_queue slow_releases{*life};
    spare_pools spares;
    pool_state pool{handle, releases};
};

struct context_state : tracker {
    context_state(device_state& home, CUcontext native, CUcontext root) noexcept
        : tracker{*home.life, native, root, home.ordinal}, device{&home} {}

    device_state* device;
    pinned_store pinned{*this, device->releases, device->slow_releases};
};

}  // namespace cudrive::inline v1::detail
