#pragma once

#include <cudrive/core/version.hpp>

#include <cstddef>
#include <optional>

namespace cudrive::inline v2 {

/// The shape of an array, in elements. What is set decides its kind, and so the functions that
/// read it: `{64}` is for `tex1D`, `{64, 1}` for `tex2D`.
struct array_shape {
    std::size_t width = 0;                ///< alone, it makes a 1D array
    std::optional<std::size_t> height{};  ///< makes it 2D
    std::optional<std::size_t> depth{};   ///< with a height, makes it 3D
    std::optional<std::size_t> layers{};  ///< makes it so many 1D arrays, 2D arrays or cubemaps
    bool cubemap = false;                 ///< six square faces, for which the width is enough
};

/// What an array may be used for, besides copies and textures.
struct array_options {
    bool surface = false;  ///< kernels can write it, through a `surface`
    bool gather = false;   ///< kernels can call `tex2Dgather`; for plain 2D arrays only
};

}  // namespace cudrive::inline v2
