#pragma once

#include <cudrive/core/publish.hpp>
#include <cudrive/core/scope_guard.hpp>
#include <cudrive/driver/call_site.hpp>
#include <cudrive/driver/device_state.hpp>
#include <cudrive/driver/extension.hpp>
#include <cudrive/driver/feature.hpp>
#include <cudrive/driver/guards.hpp>
#include <cudrive/driver/spares.hpp>
#include <cudrive/lifetime/release_queue.hpp>
#include <cudrive/lifetime/timeline.hpp>
#include <cudrive/memory/detail/pool_access.hpp>
#include <cudrive/memory/detail/pool_budget.hpp>
#include <cudrive/memory/memory_stats.hpp>

#include <cuda.h>

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <source_location>

namespace cudrive::inline v2::detail {

inline constexpr feature stream_ordered_pools{"memory pools",
                                              CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED};
inline constexpr feature shareable_pools{
    "sharing memory pools as file descriptors", CU_DEVICE_ATTRIBUTE_MEMPOOL_SUPPORTED_HANDLE_TYPES,
    CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, /*on_windows=*/false};

using spare_pools = spares<CUmemoryPool, cu::MemPoolDestroy>;

/// A stream-ordered pool, with a limit that can change. Each device has one of ours, so that it can
/// keep its memory while the process's default pool stays as others set it.
class pool_state {
public:
    /// With `reused`, it takes its handle from there if it can, and must end with `recycle`.
    pool_state(CUdevice device, release_queue& releases, spare_pools* reused = nullptr,
               bool shareable = false) noexcept
        : budget{releases}, device_{device}, shareable_{shareable}, spares_{reused} {}

    [[nodiscard]] bool shareable() const noexcept { return shareable_; }

    CUmemoryPool handle(const call_site& site) {
        return publish_once(
            handle_, [&] { return obtain(site); },
            [this](CUmemoryPool unused) { discard(unused); });
    }

    /// `line` is that of `stream`, if the program can free into it.
    void* allocate(std::size_t bytes, CUstream stream, timeline* line, const call_site& site) {
        const relaxed_capture relaxed;
        return budget.allocate({bytes, handle(site), stream, line}, site);
    }

    pool_stats stats(const call_site& site) {
        const relaxed_capture relaxed;
        const auto read = [&](CUmemPool_attribute which) -> std::size_t {
            cuuint64_t value = 0;
            site.call(cu::MemPoolGetAttribute, handle(site), which, &value);
            return value;
        };
        const memory_stats now{.used = budget.used(),
                               .reserved = read(CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT),
                               .limit = budget.limit()};
        // The driver resets a peak to zero, however much is held.
        return {now, threshold_.load(), std::max(now.used, read(CU_MEMPOOL_ATTR_USED_MEM_HIGH)),
                std::max(now.reserved, read(CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH))};
    }

    void reset_peaks(const call_site& site) {
        write(handle(site), CU_MEMPOOL_ATTR_USED_MEM_HIGH, 0, site);
        write(handle(site), CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH, 0, site);
    }

    void set_limit(std::size_t bytes, const call_site& site) {
        CUmemoryPool pool = handle(site);
        budget.set_limit(bytes);
        update_threshold(pool, site);
    }

    void set_release_threshold(std::size_t bytes, const call_site& site) {
        CUmemoryPool pool = handle(site);
        threshold_.store(bytes);
        update_threshold(pool, site);
    }

    void set_access(CUdevice peer, bool allowed, const call_site& site) {
        if (allowed) was_opened_.store(true);
        set_pool_access(handle(site), peer, allowed, site);
    }

    /// Empties it, closes it to peers, and leaves it for the next pool that is made.
    void recycle(const call_site& site) {
        CUmemoryPool pool = handle_.load();
        if (pool == nullptr) return;
        write(pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, 0, site);
        site.call(cu::MemPoolTrimTo, pool, 0);
        if (was_opened_.load()) close_to_peers(pool, device_, site);
        reset_peaks(site);
        spares_->give_back(pool);
    }

    CUresult retire() noexcept {
        CUmemoryPool pool = handle_.load();
        return pool != nullptr ? try_call(cu::MemPoolDestroy, pool) : CUDA_SUCCESS;
    }

    pool_budget budget;

private:
    static void write(CUmemoryPool pool, CUmemPool_attribute which, cuuint64_t value,
                      const call_site& site) {
        const relaxed_capture relaxed;
        site.call(cu::MemPoolSetAttribute, pool, which, &value);
    }

    // The driver keeps the lesser of the two bounds. Of racing threads, the last to write sees
    // whether that has changed meanwhile.
    void update_threshold(CUmemoryPool pool, const call_site& site) {
        const auto lesser = [this] { return std::min(budget.limit(), threshold_.load()); };
        std::size_t keep = 0;
        do {
            keep = lesser();
            write(pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, keep, site);
        } while (keep != lesser());
    }

    [[nodiscard, gnu::cold]] CUmemoryPool obtain(const call_site& site) const {
        CUmemoryPool pool = spares_ != nullptr ? spares_->take() : nullptr;
        if (pool == nullptr) pool = create(site);
        const scope_fail undo{[&] { discard(pool); }};
        write(pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, no_limit, site);
        return pool;
    }

    [[nodiscard]] CUmemoryPool create(const call_site& site) const {
        stream_ordered_pools.require(device_, site);
        if (shareable_) shareable_pools.require(device_, site);
        if (spares_ != nullptr) spares_->expect();
        const relaxed_capture relaxed;
        CUmemPoolProps properties{};
        properties.allocType = CU_MEM_ALLOCATION_TYPE_PINNED;
        properties.handleTypes =
            shareable_ ? CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR : CU_MEM_HANDLE_TYPE_NONE;
        properties.location = location_of(device_);
        CUmemoryPool pool = nullptr;
        site.call(cu::MemPoolCreate, &pool, &properties);
        return pool;
    }

    void discard(CUmemoryPool unused) const noexcept {
        if (spares_ != nullptr) return spares_->give_back(unused);
        cu::MemPoolDestroy(unused);
    }

    CUdevice device_;
    bool shareable_;
    std::atomic<bool> was_opened_{false};
    spare_pools* spares_;
    std::atomic<CUmemoryPool> handle_{nullptr};
    std::atomic<std::size_t> threshold_{no_limit};
};

/// A device's own pool, and the empty ones that are kept for reuse. pool_ref.hpp says why.
struct device_pools final : extension {
    explicit device_pools(device_state& home) : own{home.handle, release_queue::of(home)} {}

    static device_pools& of(device_state& home) { return home.pools.get<device_pools>(home); }

    void drain(std::source_location /*where*/) override { own.budget.tidy(); }

    void retire() noexcept override {
        own.retire();
        empty.retire();
    }

    pool_state own;
    spare_pools empty;
};

}  // namespace cudrive::inline v2::detail
