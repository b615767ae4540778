/// Sizes and places in up to three dimensions.
#pragma once

#include <cudrive/core/version.hpp>

#include <cstddef>

namespace cudrive::inline v2 {

/// The size of a box, in elements: `{n}`, `{width, height}` or `{width, height, depth}`.
struct extent3d {
    std::size_t width = 0;   ///< the elements in a row
    std::size_t height = 1;  ///< the rows in a slice
    std::size_t depth = 1;   ///< the slices

    /// Whether it holds no element.
    [[nodiscard]] constexpr bool empty() const noexcept {
        return width == 0 || height == 0 || depth == 0;
    }

    /// Whether all three are equal.
    friend constexpr bool operator==(const extent3d&, const extent3d&) = default;
};

/// A place in a box, in elements.
struct offset3d {
    std::size_t x = 0;  ///< the column
    std::size_t y = 0;  ///< the row
    std::size_t z = 0;  ///< the slice

    /// Whether all three are equal.
    friend constexpr bool operator==(const offset3d&, const offset3d&) = default;
};

/// How far apart rows and slices start, in bytes. Zero asks for no padding.
struct pitches {
    std::size_t row = 0;    ///< from one row to the next
    std::size_t slice = 0;  ///< from one slice to the next: a whole number of rows

    /// Whether both are equal.
    friend constexpr bool operator==(const pitches&, const pitches&) = default;
};

}  // namespace cudrive::inline v2
