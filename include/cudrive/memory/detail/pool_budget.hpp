#pragma once

#include <cudrive/core/scope_guard.hpp>
#include <cudrive/driver/address.hpp>
#include <cudrive/driver/call_site.hpp>
#include <cudrive/driver/context_state.hpp>
#include <cudrive/lifetime/marker.hpp>
#include <cudrive/lifetime/release_queue.hpp>
#include <cudrive/lifetime/timeline.hpp>
#include <cudrive/memory/detail/queued_frees.hpp>
#include <cudrive/memory/memory_stats.hpp>

#include <cuda.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <system_error>
#include <thread>
#include <utility>

namespace cudrive::inline v2::detail {

/// Allocates from a pool, counts what is in use, and keeps both that and the pool within a limit.
class pool_budget {
public:
    struct request {
        std::size_t bytes;
        CUmemoryPool pool;
        CUstream stream;
        timeline* line;  ///< that of `stream`, if the program can free into it
    };

    explicit pool_budget(release_queue& releases) noexcept : releases_{&releases} {}

    /// Needs relaxed capture mode.
    void* allocate(const request& wanted, const call_site& site) {
        CUdeviceptr address = 0;
        const std::optional<CUresult> result = try_allocate(address, wanted, site);
        return result == CUDA_SUCCESS ? to_pointer(address) : retry(result, wanted, site);
    }

    [[nodiscard]] std::size_t used() const noexcept { return used_.load(); }
    [[nodiscard]] std::size_t limit() const noexcept { return limit_.load(); }
    void set_limit(std::size_t bytes) noexcept { limit_.store(bytes); }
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

private:
    using clock = std::chrono::steady_clock;

    /// The driver takes memory from the device in steps of this.
    static constexpr std::size_t granule = std::size_t{32} << 20U;
    /// How long a buffer waits for room that only its own stream's frees take.
    static constexpr std::chrono::seconds patience{10};

    // Gives nothing if the limit is in the way.
    std::optional<CUresult> try_allocate(CUdeviceptr& address, const request& wanted,
                                         const call_site& site) {
        const std::size_t limit = limit_.load();
        if (limit != no_limit) return ask_within(limit, address, wanted, site);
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
                                                         const request& wanted,
                                                         const call_site& site) {
        const std::size_t growth =
            (std::min(wanted.bytes, limit) + granule - 1) / granule * granule;
        // In this order, one of the two counts shows any other call that overlaps this one.
        const std::uint64_t turn = calls_.load() + 1;
        const std::size_t others_growth = growing_.fetch_add(growth);
        ++calls_;
        const scope_exit grown{[&] { growing_ -= growth; }};
        const std::size_t before = reserved_by(wanted.pool);
        const bool may_grow = before + others_growth + growth - granule <= limit;
        bool frees_in_the_way = false;
        bool holds_piece = false;  // one that is done may have been trimmed, or given to another
        const auto allows = [&](queued_frees::amounts now, bool reuses) {
            if (now.used > limit || wanted.bytes > limit - now.used) return false;
            holds_piece = reuses && now.used + now.own + now.others <= before;
            if (reuses) return true;
            const std::size_t used = now.used + wanted.bytes;
            if (now.others > limit - used) return false;
            frees_in_the_way = !may_grow && now.own + now.others > 0;
            // Its own stream's frees may take it past the limit, but not the pool past the granule.
            return may_grow || used + now.others + now.own <= std::max(limit, before);
        };
        const auto reused = queued_.claim(wanted.bytes, wanted.line, allows);
        if (!reused) return std::nullopt;

        std::optional<CUresult> result;
        const scope_exit unclaim{[&] {
            if (result == CUDA_SUCCESS) return;
            reused->bytes > 0 ? queued_.add(*reused, *wanted.line) : refund(wanted.bytes);
        }};
        if (frees_in_the_way && wanted.line != nullptr)
            return result = ask_on_trial(limit, before, address, wanted, site);
        result = ask_driver(address, wanted);
        if (result != CUDA_SUCCESS || reserved_by(wanted.pool) <= before) return result;
        if (holds_piece && others_growth == 0 && calls_.load() == turn) {
            // It was this call that took new memory, so the piece is still queued.
            used_ += reused->bytes;
            queued_.add(*reused, *wanted.line);
        }
        (void)trim_toward(limit, wanted.pool);
        return result;
    }

    // Says whether it is then within a granule of the limit.
    static bool trim_toward(std::size_t limit, CUmemoryPool pool) noexcept {
        const auto within = [&] { return reserved_by(pool) <= std::max(limit, limit + granule); };
        if (within()) return true;
        cu::MemPoolTrimTo(pool, limit);
        return within();
    }

    // Only the driver knows whether the room between the queued frees is in one piece. So this asks
    // in an idle stream, where the memory can be given back at once if the pool has grown too far.
    std::optional<CUresult> ask_on_trial(std::size_t limit, std::size_t before,
                                         CUdeviceptr& address, request wanted,
                                         const call_site& site) {
        context_state& context = wanted.line->context();
        CUstream idle = wanted.stream = context.private_stream(site);
        const CUresult result = ask_driver(address, wanted);
        if (result != CUDA_SUCCESS) return result;
        if (reserved_by(wanted.pool) > before && !trim_toward(limit, wanted.pool)) {
            site.call(cu::MemFreeAsync, address, idle);
            site.call(cu::StreamSynchronize, idle);
            site.call(cu::MemPoolTrimTo, wanted.pool, limit);
            return std::nullopt;
        }
        const scope_fail undo{[&] { cu::MemFreeAsync(address, idle); }};
        if (!site.query(cu::StreamQuery, idle))
            wanted.line->wait_for(marker{context, idle, site}, site);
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
        std::optional<std::pair<queued_frees::amounts, std::size_t>> tried;
        while (!result || result == CUDA_ERROR_OUT_OF_MEMORY) {
            // What was dropped may be free to go by now.
            result ? releases_->sweep_all() : releases_->sweep();
            queued_.update(wanted.line, site);
            const bool may_wait = only_has_to_wait(wanted) && clock::now() < give_up;
            const std::pair now{queued_.as_seen_by(wanted.line), limit_.load()};
            if (std::exchange(tried, now) != now) {
                CUdeviceptr address = 0;
                result = try_allocate(address, wanted, site);
                if (result == CUDA_SUCCESS) return to_pointer(address);
            }
            if (result || !may_wait) break;
            std::this_thread::sleep_for(std::chrono::microseconds{100});
        }
        if (result) site.fail(cu::MemAllocFromPoolAsync, *result, " (", wanted.bytes, " bytes)");
        const auto [used, own, others] = queued_.as_seen_by(wanted.line);
        const std::size_t limit = limit_.load();
        const std::size_t in_use = used + others + (only_has_to_wait(wanted) ? own : 0);
        const bool fits = in_use <= limit && wanted.bytes <= limit - in_use;
        site.refuse(std::errc::not_enough_memory, wanted.bytes, " bytes, with ", in_use,
                    " in use, would pass the pool's limit of ", limit,
                    fits ? ", since frees that are still queued leave its room in pieces" : "");
    }

    release_queue* releases_;
    std::atomic<std::size_t> used_{0};
    std::atomic<std::size_t> limit_{no_limit};
    std::atomic<std::size_t> growing_{0};  // the most that the calls under way can add to the pool
    std::atomic<std::uint64_t> calls_{0};
    queued_frees queued_{used_};
};

}  // namespace cudrive::inline v2::detail
