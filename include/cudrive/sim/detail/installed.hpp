/// All that the simulator's controls need of its exports, which are most of its compile time.
#pragma once

#include <string_view>

#ifdef CUDRIVE_SIM_SEPARATE
#define CUDRIVE_DETAIL_SIM_LINKAGE
#else
#define CUDRIVE_DETAIL_SIM_LINKAGE inline
#endif

namespace cudrive::inline v2::detail::simulated {

/// Call it once, before the loader sees the driver.
CUDRIVE_DETAIL_SIM_LINKAGE void set_driver_version(int version);

/// What the loader calls in the place of `dlsym`.
CUDRIVE_DETAIL_SIM_LINKAGE void* find_export(const char* name) noexcept;

/// Whether there is a function of this name, without any suffix.
CUDRIVE_DETAIL_SIM_LINKAGE bool has_function(std::string_view name);

}  // namespace cudrive::inline v2::detail::simulated
