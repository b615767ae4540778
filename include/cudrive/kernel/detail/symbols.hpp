/// What a kernel's symbol says: its name in the source, and the types of its parameters.
#pragma once

#include <cudrive/kernel/detail/value_type.hpp>

#include <cxxabi.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <memory>
#include <new>
#include <numeric>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace cudrive::inline v2::detail {

/// Such as "void attend<64>(float const*)". A symbol that is not mangled stays as it is.
inline std::string demangled(const std::string& symbol) {
    if (!symbol.starts_with("_Z")) return symbol;
    int status = 0;
    const std::unique_ptr<char, void (*)(void*)> text{
        abi::__cxa_demangle(symbol.c_str(), nullptr, nullptr, &status), std::free};
    if (status == -1) throw std::bad_alloc{};
    return text ? text.get() : symbol;
}

/// Where the last parentheses of a declaration open; `npos` if it has none.
inline std::size_t parameter_list_of(std::string_view declaration) noexcept {
    int depth = 0;
    for (std::size_t at = declaration.rfind(')') + 1; at-- > 0;) {
        if (declaration[at] == ')') ++depth;
        if (declaration[at] == '(' && --depth == 0) return at;
    }
    return std::string_view::npos;
}

/// Such as "attend<64>".
inline std::string source_name(const std::string& symbol) {
    std::string name = demangled(symbol);
    name.resize(std::min(name.size(), parameter_list_of(name)));
    constexpr std::string_view nameless = "(anonymous namespace)::";
    for (auto at = name.find(nameless); at != std::string::npos; at = name.find(nameless, at))
        name.erase(at, nameless.size());
    return name.starts_with("void ") ? name.substr(5) : name;
}

/// A source name without what people and the demangler spell differently.
inline std::string plain_spelling(std::string_view name) {
    std::string plain;
    const auto is_word = [](char c) {
        return c == '_' || (c >= '0' && c <= '9') || ((c | ' ') >= 'a' && (c | ' ') <= 'z');
    };
    if (name.starts_with("::")) name.remove_prefix(2);
    while (!name.empty()) {
        const auto length =
            static_cast<std::size_t>(std::ranges::find_if_not(name, is_word) - name.begin());
        std::string_view piece = name.substr(0, std::max<std::size_t>(length, 1));
        name.remove_prefix(piece.size());
        if (piece[0] >= '0' && piece[0] <= '9')
            piece = piece.substr(0, piece.find_first_of("uUlL"));
        if (piece == "half") piece = "__half";
        if (piece != " " && (piece != "int" || !plain.ends_with("unsigned"))) plain += piece;
    }
    return plain;
}

/// The fewest characters to add, remove or change to turn one text into the other.
inline std::size_t edit_distance(std::string_view from, std::string_view to) {
    std::vector<std::size_t> row(to.size() + 1);
    std::iota(row.begin(), row.end(), std::size_t{0});
    for (const char c : from) {
        std::size_t diagonal = row[0]++;
        for (std::size_t i = 1; i < row.size(); ++i) {
            const std::size_t changed = diagonal + (c == to[i - 1] ? 0 : 1);
            diagonal = std::exchange(row[i], std::min({changed, row[i] + 1, row[i - 1] + 1}));
        }
    }
    return row.back();
}

/// For a type as the demangler spells it. In a template, a name may stand for any type.
inline value_type parse_type(std::string_view text, bool in_template) noexcept {
    using enum value_type::family;
    static constexpr std::array<std::pair<std::string_view, value_type>, 19> known{{
        {"void", {}},
        {"bool", {unsigned_integer, 1}},
        {"char", {integer, 1}},
        {"signed char", {signed_integer, 1}},
        {"unsigned char", {unsigned_integer, 1}},
        {"short", {signed_integer, 2}},
        {"unsigned short", {unsigned_integer, 2}},
        {"int", {signed_integer, 4}},
        {"unsigned int", {unsigned_integer, 4}},
        {"long", {signed_integer, sizeof(long)}},
        {"unsigned long", {unsigned_integer, sizeof(long)}},
        {"long long", {signed_integer, 8}},
        {"unsigned long long", {unsigned_integer, 8}},
        {"float", {floating, 4}},
        {"double", {floating, 8}},
        {"__half", {half}},
        {"__half2", {half}},
        {"__nv_bfloat16", {bfloat16}},
        {"__nv_bfloat162", {bfloat16}},
    }};
    std::uint8_t pointers = 0;
    for (std::size_t before = 0; std::exchange(before, text.size()) != text.size();) {
        for (const std::string_view ending : {"*", " const", " volatile", " restrict"}) {
            if (!text.ends_with(ending)) continue;
            text.remove_suffix(ending.size());
            if (ending == "*") ++pointers;
        }
    }
    for (const auto& [name, type] : known) {
        if (name == text) return {type.base, type.size, pointers};
    }
    // References, pointers to functions or arrays, and rare numbers are not worth telling apart.
    const bool is_class = !in_template && !text.ends_with('&') && !text.ends_with(')') &&
                          !text.ends_with(']') && !text.starts_with('_');
    return {is_class ? other : unknown, 0, pointers};
}

/// The types in the last parentheses of a demangled declaration.
inline std::vector<value_type> parse_parameters(std::string_view declaration) {
    std::vector<value_type> types;
    const std::size_t open = parameter_list_of(declaration);
    if (open == std::string_view::npos) return types;
    const bool in_template = declaration.substr(0, open).ends_with('>');
    int depth = 0;
    for (std::size_t start = open + 1, at = start; at < declaration.size() && depth >= 0; ++at) {
        const char c = declaration[at];
        if (c == '(' || c == '<') ++depth;
        if (c == ')' || c == '>') --depth;
        if (depth > 0 || (depth == 0 && c != ',') || at <= start) continue;
        types.push_back(parse_type(declaration.substr(start, at - start), in_template));
        start = at + 2;
    }
    return types;
}

}  // namespace cudrive::inline v2::detail
