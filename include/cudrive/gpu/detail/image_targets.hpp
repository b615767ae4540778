/// Which GPUs an image has code for.
#pragma once

#include <cudrive/core/error.hpp>
#include <cudrive/gpu/detail/image.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>
#include <vector>

namespace cudrive::inline v2::detail {

/// A number in an image; zero if that is too short.
template <class Number>
Number number_at(std::string_view bytes, std::size_t offset) noexcept {
    Number value{};
    if (offset + sizeof value <= bytes.size()) std::memcpy(&value, &bytes[offset], sizeof value);
    return value;
}

struct fatbin_member {
    bool is_ptx;
    std::uint32_t architecture;  ///< 90 for sm_90
    bool compressed;
};

/// NVIDIA does not document this layout; it is that of CUDA 12.0 to 13.5. Empty if it does not fit.
inline std::vector<fatbin_member> fatbin_members(std::string_view fatbin) {
    std::vector<fatbin_member> all;
    const std::size_t start =
        std::min<std::size_t>(number_at<std::uint16_t>(fatbin, 6), fatbin.size());
    std::string_view rest = fatbin.substr(start, number_at<std::uint64_t>(fatbin, 8));
    while (!rest.empty()) {
        const std::size_t heading = number_at<std::uint32_t>(rest, 4);
        const auto content = number_at<std::uint64_t>(rest, 8);
        if (heading < 64 || heading > rest.size() || content > rest.size() - heading) return {};
        all.push_back({number_at<std::uint16_t>(rest, 0) == 1, number_at<std::uint32_t>(rest, 28),
                       number_at<std::uint32_t>(rest, 16) != 0});
        rest.remove_prefix(heading + content);
    }
    return all;
}

/// Whether a search of the image's bytes sees all its symbols.
inline bool is_uncompressed(std::string_view image) {
    if (!image.starts_with(fatbin_magic)) return !image.starts_with(tile_ir_magic);
    const std::vector<fatbin_member> all = fatbin_members(image);
    return !all.empty() && std::ranges::none_of(all, &fatbin_member::compressed);
}

/// Such as "sm_80, PTX for sm_90".
[[gnu::cold]] inline std::string describe_targets(std::string_view image) {
    if (image.starts_with(elf_magic)) {
        const bool newer_flags = number_at<std::uint8_t>(image, 8) >= 8;
        return concat("sm_", unsigned{number_at<std::uint8_t>(image, newer_flags ? 49 : 48)});
    }
    if (image.starts_with(tile_ir_magic)) return "Tile IR";
    if (!image.starts_with(fatbin_magic))
        return concat("PTX for sm_", version_after(image, ".target sm_"));
    std::string text;
    for (const fatbin_member& each : fatbin_members(image))
        text += concat(text.empty() ? "" : ", ", each.is_ptx ? "PTX for sm_" : "sm_",
                       each.architecture);
    return text.empty() ? "no known architecture" : text;
}

}  // namespace cudrive::inline v2::detail
