/// What a reset leaves allocated: the memory of pools, imported ones too, and that of graphs.
#pragma once

#include <cudrive/driver/driver_state.hpp>
#include <cudrive/driver/operation.hpp>

#include <cuda.h>

#include <source_location>

namespace cudrive::inline v2::detail {

/// Freeing it takes a context, and a destructor must not create one.
[[nodiscard]] inline bool can_free_stranded(const device_state& home) noexcept {
    return driver_state::primary_is_active(home);
}

[[gnu::cold]] inline void free_stranded(device_state& home, CUdeviceptr address) {
    const auto where = std::source_location::current();
    operation{home.owner->primary_context(home, where), "freeing memory after a reset", where}.call(
        cu::MemFree, address);
}

}  // namespace cudrive::inline v2::detail
