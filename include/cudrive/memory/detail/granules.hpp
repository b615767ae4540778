/// The unit in which virtual memory is reserved, created and mapped.
#pragma once

#include <cudrive/core/error.hpp>
#include <cudrive/driver/feature.hpp>
#include <cudrive/driver/operation.hpp>
#include <cudrive/memory/detail/pool_access.hpp>

#include <cuda.h>

#include <cstddef>
#include <limits>
#include <source_location>
#include <string_view>
#include <system_error>

namespace cudrive::inline v2::detail {

inline constexpr feature virtual_memory{"virtual memory management",
                                        CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED};

/// Some calls for a device's virtual memory, in its context and with no harm to a capture.
class [[nodiscard]] virtual_operation : public operation {
public:
    virtual_operation(const context_state& home, std::string_view action,
                      std::source_location from = std::source_location::current())
        : operation{home, action, from}, home_{home.device} {}

    /// What describes the device's own memory.
    [[nodiscard]] CUmemAllocationProp properties() const noexcept {
        CUmemAllocationProp wanted{};
        wanted.type = CU_MEM_ALLOCATION_TYPE_PINNED;
        wanted.location = location_of(home_->handle);
        return wanted;
    }

    [[nodiscard]] std::size_t granularity() const {
        virtual_memory.require(home_->handle, *this);
        const CUmemAllocationProp wanted = properties();
        std::size_t bytes = 0;
        call(cu::MemGetAllocationGranularity, &bytes, &wanted, CU_MEM_ALLOC_GRANULARITY_MINIMUM);
        return bytes;
    }

    [[nodiscard]] std::size_t whole_granules(std::size_t bytes, std::size_t granule) const {
        constexpr std::size_t most = std::numeric_limits<std::ptrdiff_t>::max();
        if (bytes == 0) refuse(std::errc::invalid_argument, "the size is 0");
        if (bytes > most - granule) {
            refuse(std::errc::value_too_large, "rounding ", bytes, " bytes up overflows");
        }
        return (bytes + granule - 1) / granule * granule;
    }

private:
    device_state* home_;
};

}  // namespace cudrive::inline v2::detail
