#pragma once

#include <cudrive/completion/call_site.hpp>
#include <cudrive/completion/calls.hpp>
#include <cudrive/completion/fence.hpp>
#include <cudrive/completion/release_queue.hpp>
#include <cudrive/completion/tracker.hpp>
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
    pending_frees frees;  ///< those in contexts that cudrive keeps for good
};

/// Keeps a pool until a free is collected. The pool cannot see to that itself if the free was in
/// someone else's context, which may be destroyed, with its events, after the next drain.
struct foreign_free final : release_job {
    foreign_free(const shared_handle<owned_pool>& from, tracker& context, CUstream stream,
                 const call_site& site)
        : pool{from} {
        frees.note(context, stream, site);
    }

    readiness poll() noexcept override { return frees.poll(); }
    void release() override {}

    shared_handle<owned_pool> pool;
    pending_frees frees;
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
        const context_state* kept = context.device->primary.load();
        if (kept != nullptr && kept->handle() == context.root()) {
            owner->frees.note(context, stream, site);
        } else {
            context.device->releases.submit(make_job<foreign_free>(owner, context, stream, site));
        }
    }
};

}  // namespace cudrive::inline v1::detail
