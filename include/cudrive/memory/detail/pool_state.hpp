#pragma once

#include <cudrive/core/publish.hpp>
#include <cudrive/core/scope_guard.hpp>
#include <cudrive/driver/address.hpp>
#include <cudrive/driver/call_site.hpp>
#include <cudrive/driver/device_state.hpp>
#include <cudrive/driver/extension.hpp>
#include <cudrive/driver/feature.hpp>
#include <cudrive/driver/guards.hpp>
#include <cudrive/driver/spares.hpp>
#include <cudrive/lifetime/release_queue.hpp>
#include <cudrive/lifetime/timeline.hpp>
#include <cudrive/memory/detail/pool_access.hpp>
#include <cudrive/memory/detail/queued_frees.hpp>
#include <cudrive/memory/memory_stats.hpp>

#include <cuda.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstddef>
#include <optional>
#include <source_location>
#include <system_error>
#include <thread>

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
        : device_{device}, shareable_{shareable}, releases_{&releases}, spares_{reused} {}

    [[nodiscard]] bool shareable() const noexcept { return shareable_; }

    CUmemoryPool handle(const call_site& site) {
        return publish_once(
            handle_, [&] { return obtain(site); },
            [this](CUmemoryPool unused) { discard(unused); });
    }

    /// `line` is that of `stream`, if the program can free into it.
    void* allocate(std::size_t bytes, CUstream stream, timeline* line, const call_site& site) {
        const relaxed_capture relaxed;
        const request wanted{bytes, handle(site), stream, line};
        CUdeviceptr address = 0;
        const std::optional<CUresult> result = try_allocate(address, wanted);
        return result == CUDA_SUCCESS ? to_pointer(address) : retry(result, wanted, site);
    }

    [[nodiscard]] bool limited() const noexcept { return limit_.load() != no_limit; }

    /// Follows a free that is done.
    void refund(std::size_t bytes) noexcept { used_ -= bytes; }

    /// Follows one that `line` has yet to reach, which still counts toward the limit. Needs relaxed
    /// capture mode.
    void refund(void* memory, std::size_t bytes, timeline& line) noexcept {
        limited() ? queued_.add({device_address(memory), bytes}, line) : refund(bytes);
    }

    /// Lets go of the streams whose frees are known to be done.
    void tidy() noexcept { queued_.forget_reached(); }

    pool_stats stats(const call_site& site) {
        const relaxed_capture relaxed;
        const auto read = [&](CUmemPool_attribute which) -> std::size_t {
            cuuint64_t value = 0;
            site.call(cu::MemPoolGetAttribute, handle(site), which, &value);
            return value;
        };
        const memory_stats now{.used = used_.load(),
                               .reserved = read(CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT),
                               .limit = limit_.load()};
        // The driver resets a peak to zero, however much is held.
        return {now, threshold_.load(), std::max(now.used, read(CU_MEMPOOL_ATTR_USED_MEM_HIGH)),
                std::max(now.reserved, read(CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH))};
    }

    void reset_peaks(const call_site& site) {
        write(handle(site), CU_MEMPOOL_ATTR_USED_MEM_HIGH, 0, site);
        write(handle(site), CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH, 0, site);
    }

    void set_limit(std::size_t bytes, const call_site& site) { bound(limit_, bytes, site); }

    void set_release_threshold(std::size_t bytes, const call_site& site) {
        bound(threshold_, bytes, site);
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

private:
    using clock = std::chrono::steady_clock;

    /// The driver takes memory from the device in steps of this.
    static constexpr std::size_t granule = std::size_t{32} << 20U;
    /// How long a buffer waits for room that only its own stream's frees take.
    static constexpr std::chrono::seconds patience{10};

    struct request {
        std::size_t bytes;
        CUmemoryPool pool;
        CUstream stream;
        timeline* line;
    };

    static void write(CUmemoryPool pool, CUmemPool_attribute which, cuuint64_t value,
                      const call_site& site) {
        const relaxed_capture relaxed;
        site.call(cu::MemPoolSetAttribute, pool, which, &value);
    }

    // The driver keeps the lesser of the two bounds. Of racing threads, the last to write sees
    // whether that has changed meanwhile.
    void bound(std::atomic<std::size_t>& which, std::size_t bytes, const call_site& site) {
        const auto lesser = [this] { return std::min(limit_.load(), threshold_.load()); };
        CUmemoryPool pool = handle(site);
        which.store(bytes);
        std::size_t keep = 0;
        do {
            keep = lesser();
            write(pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, keep, site);
        } while (keep != lesser());
    }

    // Gives nothing if the limit is in the way.
    std::optional<CUresult> try_allocate(CUdeviceptr& address, const request& wanted) noexcept {
        const std::size_t limit = limit_.load();
        if (limit != no_limit) return ask_within(limit, address, wanted);
        const CUresult result = ask_driver(address, wanted);
        if (result == CUDA_SUCCESS) used_ += wanted.bytes;
        return result;
    }

    static CUresult ask_driver(CUdeviceptr& address, const request& wanted) noexcept {
        return try_call(cu::MemAllocFromPoolAsync, &address, wanted.bytes, wanted.pool,
                        wanted.stream);
    }

    static std::size_t reserved_by(CUmemoryPool pool) noexcept {
        cuuint64_t bytes = 0;
        cu::MemPoolGetAttribute(pool, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT, &bytes);
        return bytes;
    }

    [[gnu::noinline]] std::optional<CUresult> ask_within(std::size_t limit, CUdeviceptr& address,
                                                         const request& wanted) noexcept {
        const std::size_t before = reserved_by(wanted.pool);
        const auto allows = [&](queued_frees::amounts now, bool reuses) {
            if (now.used > limit || wanted.bytes > limit - now.used) return false;
            if (reuses) return true;
            const std::size_t used = now.used + wanted.bytes;
            if (now.others > limit - used) return false;
            // Its own stream's frees may take it past the limit, but not the pool past the granule.
            const std::size_t growth = (wanted.bytes + granule - 1) / granule * granule;
            return used + now.others + now.own <= std::max(limit, before) ||
                   before + growth - granule <= limit;
        };
        const auto reused = queued_.claim(wanted.bytes, wanted.line, allows);
        if (!reused) return std::nullopt;
        const CUresult result = ask_driver(address, wanted);
        const std::size_t after = reserved_by(wanted.pool);
        if (result != CUDA_SUCCESS) {
            reused->bytes > 0 ? queued_.add(*reused, *wanted.line) : refund(wanted.bytes);
        } else if (reused->bytes > 0 && after > before && address != reused->start) {
            used_ +=
                reused->bytes;  // the driver has taken new memory, so the piece is still queued
            queued_.add(*reused, *wanted.line);
        }
        if (result == CUDA_SUCCESS && after > before && after - std::min(after, limit) > granule)
            cu::MemPoolTrimTo(wanted.pool, limit);
        return result;
    }

    // Whether nothing but its own stream's frees keeps it out. Those will end by themselves.
    bool only_has_to_wait(const request& wanted) noexcept {
        const auto [used, own, others] = queued_.as_seen_by(wanted.line);
        const std::size_t limit = limit_.load();
        return own > 0 && wanted.bytes <= limit && used + others <= limit - wanted.bytes;
    }

    [[gnu::cold]] void* retry(std::optional<CUresult> result, const request& wanted,
                              const call_site& site) {
        const clock::time_point give_up = clock::now() + patience;
        while (!result || result == CUDA_ERROR_OUT_OF_MEMORY) {
            // What was dropped may be free to go by now.
            result ? releases_->sweep_all() : releases_->sweep();
            queued_.update(wanted.line, site);
            const bool may_wait = only_has_to_wait(wanted) && clock::now() < give_up;
            CUdeviceptr address = 0;
            result = try_allocate(address, wanted);
            if (result == CUDA_SUCCESS) return to_pointer(address);
            if (result || !may_wait) break;
            std::this_thread::sleep_for(std::chrono::microseconds{100});
        }
        if (result) site.fail(cu::MemAllocFromPoolAsync, *result, " (", wanted.bytes, " bytes)");
        const auto [used, own, others] = queued_.as_seen_by(wanted.line);
        site.refuse(std::errc::not_enough_memory, wanted.bytes, " bytes, with ",
                    used + others + (only_has_to_wait(wanted) ? own : 0),
                    " in use, would pass the pool's limit of ", limit_.load());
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
    release_queue* releases_;
    spare_pools* spares_;
    std::atomic<CUmemoryPool> handle_{nullptr};
    std::atomic<std::size_t> used_{0};
    std::atomic<std::size_t> limit_{no_limit};
    std::atomic<std::size_t> threshold_{no_limit};
    queued_frees queued_{used_};
};

/// A device's own pool, and the empty ones that are kept for reuse. pool_ref.hpp says why.
struct device_pools final : extension {
    explicit device_pools(device_state& home) : own{home.handle, release_queue::of(home)} {}

    static device_pools& of(device_state& home) { return home.pools.get<device_pools>(home); }

    void drain(std::source_location /*where*/) override { own.tidy(); }

    void retire() noexcept override {
        own.retire();
        empty.retire();
    }

    pool_state own;
    spare_pools empty;
};

}  // namespace cudrive::inline v2::detail
