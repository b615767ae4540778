#pragma once

#include <cudrive/driver/address.hpp>
#include <cudrive/driver/feature.hpp>
#include <cudrive/gpu/detail/stream_state.hpp>
#include <cudrive/lifetime/release_queue.hpp>
#include <cudrive/memory/buffer.hpp>
#include <cudrive/memory/detail/standalone_memory.hpp>
#include <cudrive/memory/memory_kind.hpp>
#include <cudrive/memory/span.hpp>

#include <cuda.h>

#include <cstddef>
#include <memory>
#include <string_view>
#include <utility>

namespace cudrive::inline v2 {

namespace detail {

inline constexpr feature managed_allocation{"managed memory", CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY};

/// The driver itself, each time.
template <>
class memory_source<memory_kind::managed> {
public:
    static constexpr std::string_view allocating = "allocating managed memory";

    void* allocate(std::size_t bytes, const stream_ref& home, const call_site& site) {
        managed_allocation.require(home.context->device->handle, site);
        const context_guard current{home.context->root(), site};
        const relaxed_capture relaxed;
        block_ = std::make_unique<standalone_memory>(*home.context, cu::MemFree);
        const CUresult result =
            try_call(cu::MemAllocManaged, &block_->address, bytes, CU_MEM_ATTACH_GLOBAL);
        if (result != CUDA_SUCCESS) site.fail(cu::MemAllocManaged, result, " (", bytes, " bytes)");
        return to_pointer(block_->address);
    }

    void free(void* /*memory*/, std::size_t /*bytes*/, context_state& context) noexcept {
        release_queues::of(*context.device).slow_releases.defer(std::move(block_));
    }

private:
    std::unique_ptr<standalone_memory> block_;
};

}  // namespace detail

/// Memory that the host and every GPU may use at once, and that moves to whichever touches it. It
/// is not pooled, and freeing it holds up launches until the running kernels end: keep it for long.
template <gpu_element T>
using managed_buffer = basic_buffer<T, memory_kind::managed>;

/// A view of managed memory.
template <gpu_element T>
using managed_span = basic_span<T, memory_kind::managed>;

}  // namespace cudrive::inline v2
