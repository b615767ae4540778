/// How files are named to NVRTC, which on Windows reads their names in a legacy code page.
#pragma once

#include <cudrive/core/os/path.hpp>
#include <cudrive/core/os/types.hpp>

#include <algorithm>
#include <string>
#include <string_view>

namespace cudrive::inline v2::detail {

/// A directive that gives the lines after it another file name in messages.
inline std::string line_directive(std::string_view name) {
    std::string directive = "#line 1 \"";
    for (const char c : name) {
        if (c == '"' || c == '\\') directive += '\\';
        directive += c == '\n' || c == '\0' ? '?' : c;
    }
    return directive + "\"\n";
}

constexpr bool garbles(char c) noexcept {
    return os::windows && static_cast<unsigned char>(c) > 127;
}

inline bool would_be_garbled(std::string_view name) noexcept {
    return std::any_of(name.begin(), name.end(), garbles);
}

/// For a folder that NVRTC is to read by itself.
inline std::string readable_folder(const std::string& path) {
    return would_be_garbled(path) ? os::legacy_path(path.c_str()).c_str() : path;
}

/// For a text that NVRTC is given in memory. A quote would end an `#include` of it.
inline std::string readable_name(std::string_view name, bool included) {
    std::string alias = name.starts_with('-') ? "./" : "";  // or it is taken for an option
    for (const char c : name) {
        const bool unfit = garbles(c) || (included && c == '"');
        alias += unfit ? '%' + std::to_string(static_cast<unsigned char>(c)) : std::string{c};
    }
    return alias;
}

}  // namespace cudrive::inline v2::detail
