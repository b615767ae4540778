#pragma once

#include <algorithm>
#include <cstddef>
#include <string_view>
#include <vector>

namespace cudrive::inline v2::detail {

/// Takes the next word, string or other character from PTX, past any comments. Empty at the end.
inline std::string_view take_ptx_token(std::string_view& text) noexcept {
    constexpr std::string_view word =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_$%";
    const auto take = [&](std::size_t length) {
        const std::string_view taken = text.substr(0, length);
        text.remove_prefix(taken.size());
        return taken;
    };
    for (;;) {
        take(text.find_first_not_of(" \t\n\f\v"));
        if (text.starts_with("//")) {
            take(text.find('\n'));
        } else if (text.starts_with("/*")) {
            take(std::min(text.find("*/", 2), text.size()) + 2);
        } else if (text.starts_with('"')) {
            return take(std::min(text.find_first_of("\"\n", 1), text.size()) + 1);
        } else {
            const bool is_word =
                text.starts_with('.') || text.substr(0, 1).find_first_of(word) == 0;
            return take(is_word ? text.find_first_not_of(word, 1) : 1);
        }
    }
}

/// The symbols of PTX that no other input of a link may define too.
template <class = void>
std::vector<std::string_view> strong_definitions_in_ptx(std::string_view text) {
    std::vector<std::string_view> names;
    while (!text.empty()) {
        if (take_ptx_token(text) != ".visible") continue;
        bool is_function = false;
        bool named = false;
        for (int depth = 0; !text.empty();) {
            const std::string_view token = take_ptx_token(text);
            if (token.empty() || token == ";") {
                if (is_function && named) names.pop_back();  // it was only a declaration
                break;
            }
            if (is_function && token == "{") break;
            if (token == "(" || token == "{") ++depth;
            if (token == ")" || token == "}") --depth;
            if (depth > 0) continue;
            if (token == ".func" || token == ".entry") is_function = true;
            if (token == "," && !is_function) named = false;
            if (named || token.find_first_of(".,)0123456789") == 0) continue;
            names.push_back(token);
            named = true;
        }
    }
    return names;
}

}  // namespace cudrive::inline v2::detail
