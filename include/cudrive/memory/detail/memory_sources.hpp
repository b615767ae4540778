/// Where device and pinned buffers get their memory.
#pragma once

#include <cudrive/core/thread_marks.hpp>
#include <cudrive/driver/address.hpp>
#include <cudrive/gpu/detail/capture.hpp>
#include <cudrive/gpu/detail/stream_state.hpp>
#include <cudrive/gpu/detail/stream_uses.hpp>
#include <cudrive/lifetime/release_queue.hpp>
#include <cudrive/memory/detail/graph_memory.hpp>
#include <cudrive/memory/detail/pinned_store.hpp>
#include <cudrive/memory/detail/pool_ref.hpp>
#include <cudrive/memory/detail/standalone_memory.hpp>
#include <cudrive/memory/memory_kind.hpp>

#include <cuda.h>

#include <concepts>
#include <cstddef>
#include <memory>
#include <source_location>
#include <string_view>
#include <system_error>
#include <utility>

namespace cudrive::inline v2::detail {

/// A pool, or the graph that is being captured, or else a standalone allocation.
template <>
class memory_source<memory_kind::device> {
public:
    static constexpr std::string_view allocating = "allocating device memory";

    void* allocate(std::size_t bytes, const stream_ref& home, const call_site& site) {
        pool_.device = home.context->device;
        return from_pool(bytes, home.handle, site);
    }

    void* allocate(std::size_t bytes, const stream_ref& home, const call_site& site,
                   const pool_ref& pool) {
        pool.device->status->require_intact(site);
        pool_ = pool;
        return from_pool(bytes, home.handle, site);
    }

    /// `make` gives a `standalone_memory`. It runs in relaxed capture mode, in `home`'s context.
    template <std::invocable<const context_state&, std::size_t, const call_site&> Make>
    void* allocate(std::size_t bytes, const stream_ref& home, const call_site& site,
                   const Make& make) {
        const context_guard current{home.context->root(), site};
        const relaxed_capture relaxed;
        standalone_ = make(*home.context, bytes, site);
        return to_pointer(standalone_->address);
    }

    /// The usual case, with no allocation and no wait: pool memory that only its stream has used.
    bool free_in_stream_order(void* memory, std::size_t bytes, const stream_uses& uses) {
        if (standalone_ || pool_.shareable() || marks().in_driver_callback) return false;
        const stream_ref& home = *uses.home();
        const call_site site = freeing(*home.context);
        const context_guard current = home.context->enter_for(home.handle, site);
        if (capture_ != no_capture) return free_in_capture(memory, capture_, home, uses, site);

        CUstreamCaptureStatus capture{};
        if (uses.others() != nullptr ||
            cu::StreamIsCapturing(home.handle, &capture) != CUDA_SUCCESS ||
            capture != CU_STREAM_CAPTURE_STATUS_NONE) {
            return false;
        }
        const relaxed_capture relaxed;
        pool_.free(memory, bytes, *home.context, home.handle, site);
        return true;
    }

    void free(void* memory, std::size_t bytes, context_state& context) {
        const call_site site = freeing(context);
        if (standalone_) {
            release_queues::of(*context.device).slow_releases.defer(std::move(standalone_));
        } else if (capture_ != no_capture) {
            free_after_capture(memory, context.private_stream(site), site);
        } else {
            pool_.free(memory, bytes, context, context.private_stream(site), site);
        }
    }

    /// Null for the memory of a pool or a graph.
    [[nodiscard]] const standalone_memory* standalone() const noexcept { return standalone_.get(); }

    [[nodiscard]] bool in_shareable_pool() const noexcept { return pool_.shareable(); }

private:
    static call_site freeing(const context_state& context) noexcept {
        return {"freeing device memory", context.ordinal(), std::source_location::current()};
    }

    void* from_pool(std::size_t bytes, CUstream stream, const call_site& site) {
        if (!is_capturing(stream, site)) [[likely]] {
            return pool_.allocate(bytes, stream, site);
        }
        if (pool_.shareable()) {
            site.refuse(std::errc::operation_not_supported,
                        "the stream is being captured, and a graph's memory cannot be shareable");
        }
        capture_ = capture_of(stream, site).id;
        return allocate_in_capture(bytes, pool_->handle(site), stream, site);
    }

    pool_ref pool_;
    cuuint64_t capture_ = no_capture;  // the one that it was made in
    std::unique_ptr<standalone_memory> standalone_;
};

/// The context's cache.
template <>
class memory_source<memory_kind::pinned> {
public:
    static constexpr std::string_view allocating = "allocating pinned memory";

    void* allocate(std::size_t bytes, const stream_ref& home, const call_site& site) {
        return pinned_store::of(*home.context).allocate(bytes, site);
    }

    void free(void* memory, std::size_t bytes, context_state& context) {
        pinned_store::of(context).recycle(memory, bytes);
    }
};

}  // namespace cudrive::inline v2::detail
