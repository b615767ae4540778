#pragma once

#include <cudrive/core/separate.hpp>
#include <cudrive/lifetime/resource.hpp>
#include <cudrive/lifetime/stream_operation.hpp>
#include <cudrive/memory/detail/memory_block.hpp>
#include <cudrive/memory/memory_kind.hpp>
#include <cudrive/memory/memory_pool.hpp>

#include <cuda.h>

#include <array>
#include <cstddef>
#include <limits>
#include <source_location>
#include <string_view>
#include <system_error>
#include <utility>

namespace cudrive::inline v2::detail {

ref<memory_block> allocate_on_device(stream_operation& op, std::size_t bytes);
ref<memory_block> allocate_in(const memory_pool& pool, stream_operation& op, std::size_t bytes);
ref<memory_block> allocate_pinned(stream_operation& op, std::size_t bytes);
ref<memory_block> allocate_managed(stream_operation& op, std::size_t bytes);

/// From where a buffer of this kind comes by default.
template <memory_kind Kind>
ref<memory_block> allocate_as(stream_operation& op, std::size_t bytes) {
    if constexpr (Kind == memory_kind::device) return allocate_on_device(op, bytes);
    return Kind == memory_kind::pinned ? allocate_pinned(op, bytes) : allocate_managed(op, bytes);
}

/// The untyped body of a buffer.
class allocation {
public:
    allocation() = default;

    /// `allocate(op, bytes)` gives the block, unless there are no bytes.
    template <class Allocate>
    allocation(memory_kind kind, timeline& home, std::size_t count, std::size_t element_size,
               std::source_location where, Allocate allocate)
        : bytes_{count * element_size} {
        stream_operation op{home, allocating[static_cast<std::size_t>(kind)], where,
                            batch_place::beside};
        op.refuse_per_thread();
        if (count > max_bytes / element_size) {
            op.refuse(std::errc::value_too_large, "the size of ", count, " elements of ",
                      element_size, " bytes overflows");
        }
        block_ =
            owning_ref<memory_block>{count > 0 ? allocate(op, bytes_) : make_ref<memory_block>(op)};
        data_ = block_->data;
    }

    allocation(allocation&& other) noexcept
        : block_{std::move(other.block_)},
          data_{std::exchange(other.data_, nullptr)},
          bytes_{std::exchange(other.bytes_, 0)} {}

    allocation& operator=(allocation other) noexcept {
        std::swap(block_, other.block_);
        std::swap(data_, other.data_);
        std::swap(bytes_, other.bytes_);
        return *this;
    }

    ~allocation() = default;

    /// Null if the buffer has no stream.
    [[nodiscard]] memory_block* block() const noexcept { return block_.get(); }
    [[nodiscard]] void* data() const noexcept { return data_; }
    [[nodiscard]] std::size_t bytes() const noexcept { return bytes_; }

private:
    static constexpr std::size_t max_bytes = std::numeric_limits<std::ptrdiff_t>::max();
    static constexpr std::array<std::string_view, 3> allocating{
        "allocating device memory", "allocating pinned memory", "allocating managed memory"};

    owning_ref<memory_block> block_;
    void* data_ = nullptr;
    std::size_t bytes_ = 0;
};

}  // namespace cudrive::inline v2::detail

#if CUDRIVE_DEFINITIONS

#include <cudrive/driver/feature.hpp>
#include <cudrive/lifetime/release_queue.hpp>
#include <cudrive/memory/detail/graph_memory.hpp>
#include <cudrive/memory/detail/memory_sources.hpp>
#include <cudrive/memory/detail/pool_ref.hpp>

namespace cudrive::inline v2::detail {

inline constexpr feature managed_allocation{"managed memory", CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY};

/// By a call such as `cuMemAlloc`, with `more` as its last arguments.
template <class Function, class... More>
[[gnu::noinline]] ref<memory_block> allocate_alone(const stream_operation& op, std::size_t bytes,
                                                   const Function& allocate, More... more) {
    return make_ref<standalone_block>(op, bytes, cu::MemFree, [&](const call_site& site) {
        CUdeviceptr address = 0;
        release_queue::of(*op.context().device)
            .allocate(bytes, site, allocate, &address, bytes, more...);
        return address;
    });
}

/// From `pool`, or from the graph that is being captured; on a device without pools, from neither.
inline ref<memory_block> allocate_from(pool_ref pool, stream_operation& op, std::size_t bytes) {
    if (!pool.device->has_pools && pool.device == op.context().device) [[unlikely]] {
        return allocate_alone(op, bytes, cu::MemAlloc);
    }
    if (op.capturing()) [[unlikely]] {
        return make_ref<captured_block>(op, bytes, pool);
    }
    return make_ref<pool_block>(op, bytes, std::move(pool));
}

CUDRIVE_OUT_OF_LINE ref<memory_block> allocate_on_device(stream_operation& op, std::size_t bytes) {
    return allocate_from({op.context().device}, op, bytes);
}

CUDRIVE_OUT_OF_LINE ref<memory_block> allocate_in(const memory_pool& pool, stream_operation& op,
                                                  std::size_t bytes) {
    pool_ref from = pool_of(pool);
    from.device->status->require_intact(op);
    return allocate_from(std::move(from), op, bytes);
}

CUDRIVE_OUT_OF_LINE ref<memory_block> allocate_pinned(stream_operation& op, std::size_t bytes) {
    return make_ref<pinned_block>(op, bytes);
}

CUDRIVE_OUT_OF_LINE ref<memory_block> allocate_managed(stream_operation& op, std::size_t bytes) {
    managed_allocation.require(op.context().device->handle, op);
    return allocate_alone(op, bytes, cu::MemAllocManaged, unsigned{CU_MEM_ATTACH_GLOBAL});
}

}  // namespace cudrive::inline v2::detail

#endif
