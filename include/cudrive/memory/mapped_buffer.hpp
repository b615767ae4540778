#pragma once

#include <cudrive/core/access.hpp>
#include <cudrive/core/error.hpp>
#include <cudrive/driver/address.hpp>
#include <cudrive/gpu/device.hpp>
#include <cudrive/lifetime/use.hpp>
#include <cudrive/memory/address_range.hpp>
#include <cudrive/memory/detail/buffer_interface.hpp>
#include <cudrive/memory/detail/mapping.hpp>
#include <cudrive/memory/memory_kind.hpp>
#include <cudrive/memory/physical_memory.hpp>
#include <cudrive/memory/span.hpp>

#include <cuda.h>

#include <cstddef>
#include <cstdint>
#include <source_location>
#include <system_error>
#include <type_traits>

namespace cudrive::inline v2 {

/// What a device's kernels may do with mapped memory. Anything more is a fault.
enum class memory_access : std::uint8_t {
    none = CU_MEM_ACCESS_FLAGS_PROT_NONE,            ///< nothing
    read = CU_MEM_ACCESS_FLAGS_PROT_READ,            ///< only read it
    read_write = CU_MEM_ACCESS_FLAGS_PROT_READWRITE  ///< read and write it
};

/// Physical memory at chosen addresses. It is move-only, every stream may use it at once, and it
/// can be dropped at any time: it is unmapped after the work that uses it.
template <gpu_element T>
    requires(!std::is_const_v<T>)
class mapped_buffer : public detail::buffer_interface<mapped_buffer<T>, T, memory_kind::device> {
public:
    /// Has no address, as a moved-from one has none.
    mapped_buffer() = default;

    /// An empty buffer, `offset` bytes into `range`, to `append` to.
    explicit mapped_buffer(const address_range& range, std::size_t offset = 0,
                           std::source_location where = std::source_location::current())
        : state_{detail::mapping::at(detail::access::state(range), offset, where)} {}

    /// Maps all of `memory` there.
    mapped_buffer(const address_range& range, std::size_t offset, const physical_memory& memory,
                  std::source_location where = std::source_location::current())
        : mapped_buffer{range, offset, where} {
        append(memory, where);
    }

    /// Maps all of `memory` at its end. If a dropped buffer still has those addresses, this blocks
    /// as `device::drain()` does. A failure changes nothing.
    void append(const physical_memory& memory,
                std::source_location where = std::source_location::current()) {
        placed(where).append(memory, where);
    }

    /// Says what `gpu` may do with it, and with what is appended later. That holds at once, for
    /// queued work too. At first only the range's device has access, to read and write.
    void set_access(const device& gpu, memory_access allowed,
                    std::source_location where = std::source_location::current()) {
        placed(where).set_access(gpu.native(), static_cast<CUmemAccess_flags>(allowed), where);
    }

    /// The first element. Only kernels and raw calls may follow it.
    [[nodiscard]] T* data() noexcept { return start(); }
    [[nodiscard]] const T* data() const noexcept { return start(); }

    /// The number of whole elements in what is mapped.
    [[nodiscard]] std::size_t size() const noexcept {
        return state_ ? state_->bytes() / sizeof(T) : 0;
    }

private:
    friend detail::access;

    [[nodiscard]] detail::resource* used_resource() const noexcept { return state_.get(); }

    [[nodiscard]] T* start() const noexcept {
        return state_ ? static_cast<T*>(detail::to_pointer(state_->start())) : nullptr;
    }

    detail::mapping& placed(std::source_location where) {
        if (!state_)
            detail::refuse(std::errc::invalid_argument, where, "the buffer has no address");
        return *state_.get();
    }

    detail::owning_ref<detail::mapping> state_;
};

}  // namespace cudrive::inline v2
