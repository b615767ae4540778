#pragma once

#include <cudrive/core/access.hpp>
#include <cudrive/gpu/context.hpp>
#include <cudrive/gpu/device.hpp>
#include <cudrive/lifetime/counted.hpp>
#include <cudrive/memory/detail/reservation.hpp>

#include <cuda.h>

#include <cstddef>
#include <source_location>

namespace cudrive::inline v2 {

/// Addresses with no memory behind them, for `mapped_buffer`s to take. Copies share the range, and
/// so do those buffers. Any thread may use it.
class address_range {
public:
    /// Reserves `bytes`, rounded up to the device's granularity. That takes none of its memory.
    address_range(const cudrive::device& gpu, std::size_t bytes,
                  std::source_location where = std::source_location::current())
        : state_{detail::make_ref<detail::reservation>(detail::primary_of(gpu, where), bytes,
                                                       where)} {}

    /// The first address.
    [[nodiscard]] CUdeviceptr native() const noexcept { return state_->start; }

    /// Its size, after rounding.
    [[nodiscard]] std::size_t size_bytes() const noexcept { return state_->bytes; }

    /// The GPU that can use what is mapped here from the start.
    [[nodiscard]] cudrive::device device() const noexcept {
        return detail::access::make<cudrive::device>(*state_->context->device);
    }

private:
    friend detail::access;

    detail::shared_ref<detail::reservation> state_;
};

}  // namespace cudrive::inline v2
