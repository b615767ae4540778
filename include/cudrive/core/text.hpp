#pragma once

#include <cudrive/core/error.hpp>

#include <source_location>
#include <string>
#include <string_view>

namespace cudrive::inline v2::detail {

/// Source text as an editor saved it, in the form that CUDA's compilers take: no byte-order mark,
/// and every line ended by a line feed. Line numbers stay as they were. `what` names it in errors.
inline std::string clean_text(std::string_view text, std::string_view what,
                              std::source_location where) {
    while (text.starts_with("\xEF\xBB\xBF")) text.remove_prefix(3);
    // An array's terminator, or the end-of-file mark of old editors.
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

}  // namespace cudrive::inline v2::detail
