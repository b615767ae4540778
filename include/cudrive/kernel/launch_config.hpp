#pragma once

#include <cudrive/core/error.hpp>

#include <concepts>
#include <cstddef>
#include <optional>
#include <source_location>
#include <system_error>
#include <utility>

namespace cudrive::inline v2 {

/// The shape of a grid or a block: `256`, `{16, 16}` or `{8, 8, 4}`.
class dims {
public:
    /// One by one by one.
    constexpr dims() = default;

    /// Takes any integers, and throws for one that is negative or does not fit in 32 bits.
    template <std::integral X, std::integral Y = unsigned, std::integral Z = unsigned>
    constexpr dims(X width, Y height = 1, Z depth = 1,  // NOLINT(*-explicit-*)
                   std::source_location where = std::source_location::current())
        : x{checked(width, where)}, y{checked(height, where)}, z{checked(depth, where)} {}

    /// Whether all three are equal.
    friend constexpr bool operator==(const dims&, const dims&) = default;

    unsigned x = 1;  ///< the width, which varies fastest
    unsigned y = 1;  ///< the height
    unsigned z = 1;  ///< the depth

private:
    template <class Integer>
    static constexpr unsigned checked(Integer value, std::source_location where) {
        if (!std::in_range<unsigned>(value)) {
            detail::refuse(std::errc::value_too_large, where, "a grid or a block cannot be ", value,
                           " long");
        }
        return static_cast<unsigned>(value);
    }
};

/// How to launch a kernel.
struct launch_config {
    dims grid{};                   ///< in blocks; if it has none, nothing is launched
    dims block{};                  ///< in threads
    std::size_t shared_bytes = 0;  ///< dynamic shared memory for each block

    std::optional<dims> cluster{};  ///< in blocks, and it must divide the grid; needs sm_90
    bool cooperative = false;       ///< all blocks run at once, so that the grid can synchronise
    std::optional<int> priority{};  ///< in place of the stream's; lower goes first
    /// Programmatic dependent launch: it may start before the previous kernel ends, and must call
    /// `cudaGridDependencySynchronize()` before it reads that one's results. Needs sm_90.
    bool overlap_previous = false;
};

}  // namespace cudrive::inline v2
