#pragma once

#include <cudrive/core/access.hpp>
#include <cudrive/core/category.hpp>
#include <cudrive/core/error.hpp>
#include <cudrive/driver/call_site.hpp>
#include <cudrive/loader/entry_point.hpp>
#include <cudrive/loader/nvml_types.hpp>
#include <cudrive/notify/detail/nvml_calls.hpp>

#include <string>
#include <string_view>
#include <system_error>
#include <utility>

namespace cudrive::inline v2 {

/// The category of NVML's `nvmlReturn_t` values.
inline const std::error_category& nvml_category() noexcept {
    using detail::nvml::result;
    constexpr auto message = [](int code) -> std::string {
        const char* text = detail::nvml::ErrorString(static_cast<result>(code));
        return detail::concat("NVML error ", code, " (", text != nullptr ? text : "unknown", ")");
    };
    constexpr auto is_fatal = [](int code) noexcept {
        return result{code} == result::gpu_is_lost || result{code} == result::reset_required;
    };
    static detail::lasting_category instance{detail::result_meanings{
        "nvml", message, static_cast<int>(result::out_of_memory), is_fatal}};
    return *instance;
}

namespace detail::nvml {

/// Throws unless `outcome`, which `function` gave, is success.
inline void check(const call_site& site, const api::entry_point_base& function, result outcome) {
    if (outcome != result::success)
        site.fail_in(function, {static_cast<int>(outcome), nvml_category()});
}

}  // namespace detail::nvml
}  // namespace cudrive::inline v2
