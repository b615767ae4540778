#pragma once

#include <cudrive/completion/call_site.hpp>
#include <cudrive/completion/calls.hpp>
#include <cudrive/completion/fence.hpp>
#include <cudrive/completion/marker.hpp>
#include <cudrive/completion/release_queue.hpp>
#include <cudrive/core/last_resort.hpp>
#include <cudrive/gpu/detail/pending_frees.hpp>
#include <cudrive/gpu/detail/pool_state.hpp>
#include <cudrive/gpu/detail/shared_handle.hpp>
#include <cudrive/gpu/detail/states.hpp>

#include <cuda.h>

#include <cstddef>
#include <source_location>
#include <utility>

namespace cudrive::inline v1::detail {

/// A pool that the program made.
struct owned_pool final : release_job {
    owned_pool(device_state& home, bool shareable) noexcept
        : device{&home}, pool{home.handle, home.releases, shareable} {}

    // Destroying a pool unmaps its memory, and nothing promises that this does not wait.
    void dispose(owned_job self) noexcept { device->slow_releases.defer(std::move(self)); }

    readiness poll() noexcept override { return frees.poll(); }

    void release() override {
        call_site{"destroying a pool", device->ordinal, std::source_location::current()}.check(
            cu::MemPoolDestroy, pool.retire());
    }

    device_state* device;
    pool_state pool;
    pending_frees frees{device->ordinal};
};

/// Keeps a pool until some frees are collected, whose mark the pool cannot keep.
struct loose_frees final : release_job, last_resort {
    loose_frees(const shared_handle<owned_pool>& from, marker after) noexcept
        : pool{from}, point{std::move(after)} {}

    readiness poll() noexcept override { return pool->frees.collect(point); }
    void release() override {}

    shared_handle<owned_pool> pool;
    marker point;
};

/// Any pool. A device's own is never destroyed, so it has no owner and nothing is counted.
struct pool_ref {
    pool_state& operator*() const noexcept { return owner ? owner->pool : device->pool; }
    pool_state* operator->() const noexcept { return &**this; }

    /// Needs relaxed capture mode.
    void free(void* memory, std::size_t bytes, context_state& context, CUstream stream,
              const call_site& site) const {
        (*this)->free(memory, bytes, stream, site);
        if (owner) note_free(context, stream, site);
    }

    device_state* device = nullptr;
    shared_handle<owned_pool> owner{};

private:
    [[gnu::noinline]] void note_free(context_state& context, CUstream stream,
                                     const call_site& site) const {
        // Someone else's context may be destroyed, with its events, after the next drain.
        const context_state* primary = context.device->primary.load();
        const bool lasting = primary != nullptr && primary->handle() == context.root();
        try {
            marker loose = lasting ? owner->frees.note(context, stream, site)
                                   : pending_frees::mark(context, stream, site);
            if (!loose.placed()) return;
            context.device->slow_releases.defer(make_job<loose_frees>(owner, std::move(loose)));
        } catch (...) {
            owner->frees.give_up();
            throw;
        }
    }
};

}  // namespace cudrive::inline v1::detail
