#pragma once

#include <cudrive/core/access.hpp>
#include <cudrive/driver/call_site.hpp>
#include <cudrive/driver/context_state.hpp>
#include <cudrive/gpu/context.hpp>
#include <cudrive/gpu/device.hpp>
#include <cudrive/lifetime/handle_resource.hpp>
#include <cudrive/lifetime/release_queue.hpp>
#include <cudrive/memory/detail/granules.hpp>

#include <cuda.h>

#include <cstddef>
#include <source_location>

namespace cudrive::inline v2 {

namespace detail {

// The driver keeps the memory for as long as it is mapped.
struct physical_state final : handle_resource<CUmemGenericAllocationHandle> {
    physical_state(context_state& home, std::size_t wanted, std::source_location where)
        : handle_resource{home, release_mode::slow} {
        const virtual_operation op{home, "creating physical memory", where};
        bytes = op.whole_granules(wanted, op.granularity());
        const CUmemAllocationProp properties = op.properties();
        release_queue::of(*home.device)
            .allocate(bytes, op, cu::MemCreate, &handle, bytes, &properties, 0);
        own(cu::MemRelease);
        outlasts_reset = true;
    }

    std::size_t bytes = 0;
};

}  // namespace detail

/// Device memory that has no address until a `mapped_buffer` gives it one. Copies share it, and it
/// is freed once they and all its mappings are gone. Any thread may use it.
class physical_memory {
public:
    /// The bytes that sizes and offsets on this device come in, such as 2 MiB.
    [[nodiscard]] static std::size_t granularity(
        const cudrive::device& gpu, std::source_location where = std::source_location::current()) {
        return detail::virtual_operation{detail::primary_of(gpu, where), "reading the granularity",
                                         where}
            .granularity();
    }

    /// Uninitialised memory of `bytes`, rounded up to the granularity. It is not from a pool.
    physical_memory(const cudrive::device& gpu, std::size_t bytes,
                    std::source_location where = std::source_location::current())
        : state_{detail::make_ref<detail::physical_state>(detail::primary_of(gpu, where), bytes,
                                                          where)} {}

    /// The driver's handle.
    [[nodiscard]] CUmemGenericAllocationHandle native() const noexcept { return state_->handle; }

    /// Its size, after rounding.
    [[nodiscard]] std::size_t size_bytes() const noexcept { return state_->bytes; }

    /// The GPU that it is on.
    [[nodiscard]] cudrive::device device() const noexcept {
        return detail::access::make<cudrive::device>(*state_->context->device);
    }

private:
    detail::shared_ref<detail::physical_state> state_;
};

}  // namespace cudrive::inline v2
