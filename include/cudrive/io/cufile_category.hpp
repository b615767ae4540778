#pragma once

#include <cudrive/core/category.hpp>
#include <cudrive/core/error.hpp>

#include <string>
#include <string_view>
#include <system_error>

namespace cudrive::inline v2 {

namespace detail {

// The library has no function for this, and its header need not be there.
constexpr std::string_view cufile_hint(int code) noexcept {
    switch (code) {
        case 5001:
        case 5033: return "it could not start";
        case 5007:
        case 5009: return "it does not support this machine or GPU";
        case 5008:
        case 5018:
        case 5034: return "it does not take this file or file system";
        case 5011: return "one of its calls to the CUDA driver failed";
        case 5012:
        case 5013:
        case 5014:
        case 5015:
        case 5036: return "it does not take this memory";
        case 5019:
        case 5020: return "before CUDA 12.2 it takes only files opened with O_DIRECT";
        case 5027:
        case 5030: return "it may not know the file system, as happens without udev's database";
        default: return "see CUfileOpError in cufile.h";
    }
}

}  // namespace detail

namespace io {

/// The category of cuFile's `CUfileOpError` values.
inline const std::error_category& cufile_category() noexcept {
    constexpr auto message = [](int code) -> std::string {
        return detail::concat("cuFile error ", code, " (", detail::cufile_hint(code), ")");
    };
    static detail::lasting_category instance{detail::result_meanings{"cufile", message}};
    return *instance;
}

}  // namespace io
}  // namespace cudrive::inline v2
