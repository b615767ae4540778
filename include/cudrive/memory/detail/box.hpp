/// The arithmetic of boxes in pitched memory and in arrays.
#pragma once

#include <cudrive/core/error.hpp>
#include <cudrive/driver/call_site.hpp>
#include <cudrive/memory/extent.hpp>

#include <cuda.h>

#include <cstddef>
#include <limits>
#include <source_location>
#include <string>
#include <system_error>

namespace cudrive::inline v2::detail {

/// What these sums and products stop at, so that one test at the end finds any overflow.
inline constexpr std::size_t saturated = std::numeric_limits<std::size_t>::max();

constexpr std::size_t saturating_add(std::size_t a, std::size_t b) noexcept {
    return a > saturated - b ? saturated : a + b;
}

constexpr std::size_t saturating_mul(std::size_t a, std::size_t b) noexcept {
    return b != 0 && a > saturated / b ? saturated : a * b;
}

constexpr std::size_t element_count(const extent3d& size) noexcept {
    return saturating_mul(saturating_mul(size.width, size.height), size.depth);
}

inline std::string to_text(const extent3d& size) {
    return concat(size.width, " x ", size.height, " x ", size.depth);
}

/// Throws unless `needed` bytes, which may have saturated, are within those `available`.
inline void require_bytes(std::size_t needed, std::size_t available, const call_site& site) {
    if (needed == saturated) site.refuse(std::errc::value_too_large, "its size overflows");
    if (needed > available) {
        site.refuse(std::errc::result_out_of_range, "it reaches over ", needed,
                    " bytes, and the memory has ", available);
    }
}

/// Throws unless a box of `size` at `origin` is inside `whole`.
inline void require_inside(const offset3d& origin, const extent3d& size, const extent3d& whole,
                           std::source_location where) {
    const auto fits = [](std::size_t start, std::size_t count, std::size_t all) {
        return start <= all && count <= all - start;
    };
    if (!fits(origin.x, size.width, whole.width) || !fits(origin.y, size.height, whole.height) ||
        !fits(origin.z, size.depth, whole.depth)) {
        refuse(std::errc::result_out_of_range, where, "taking a box of ", to_text(size), " at (",
               origin.x, ", ", origin.y, ", ", origin.z, ") from one of ", to_text(whole));
    }
}

/// `given`, with each zero replaced by the pitch that leaves no padding.
constexpr pitches completed(pitches given, const extent3d& size,
                            std::size_t element_size) noexcept {
    if (given.row == 0) given.row = saturating_mul(size.width, element_size);
    if (given.slice == 0) given.slice = saturating_mul(given.row, size.height);
    return given;
}

/// The bytes from the first element to the end of the last. The last row needs no padding.
constexpr std::size_t reach(const extent3d& size, const pitches& pitch,
                            std::size_t element_size) noexcept {
    if (size.empty()) return 0;
    const std::size_t last_row = saturating_add(saturating_mul(size.depth - 1, pitch.slice),
                                                saturating_mul(size.height - 1, pitch.row));
    return saturating_add(last_row, saturating_mul(size.width, element_size));
}

/// Where one side of a copy is. Each `gpu_box` converts to it, privately.
struct box_place {
    CUmemorytype type = CU_MEMORYTYPE_UNIFIED;
    const void* first = nullptr;  ///< in memory
    pitches pitch{};
    CUarray array = nullptr;  ///< or in an array
    offset3d origin{};
};

}  // namespace cudrive::inline v2::detail
