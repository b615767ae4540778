/// A bad launch has to throw where the program makes it, so only good ones are listed. The rest go
/// to the driver, which has the last word.
#pragma once

#include <cudrive/driver/call_site.hpp>
#include <cudrive/kernel/detail/kernel_facts.hpp>
#include <cudrive/kernel/detail/kernel_state.hpp>
#include <cudrive/kernel/detail/launch_failure.hpp>
#include <cudrive/kernel/launch_config.hpp>

#include <cstdint>
#include <optional>

namespace cudrive::inline v2::detail {

[[gnu::cold, gnu::noinline]] inline launch_limits learn_limits(const kernel_state& kernel,
                                                               const call_site& site) {
    const kernel_facts facts{kernel, site};
    const dims cluster = facts.compiled_cluster().value_or(dims{0, 0, 0});
    const auto narrow = [](unsigned blocks) { return static_cast<std::uint8_t>(blocks); };
    const launch_limits found{
        static_cast<std::uint32_t>(facts.get(kernel_attributes::allowed_shared_bytes)),
        {narrow(cluster.x), narrow(cluster.y), narrow(cluster.z)},
        facts.get(device_attributes::cluster_launch) ? launch_limits::clusters::present
                                                     : launch_limits::clusters::absent};
    kernel.limits.store(found);
    return found;
}

inline bool is_portable_cluster(const dims& cluster, const dims& grid) noexcept {
    return !is_empty(cluster) && volume(cluster) <= 8 && grid.x % cluster.x == 0 &&
           grid.y % cluster.y == 0 && grid.z % cluster.z == 0;
}

/// For a launch on the kernel's own device. Whether a cooperative grid fits is left to the driver.
inline bool is_good_launch(const kernel_state& kernel, const launch_config& config,
                           const call_site& site) {
    const dims& grid = config.grid;
    const dims& block = config.block;
    if ((block.x | block.y | grid.y | grid.z) > UINT16_MAX || block.z > 64 || grid.x > INT32_MAX)
        return false;
    const std::int64_t threads = std::int64_t{block.x} * block.y * block.z;
    if (config.cooperative || threads == 0 || threads > kernel.max_threads) return false;

    launch_limits limits = kernel.limits.load(std::memory_order_relaxed);
    if (limits.on_device == launch_limits::clusters::unknown ||
        config.shared_bytes >
            (kernel.used_library().shared_bytes_lowered.load() ? 0 : limits.shared_bytes)) {
        limits = learn_limits(kernel, site);
        if (config.shared_bytes > limits.shared_bytes) return false;
    }
    // Overlapping came with the same GPUs as clusters.
    if (limits.on_device == launch_limits::clusters::absent)
        return !config.cluster && !config.overlap_previous;

    const auto [x, y, z] = limits.compiled_cluster;
    if (x == 0) return !config.cluster || is_portable_cluster(*config.cluster, grid);
    const dims compiled{unsigned{x}, unsigned{y}, unsigned{z}};
    return config.cluster.value_or(compiled) == compiled && is_portable_cluster(compiled, grid);
}

}  // namespace cudrive::inline v2::detail
