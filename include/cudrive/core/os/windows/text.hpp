/// Between cudrive's UTF-8 and the system's UTF-16.
#pragma once

#include <cudrive/core/fixed_text.hpp>
#include <cudrive/core/os/types.hpp>
#include <cudrive/core/os/windows/calls.hpp>

#include <array>
#include <cstddef>
#include <string_view>

namespace cudrive::inline v2::detail::os::win32 {

using wide_text = std::array<char16_t, 4096>;

/// Empty if `text` is too long, or is not UTF-8.
inline wide_text wide(const char* text) noexcept {
    constexpr u32 strictly = 8;
    wide_text result{};
    if (widen(utf8, strictly, text, -1, result.data(), int{result.size()}) == 0) result[0] = 0;
    return result;
}

/// Empty if `text` is too long.
template <std::size_t Capacity = 4095>
fixed_text<Capacity> narrowed(name text) noexcept {
    std::array<char, Capacity + 1> bytes{};
    const int size = narrow(utf8, 0, text, -1, bytes.data(), int{bytes.size()}, nullptr, nullptr);
    return fixed_text<Capacity>{}.append(size != 0 ? bytes.data() : "");
}

/// A path as the system takes it: absolute, with backslashes, and of any length.
inline wide_text system_path(const char* path) noexcept {
    wide_text full{};
    const u32 length = full_path(wide(path).data(), u32{full.size()} - 8, full.data(), nullptr);
    if (length >= full.size() - 8) return {};
    std::u16string_view rest{full.data(), length};
    if (length < 248 || rest.starts_with(uR"(\\?\)") || rest.starts_with(uR"(\\.\)")) return full;

    // A prefix lifts the limit on the length.
    const bool shared = rest.starts_with(uR"(\\)");
    const std::u16string_view prefix = shared ? uR"(\\?\UNC)" : uR"(\\?\)";
    if (shared) rest.remove_prefix(1);
    wide_text prefixed{};
    rest.copy(prefixed.data() + prefix.copy(prefixed.data(), prefix.size()), rest.size());
    return prefixed;
}

/// A path as cudrive keeps it: with no such prefix, and with forward slashes.
inline path_text plain_path(wide_text path) noexcept {
    for (char16_t& c : path) {
        if (c == u'\\') c = u'/';
    }
    const std::u16string_view all{path.data()};
    if (all.starts_with(u"//?/UNC/")) return path_text{}.append("/", narrowed(&path[7]).view());
    return narrowed(&path[all.starts_with(u"//?/") ? 4 : 0]);
}

}  // namespace cudrive::inline v2::detail::os::win32
