#pragma once

#include <cudrive/driver/address.hpp>
#include <cudrive/driver/call_site.hpp>
#include <cudrive/driver/driver_state.hpp>
#include <cudrive/gpu/device.hpp>
#include <cudrive/memory/detail/location.hpp>
#include <cudrive/memory/memory_kind.hpp>

#include <cuda.h>

#include <cstddef>
#include <optional>
#include <source_location>

namespace cudrive::inline v2 {

/// What the driver knows about an address. Of ordinary host memory it knows nothing, and every
/// member is empty.
struct pointer_info {
    std::optional<memory_kind> kind{};        ///< registered memory counts as pinned
    std::optional<cudrive::device> device{};  ///< the GPU that it was made for

    /// The start of the driver's allocation or address range, which may be wider than a buffer.
    const void* range_start = nullptr;
    std::size_t range_bytes = 0;  ///< the size of that

    /// Asks about any address, whoever allocated it. Initialises the driver if need be.
    [[nodiscard]] static pointer_info of(
        const void* pointer, std::source_location where = std::source_location::current()) {
        const detail::call_site site{.doing = "inspecting a pointer", .where = where};
        detail::driver_state& driver = detail::driver_state::get(site);
        driver.status().require_callable(site);
        (void)driver.devices(site);

        const detail::address_facts found = detail::locate(detail::device_address(pointer), site);
        if (found.type == 0) return {};
        pointer_info info{.kind = memory_kind::device,
                          .range_start = detail::to_pointer(found.start),
                          .range_bytes = found.bytes};
        if (found.type == CU_MEMORYTYPE_HOST) info.kind = memory_kind::pinned;
        if (found.managed != 0) info.kind = memory_kind::managed;
        if (found.ordinal >= 0) info.device.emplace(found.ordinal, where);
        return info;
    }
};

}  // namespace cudrive::inline v2
