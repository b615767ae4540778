#pragma once

#include <cudrive/core/error.hpp>

#include <algorithm>
#include <bit>
#include <cstddef>
#include <source_location>
#include <string>
#include <string_view>
#include <system_error>

namespace cudrive::inline v2::detail {

/// Source text as an editor saved it, in the form that CUDA's compilers take: no byte-order mark,
/// and every line ended by a line feed. Line numbers stay as they were. `what` names it in errors.
inline std::string clean_text(std::string_view text, std::string_view what,
                              std::source_location where) {
    while (text.starts_with("\xEF\xBB\xBF")) text.remove_prefix(3);
    // An array's terminator, or the end-of-file mark of old editors.
    if (text.size() > 1 && text.find_first_not_of('\0') == std::string_view::npos) {
        refuse(std::errc::illegal_byte_sequence, where, what, " has nothing but zero bytes");
    }
    while (text.ends_with('\0') || text.ends_with('\x1A')) text.remove_suffix(1);
    if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF")) {
        refuse(std::errc::illegal_byte_sequence, where, what,
               " is UTF-16 or UTF-32: save it as UTF-8");
    }
    if (const auto at = text.find('\0'); at != std::string_view::npos) {
        refuse(std::errc::illegal_byte_sequence, where, what, " has a zero byte at offset ", at,
               ", so it is binary or UTF-16, not UTF-8 text");
    }

    std::string clean;
    clean.reserve(text.size() + 1);
    char previous = '\0';
    for (const char c : text) {
        if (c != '\n' || previous != '\r') clean += c == '\r' ? '\n' : c;
        previous = c;
    }
    if (!clean.ends_with('\n')) clean += '\n';
    return clean;
}

/// Whether every byte that begins a character has just as many others after it as it announces.
inline bool is_utf8(std::string_view text) noexcept {
    int owed = 0;
    for (const char c : text) {
        const int ones = std::countl_one(static_cast<unsigned char>(c));
        if ((ones == 1) != (owed > 0) || ones > 4) return false;
        owed = ones > 1 ? ones - 1 : owed - ones;
    }
    return owed == 0;
}

/// `clean_text` for what a preprocessor reads. In Shift-JIS, Big5 and GBK a character can end in
/// the byte of a backslash, which at the end of a comment would swallow the next line.
inline std::string clean_source(std::string_view text, std::string_view what,
                                std::source_location where) {
    std::string clean = clean_text(text, what, where);
    const std::string_view all = clean;
    for (auto at = all.find("\\\n", 1); at != std::string_view::npos;
         at = all.find("\\\n", at + 1)) {
        if (static_cast<unsigned char>(all[at - 1]) < 128) continue;
        const std::string_view before = all.substr(0, at);
        if (is_utf8(before.substr(before.rfind('\n') + 1))) continue;
        refuse(
            std::errc::illegal_byte_sequence, where, what, " is not UTF-8, and its line ",
            std::count(before.begin(), before.end(), '\n') + 1,
            " ends in a byte that would join it to the next, as Shift-JIS can: save it as UTF-8");
    }
    return clean;
}

inline constexpr std::string_view hex_digits = "0123456789abcdef";

inline std::string to_hex(std::string_view bytes) {
    std::string text;
    for (const char c : bytes) {
        text += hex_digits[static_cast<unsigned char>(c) / 16U];
        text += hex_digits[static_cast<unsigned char>(c) % 16U];
    }
    return text;
}

}  // namespace cudrive::inline v2::detail
