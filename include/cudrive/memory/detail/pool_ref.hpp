/// Pools that the program makes, and how they end.
///
/// Driver 580 keeps a record for each stream that has allocated from a pool or freed into it.
/// Synchronising the stream, or running its host functions, locks those records, and
/// `cuMemPoolDestroy` frees them unguarded: the other thread then hangs on a freed mutex. So a pool
/// that the program's streams have met is never destroyed, but emptied and used again. A shareable
/// pool must be destroyed, since other processes can reach it, so it meets only a stream of its
/// own. That is destroyed first, which removes its record safely.
#pragma once

#include <cudrive/driver/call_site.hpp>
#include <cudrive/driver/context_state.hpp>
#include <cudrive/driver/driver_state.hpp>
#include <cudrive/driver/guards.hpp>
#include <cudrive/lifetime/marker.hpp>
#include <cudrive/lifetime/release_queue.hpp>
#include <cudrive/lifetime/resource.hpp>
#include <cudrive/lifetime/timeline.hpp>
#include <cudrive/memory/detail/pending_frees.hpp>
#include <cudrive/memory/detail/pool_state.hpp>

#include <cuda.h>

#include <cstddef>
#include <source_location>
#include <utility>

namespace cudrive::inline v2::detail {

/// A pool that the program made.
struct owned_pool final : resource {
    // Its memory is unmapped at the end, and nothing promises that this does not wait.
    owned_pool(device_state& home, bool shareable)
        : resource{home, release_mode::slow},
          device{&home},
          pool{home.handle, release_queue::of(home),
               shareable ? nullptr : &device_pools::of(home).empty, shareable} {}

    /// For a shareable pool. Any other context might end before the pool does.
    void make_own_stream(const call_site& site) {
        const context_state& primary = device->owner->primary_context(*device, site.where);
        own_stream = primary.make_stream(site);
        own_status = &primary.status();
    }

    /// The memory is ready for any stream, and nothing waits: `own_stream` never has work.
    [[nodiscard, gnu::cold]] void* allocate_in_own_stream(std::size_t bytes,
                                                          const call_site& site) {
        own_status->require_intact(site);
        const relaxed_capture relaxed;
        void* memory = pool.allocate(bytes, own_stream, nullptr, site);
        const CUresult result = try_call(cu::StreamSynchronize, own_stream);
        if (result != CUDA_SUCCESS) {
            pool.budget.refund(bytes);
            cu::MemFreeAsync(device_address(memory), own_stream);
        }
        site.check(cu::StreamSynchronize, result);
        return memory;
    }

    readiness poll() noexcept override { return frees.poll(); }

    void release() override {
        const call_site site{"releasing a pool", device->ordinal, std::source_location::current()};
        if (!pool.shareable()) return pool.recycle(site);
        if (own_stream != nullptr && !own_status->was_reset()) {
            site.call(cu::StreamSynchronize, own_stream);
            site.call(cu::StreamDestroy, own_stream);
        }
        site.check(cu::MemPoolDestroy, pool.retire());
    }

    device_state* device;
    pool_state pool;
    pending_frees frees{device->ordinal};
    CUstream own_stream = nullptr;
    const driver_status* own_status = nullptr;  ///< of its context
};

/// Keeps a pool until some frees are collected, whose mark the pool cannot keep.
struct loose_frees final : resource {
    loose_frees(const ref<owned_pool>& from, marker after)
        : resource{*from->device, release_mode::slow}, pool{from}, point{std::move(after)} {}

    readiness poll() noexcept override { return pool->frees.collect(point); }

    ref<owned_pool> pool;
    marker point;
};

/// Any pool. A device's own never ends, so it has no owner and nothing is counted.
struct pool_ref {
    pool_state& operator*() const { return owner ? owner->pool : device_pools::of(*device).own; }
    pool_state* operator->() const { return &**this; }

    [[nodiscard]] bool shareable() const noexcept { return owner && owner->pool.shareable(); }

    void* allocate(std::size_t bytes, timeline& line, const call_site& site) const {
        return shareable() ? owner->allocate_in_own_stream(bytes, site)
                           : (*this)->allocate(bytes, line.handle(), &line, site);
    }

    /// Needs relaxed capture mode, and a `refund`. A shareable pool ignores `stream`: its work must
    /// be done.
    void free(void* memory, context_state& context, CUstream stream, const call_site& site) const {
        const context_guard current = context.enter_for(stream, site);
        site.call(cu::MemFreeAsync, device_address(memory),
                  shareable() ? owner->own_stream : stream);
        if (owner && !shareable()) note_free(context, stream, site);
    }

    device_state* device = nullptr;
    ref<owned_pool> owner{};

private:
    [[gnu::noinline]] void note_free(context_state& context, CUstream stream,
                                     const call_site& site) const {
        // The pool keeps no event of a context that may be destroyed.
        marker loose = context.lasting() ? owner->frees.note(context, stream, site)
                                         : pending_frees::mark(context, stream, site);
        if (loose.placed()) (void)make_ref<loose_frees>(owner, std::move(loose));
    }
};

}  // namespace cudrive::inline v2::detail
