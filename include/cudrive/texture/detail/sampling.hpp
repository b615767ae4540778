/// Which texture options go together, and how the driver is told of them.
#pragma once

#include <cudrive/driver/call_site.hpp>
#include <cudrive/texture/detail/number.hpp>
#include <cudrive/texture/texel.hpp>
#include <cudrive/texture/texture_options.hpp>

#include <cuda.h>

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <string>
#include <system_error>

namespace cudrive::inline v2::detail {

static_assert(int{CU_TR_ADDRESS_MODE_WRAP} == static_cast<int>(address_mode::wrap) &&
              int{CU_TR_ADDRESS_MODE_CLAMP} == static_cast<int>(address_mode::clamp) &&
              int{CU_TR_ADDRESS_MODE_MIRROR} == static_cast<int>(address_mode::mirror) &&
              int{CU_TR_ADDRESS_MODE_BORDER} == static_cast<int>(address_mode::border) &&
              int{CU_TR_FILTER_MODE_LINEAR} == static_cast<int>(filter_mode::linear));

/// What the rules need to know of the memory under a texture.
struct sampled {
    texel_format format;
    bool cubemap = false;
    unsigned levels = 1;
};

constexpr bool reads_integers(const texture_options& options, texel_format format) noexcept {
    return format.channel.is_integer() && options.read == read_mode::element;
}

/// Throws for what the driver would refuse with no reason given, or would silently ignore.
inline void check_sampling(const texture_options& options, CUresourcetype type,
                           const sampled& source, const call_site& site) {
    const auto forbid = [&](bool broken, const auto&... why) {
        if (broken) site.refuse(std::errc::invalid_argument, why...);
    };
    const auto uses = [&](address_mode mode) {
        return std::ranges::count(options.address.axes, mode) != 0;
    };
    const number channel = source.format.channel;
    const bool repeats = uses(address_mode::wrap) || uses(address_mode::mirror);
    const bool blends =
        options.filter == filter_mode::linear || options.mip_filter == filter_mode::linear;

    forbid(type == CU_RESOURCE_TYPE_LINEAR &&
               (repeats || uses(address_mode::border) || blends || options.normalized_coordinates),
           "linear memory is read by index, with no address mode, filter or normalised "
           "coordinates: use a pitched view or an array");
    forbid(options.read == read_mode::normalized && (!channel.is_integer() || channel.bytes > 2),
           "read_mode::normalized is for integers of 8 or 16 bits");
    forbid(blends && reads_integers(options, source.format),
           "linear filtering cannot give integers: use read_mode::normalized, or store floats");
    forbid(repeats && !options.normalized_coordinates,
           "the wrap and mirror address modes need normalized_coordinates");
    forbid(type == CU_RESOURCE_TYPE_MIPMAPPED_ARRAY && !options.normalized_coordinates,
           "a mipmapped array needs normalized_coordinates");
    forbid(options.srgb && (options.read != read_mode::normalized ||
                            channel != number{number_kind::unsigned_integer, 1}),
           "srgb is for unsigned 8-bit channels with read_mode::normalized");
    forbid(options.seamless && !source.cubemap, "seamless filtering is for cubemaps");
    forbid(options.max_anisotropy < 1 || options.max_anisotropy > 16, "max_anisotropy is ",
           options.max_anisotropy, ", not from 1 to 16");
    const bool ordered = options.min_level >= 0 && options.min_level <= options.max_level;
    forbid(!ordered, "min_level must be from 0 to max_level");
}

/// One channel of the border. For integers the driver wants their bits, in a float's place.
template <class Integer>
float integer_border(double value, const call_site& site) {
    using range = std::numeric_limits<Integer>;
    if (value >= range::min() && value <= range::max()) {
        const auto whole = static_cast<Integer>(value);
        if (whole == value) return std::bit_cast<float>(whole);
    }
    site.refuse(std::errc::invalid_argument, "the border value ", std::to_string(value),
                " is not an integer of the texture's type");
}

inline float border_channel(double value, const texture_options& options, texel_format format,
                            const call_site& site) {
    if (!reads_integers(options, format)) return static_cast<float>(value);
    return format.channel.kind == number_kind::signed_integer
               ? integer_border<std::int32_t>(value, site)
               : integer_border<std::uint32_t>(value, site);
}

inline CUDA_TEXTURE_DESC describe_sampling(const texture_options& options, CUresourcetype type,
                                           const sampled& source, const call_site& site) {
    check_sampling(options, type, source, site);
    const auto flag = [](bool wanted, unsigned bit) { return wanted ? bit : 0; };
    const auto last_level = static_cast<float>(source.levels - 1);

    CUDA_TEXTURE_DESC made{};
    for (std::size_t i = 0; i < options.address.axes.size(); ++i) {
        made.addressMode[i] = static_cast<CUaddress_mode>(options.address.axes[i]);
    }
    for (std::size_t i = 0; i < options.border.size(); ++i) {
        made.borderColor[i] = border_channel(options.border[i], options, source.format, site);
    }
    made.filterMode = static_cast<CUfilter_mode>(options.filter);
    made.flags = flag(reads_integers(options, source.format), CU_TRSF_READ_AS_INTEGER) |
                 flag(options.normalized_coordinates, CU_TRSF_NORMALIZED_COORDINATES) |
                 flag(options.srgb, CU_TRSF_SRGB) |
                 flag(options.seamless, CU_TRSF_SEAMLESS_CUBEMAP) |
                 flag(options.exact_trilinear, CU_TRSF_DISABLE_TRILINEAR_OPTIMIZATION);
    made.maxAnisotropy = options.max_anisotropy;
    made.mipmapFilterMode = static_cast<CUfilter_mode>(options.mip_filter);
    made.mipmapLevelBias = options.mip_bias;
    made.minMipmapLevelClamp = std::min(options.min_level, last_level);
    made.maxMipmapLevelClamp = std::min(options.max_level, last_level);
    return made;
}

}  // namespace cudrive::inline v2::detail
