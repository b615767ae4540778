/// The simulated driver itself. With `CUDRIVE_SIM_SEPARATE` defined, include this in exactly one
/// file of the program; otherwise there is no need to.
#pragma once

#include <cudrive/sim/detail/driver.hpp>
#include <cudrive/sim/detail/installed.hpp>

#include <string_view>

// NOLINTBEGIN(misc-definitions-in-headers): they are inline, or in one file only
namespace cudrive::inline v2::detail::simulated {

CUDRIVE_DETAIL_SIM_LINKAGE void set_driver_version(int version) {
    driver::get().version = version;
}

CUDRIVE_DETAIL_SIM_LINKAGE void* find_export(const char* name) noexcept {
    return driver::get().exports.find(name, driver::get().version);
}

CUDRIVE_DETAIL_SIM_LINKAGE bool has_function(std::string_view name) {
    return driver::get().exports.has(name);
}

}  // namespace cudrive::inline v2::detail::simulated
// NOLINTEND(misc-definitions-in-headers)
