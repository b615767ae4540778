#pragma once

#include <cudrive/core/version.hpp>

#include <array>
#include <cstdint>
#include <limits>

namespace cudrive::inline v2 {

/// What a coordinate outside a texture gives.
enum class address_mode : std::uint8_t {
    wrap,    ///< the texture repeats; needs normalised coordinates
    clamp,   ///< the nearest edge
    mirror,  ///< it repeats, reflected each time; needs normalised coordinates
    border   ///< `texture_options::border`
};

/// An `address_mode` for each axis, or one for all.
struct address_modes {
    /// The same for all.
    constexpr address_modes(address_mode all = address_mode::clamp)  // NOLINT(*-explicit-*)
        : axes{all, all, all} {}

    /// One for each.
    constexpr address_modes(address_mode x, address_mode y, address_mode z = address_mode::clamp)
        : axes{x, y, z} {}

    std::array<address_mode, 3> axes;  ///< x, y and z
};

/// What a coordinate between two elements, or two mip levels, gives.
enum class filter_mode : std::uint8_t {
    nearest,  ///< one of them
    linear    ///< a blend; the kernel must read floats
};

/// How a kernel gets a texture's integers.
enum class read_mode : std::uint8_t {
    element,    ///< as they are
    normalized  ///< as floats in [0, 1], or [-1, 1] if signed; for 8 and 16 bits only
};

/// How a texture is sampled. Name the members that you set, in this order.
struct texture_options {
    address_modes address{};                    ///< outside the texture
    filter_mode filter = filter_mode::nearest;  ///< between elements
    bool normalized_coordinates = false;        ///< the texture spans [0, 1), whatever its size
    read_mode read = read_mode::element;        ///< for integers
    std::array<double, 4> border{};  ///< each channel's value there, as the kernel is to get it
    bool srgb = false;               ///< decode unsigned 8-bit colours, which are read normalised
    bool seamless = false;           ///< filter across the edges of a cubemap's faces
    unsigned max_anisotropy = 1;     ///< from 1 to 16

    filter_mode mip_filter = filter_mode::nearest;  ///< between levels
    float mip_bias = 0;                             ///< added to the level that is asked for
    float min_level = 0;                            ///< the most detailed level to use
    float max_level = std::numeric_limits<float>::infinity();  ///< and the least
    bool exact_trilinear = false;  ///< blend two levels even where one would be close enough
};

}  // namespace cudrive::inline v2
