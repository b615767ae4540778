/// Grids that have a thread for each item.
#pragma once

#include <cudrive/core/error.hpp>
#include <cudrive/kernel/launch_config.hpp>

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <source_location>
#include <system_error>
#include <utility>

namespace cudrive::inline v2 {

/// A `launch_config` with no grid yet, and with a block that suits many items.
struct cover_options {
    dims block = 256;               ///< in threads
    std::size_t shared_bytes = 0;   ///< see `launch_config::shared_bytes`
    std::optional<dims> cluster{};  ///< see `launch_config::cluster`
    bool cooperative = false;       ///< see `launch_config::cooperative`
    std::optional<int> priority{};  ///< see `launch_config::priority`
    bool overlap_previous = false;  ///< see `launch_config::overlap_previous`
};

namespace detail {

/// Along one axis: the blocks of the fewest whole clusters that have a thread for each item.
constexpr unsigned blocks_to_cover(std::uint64_t items, unsigned threads, unsigned cluster,
                                   unsigned most, std::source_location where) {
    const std::uint64_t each = std::uint64_t{threads} * cluster;
    if (each == 0) {
        refuse(std::errc::invalid_argument, where, "an empty block or cluster covers nothing");
    }
    const std::uint64_t clusters = (items / each) + (items % each != 0 ? 1 : 0);
    if (clusters > most / cluster) {
        refuse(std::errc::value_too_large, where, "covering ", items, " items with blocks of ",
               threads, " would pass the grid's limit of ", most);
    }
    return static_cast<unsigned>(clusters) * cluster;
}

template <class Options>
concept launch_options =
    std::same_as<Options, cover_options> || std::same_as<Options, launch_config>;

template <class Options>
constexpr launch_config covering(std::uint64_t width, unsigned height, unsigned depth,
                                 const Options& how, std::source_location where) {
    const dims cluster = how.cluster.value_or(dims{});
    const dims grid{blocks_to_cover(width, how.block.x, cluster.x, 0x7FFF'FFFF, where),
                    blocks_to_cover(height, how.block.y, cluster.y, 0xFFFF, where),
                    blocks_to_cover(depth, how.block.z, cluster.z, 0xFFFF, where)};
    return {grid,         how.block,           how.shared_bytes, how.cluster, how.cooperative,
            how.priority, how.overlap_previous};
}

}  // namespace detail

/// `how`, which may be a `launch_config` too, with the smallest grid of whole clusters that has a
/// thread along x for each item. No items give an empty grid. Throws if `items` is negative, or if
/// no grid is that long.
template <std::integral Count, detail::launch_options Options = cover_options>
[[nodiscard]] constexpr launch_config cover(
    Count items, const Options& how = {},
    std::source_location where = std::source_location::current()) {
    if (std::cmp_less(items, 0)) {
        detail::refuse(std::errc::invalid_argument, where, "no grid covers ", items, " items");
    }
    return detail::covering(static_cast<std::uint64_t>(items), 1, 1, how, where);
}

/// The same in two or three dimensions: `cover({width, height}, {.block = {16, 16}})`.
template <detail::launch_options Options = cover_options>
[[nodiscard]] constexpr launch_config cover(
    dims items, const Options& how = {},
    std::source_location where = std::source_location::current()) {
    return detail::covering(items.x, items.y, items.z, how, where);
}

}  // namespace cudrive::inline v2
