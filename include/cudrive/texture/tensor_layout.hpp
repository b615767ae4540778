/// What a `tensor_map` is made from. Every list has the innermost dimension first.
#pragma once

#include <cudrive/core/version.hpp>

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

namespace cudrive::inline v2 {

/// The elements that the bulk copy engine knows. The last three need sm_100.
enum class tensor_type : std::uint8_t {
    uint8,         ///< unsigned, in a byte
    uint16,        ///< unsigned, in two bytes
    uint32,        ///< unsigned, in four bytes
    int32,         ///< signed, in four bytes
    uint64,        ///< unsigned, in eight bytes
    int64,         ///< signed, in eight bytes
    float16,       ///< `__half`
    float32,       ///< `float`
    float64,       ///< `double`
    bfloat16,      ///< `__nv_bfloat16`
    float32_ftz,   ///< subnormal numbers become zero
    tfloat32,      ///< floats, rounded for the tensor cores
    tfloat32_ftz,  ///< both
    uint4,         ///< two to a byte
    uint4_padded,  ///< two to a byte; in shared memory each 16 take 16 bytes
    uint6_padded   ///< four to three bytes; in shared memory each 16 take 16 bytes
};

/// The size of the groups of channels that are stored together, in a layout that has such groups.
enum class tensor_interleave : std::uint8_t {
    none,      ///< no groups
    bytes_16,  ///< groups of 16 bytes
    bytes_32   ///< groups of 32 bytes
};

/// The span within which 16-byte pieces are shuffled in shared memory, against bank conflicts. The
/// last three need sm_100.
enum class tensor_swizzle : std::uint8_t {
    none,                      ///< no shuffling
    bytes_32,                  ///< within 32 bytes
    bytes_64,                  ///< within 64 bytes
    bytes_128,                 ///< within 128 bytes
    bytes_128_atom_32,         ///< in pieces of 32 bytes
    bytes_128_atom_32_flip_8,  ///< and every other row swaps its 8-byte halves too
    bytes_128_atom_64          ///< in pieces of 64 bytes
};

/// How much the L2 cache fetches at a time.
enum class tensor_l2_fetch : std::uint8_t {
    normal,     ///< as for any other read
    bytes_64,   ///< 64 bytes
    bytes_128,  ///< 128 bytes
    bytes_256   ///< 256 bytes
};

/// How a tensor lies in memory.
struct tensor_layout {
    /// In elements, for 1 to 5 dimensions.
    std::vector<std::size_t> sizes{};
    /// In bytes, for each dimension but the first. None means no padding.
    std::vector<std::size_t> strides{};
    /// By default, that of the memory's elements.
    std::optional<tensor_type> type{};
    /// Needs 3 dimensions or more.
    tensor_interleave interleave = tensor_interleave::none;
};

/// What one im2col copy gathers from a tensor of channels, 1 to 3 spatial dimensions and images.
struct im2col_window {
    std::vector<int> lower{};  ///< for each spatial dimension, added to its first coordinate
    std::vector<int> upper{};  ///< and to its last
    std::size_t channels = 0;  ///< of each pixel
    std::size_t pixels = 0;    ///< taken in order from between those corners
};

/// How boxes of a tensor are copied.
struct tensor_map_options {
    std::vector<std::size_t> steps{};  ///< take every n-th element of each dimension; none is all
    tensor_swizzle swizzle = tensor_swizzle::none;       ///< in shared memory
    tensor_l2_fetch l2_fetch = tensor_l2_fetch::normal;  ///< from device memory
    bool nan_fill = false;  ///< what is outside the tensor reads as a NaN, not as zero
};

}  // namespace cudrive::inline v2
