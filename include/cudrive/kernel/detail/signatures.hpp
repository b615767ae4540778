/// The parameters of an image's `extern "C"` kernels, as far as the image tells them.
#pragma once

#include <cudrive/core/separate.hpp>
#include <cudrive/kernel/detail/value_type.hpp>

#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace cudrive::inline v2::detail {

using signature_table = std::map<std::string, std::vector<value_type>, std::less<>>;

/// Reads PTX's declarations, and the symbols of jit/detail/signature_probe.hpp, wherever they are.
[[gnu::cold]] signature_table signatures_in(std::string_view image);

}  // namespace cudrive::inline v2::detail

#if CUDRIVE_DEFINITIONS

#include <cudrive/gpu/detail/image.hpp>
#include <cudrive/gpu/detail/image_targets.hpp>
#include <cudrive/kernel/detail/symbols.hpp>

#include <algorithm>
#include <charconv>
#include <cstddef>
#include <utility>

namespace cudrive::inline v2::detail {

/// For what follows one `.param`. Untyped bits and arrays may be anything.
inline value_type ptx_parameter(std::string_view text) noexcept {
    using enum value_type::family;
    const auto has = [&](std::string_view part) {
        return text.find(part) != std::string_view::npos;
    };
    if (has("[")) return {};
    if (has(".ptr")) return {.pointers = 1};
    if (has(".f32")) return {floating, 4};
    if (has(".f64")) return {floating, 8};
    if (has(".u64") || has(".s64")) return {word, 8};
    if (has(".u32") || has(".s32")) return {integer, 4};
    return {};
}

CUDRIVE_OUT_OF_LINE signature_table signatures_in(std::string_view image) {
    constexpr auto npos = std::string_view::npos;
    constexpr std::string_view entry = ".entry ";
    constexpr std::string_view probe = "_ZN14cudrive_kernel";
    constexpr std::string_view letters =
        "$0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ_abcdefghijklmnopqrstuvwxyz";
    const auto word_at = [&](std::size_t at) {
        return image.substr(at, image.find_first_not_of(letters, at) - at);
    };

    signature_table found;
    for (std::size_t at = image.find(probe); at != npos; at = image.find(probe, at)) {
        const std::string text = demangled(std::string{word_at(at)});
        at += word_at(at).size();
        const std::size_t begin = text.find("::");
        const std::size_t end = text.find("<void (*)(");
        if (begin < end && end != npos)
            found.try_emplace(text.substr(begin + 2, end - begin - 2), parse_parameters(text));
    }
    // A probe goes by name, so it may have found a C++ function that has the kernel's.
    for (std::size_t at = image.find("_Z"); at != npos && !found.empty();
         at = image.find("_Z", at + 2)) {
        std::size_t length = 0;
        const char* name =
            std::from_chars(image.data() + at + 2, image.data() + image.size(), length).ptr;
        const auto same =
            found.find(image.substr(static_cast<std::size_t>(name - image.data()), length));
        if (same != found.end() &&
            same->second == parse_parameters(demangled(std::string{word_at(at)})))
            found.erase(same);
    }
    for (std::size_t at = image.find(entry); at != npos; at = image.find(entry, at)) {
        const std::string_view name = word_at(at += entry.size());
        at += name.size();
        if (name.starts_with("_Z") || !image.substr(at).starts_with('(')) continue;
        std::string_view list = image.substr(at + 1, image.find(')', at) - at - 1);
        at += list.size();
        if (list.find('/') != npos) continue;  // a comment could say anything
        std::vector<value_type> types;
        for (; list.find(".param") != npos;
             list.remove_prefix(std::min(list.find(','), list.size() - 1) + 1))
            types.push_back(ptx_parameter(list.substr(0, list.find(','))));
        std::vector<value_type>& known = found[std::string{name}];
        if (!std::ranges::equal(known, types, fits_type)) known = std::move(types);
    }
    return found;
}

}  // namespace cudrive::inline v2::detail

#endif
