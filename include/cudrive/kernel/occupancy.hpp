/// How much of a kernel fits on the GPU at once, in the context that it is bound to. These heed
/// the kernel's settings, and take no stream.
#pragma once

#include <cudrive/core/access.hpp>
#include <cudrive/core/separate.hpp>
#include <cudrive/driver/call_site.hpp>
#include <cudrive/kernel/detail/kernel_facts.hpp>
#include <cudrive/kernel/detail/kernel_state.hpp>
#include <cudrive/kernel/detail/launch_attributes.hpp>
#include <cudrive/kernel/detail/launch_failure.hpp>
#include <cudrive/kernel/kernel_attributes.hpp>
#include <cudrive/kernel/launch_config.hpp>
#include <cudrive/kernel/untyped_kernel.hpp>

#include <cuda.h>

#include <algorithm>
#include <cstddef>
#include <optional>
#include <source_location>
#include <system_error>

namespace cudrive::inline v2 {

/// What a block needs, for `suggest_config`.
struct block_needs {
    std::size_t shared_bytes = 0;             ///< dynamic shared memory, whatever its size
    std::size_t shared_bytes_per_thread = 0;  ///< and this much more for each thread
    int max_threads = 0;                      ///< 0 for the kernel's own limit
};

namespace detail {

/// One question about a kernel, with its context current.
class occupancy_query : public kernel_facts {
public:
    occupancy_query(const untyped_kernel& bound, std::source_location where)
        : occupancy_query{*access::state(bound), where} {}

    [[nodiscard]] CUfunction function() const noexcept { return state().function; }

    [[nodiscard]] int threads(const dims& block) const {
        if (volume(block) < 1 || volume(block) > state().max_threads) {
            site().refuse(std::errc::invalid_argument, "a block of '", state().name, "' has 1 to ",
                          state().max_threads, " threads, not ", shape_text(block));
        }
        return static_cast<int>(volume(block));
    }

    [[nodiscard]] int blocks(const launch_config& config) const {
        int count = 0;
        site().call(cu::OccupancyMaxActiveBlocksPerMultiprocessor, &count, function(),
                    threads(config.block), checked_shared_bytes(config, site()));
        return count;
    }

    /// The driver wants a whole launch. Its grid does not count, but must be one that is valid.
    template <class Function>
    [[nodiscard]] int ask_about_clusters(const Function& question, const launch_config& config,
                                         const std::optional<dims>& cluster) const {
        require_clusters();
        (void)threads(config.block);
        const launch_config trial{.grid = cluster.value_or(compiled_cluster().value_or(64)),
                                  .block = config.block,
                                  .shared_bytes = config.shared_bytes,
                                  .cluster = cluster};
        launch_attributes options{trial};
        const CUlaunchConfig whole =
            options.whole(trial, checked_shared_bytes(trial, site()), nullptr);
        int answer = 0;
        const CUresult result = try_call(question, &answer, function(), &whole);
        if (result != CUDA_SUCCESS) fail_launch(question, result, state(), trial, site());
        return answer;
    }

private:
    occupancy_query(const kernel_state& kernel, std::source_location where)
        : kernel_facts{kernel,
                       kernel.context->device->handle,
                       {"working out a kernel's occupancy", kernel.context->ordinal(), where},
                       kernel.context->handle()} {}
};

}  // namespace detail

/// How many blocks with this `block` and `shared_bytes` one multiprocessor holds at once. It is 0
/// if they need more shared memory than the kernel is allowed.
[[nodiscard]] int blocks_per_multiprocessor(
    const untyped_kernel& function, const launch_config& config,
    std::source_location where = std::source_location::current());

/// The dynamic shared memory that is left for each block if a multiprocessor is to hold `blocks`.
[[nodiscard]] std::size_t available_shared_bytes(
    const untyped_kernel& function, dims block, int blocks,
    std::source_location where = std::source_location::current());

/// How many clusters with this `cluster`, `block` and `shared_bytes` run at once. Needs sm_90.
[[nodiscard]] int active_clusters(const untyped_kernel& function, const launch_config& config,
                                  std::source_location where = std::source_location::current());

/// The most blocks with this `block` and `shared_bytes` that a cluster can have. Needs sm_90.
[[nodiscard]] int largest_cluster(const untyped_kernel& function, const launch_config& config,
                                  std::source_location where = std::source_location::current());

/// The block that keeps the most threads running, its `shared_bytes`, and the grid that just fills
/// the context with it. Launch that for a kernel that loops over its items, or give it to `cover`.
[[nodiscard]] launch_config suggest_config(
    const untyped_kernel& function, block_needs needs = {},
    std::source_location where = std::source_location::current());

}  // namespace cudrive::inline v2

#if CUDRIVE_DEFINITIONS

namespace cudrive::inline v2 {

CUDRIVE_OUT_OF_LINE int blocks_per_multiprocessor(const untyped_kernel& function,
                                                  const launch_config& config,
                                                  std::source_location where) {
    return detail::occupancy_query{function, where}.blocks(config);
}

CUDRIVE_OUT_OF_LINE std::size_t available_shared_bytes(const untyped_kernel& function, dims block,
                                                       int blocks, std::source_location where) {
    const detail::occupancy_query query{function, where};
    if (const int most = query.blocks({.block = block}); blocks < 1 || blocks > most) {
        query.site().refuse(std::errc::invalid_argument, "a multiprocessor holds 1 to ", most,
                            " such blocks, not ", blocks);
    }
    std::size_t bytes = 0;
    query.site().call(detail::cu::OccupancyAvailableDynamicSMemPerBlock, &bytes, query.function(),
                      blocks, query.threads(block));
    return bytes;
}

CUDRIVE_OUT_OF_LINE int active_clusters(const untyped_kernel& function, const launch_config& config,
                                        std::source_location where) {
    const detail::occupancy_query query{function, where};
    if (!config.cluster && !query.compiled_cluster()) {
        query.site().refuse(std::errc::invalid_argument,
                            "neither the configuration nor the kernel has a cluster");
    }
    return query.ask_about_clusters(detail::cu::OccupancyMaxActiveClusters, config, config.cluster);
}

CUDRIVE_OUT_OF_LINE int largest_cluster(const untyped_kernel& function, const launch_config& config,
                                        std::source_location where) {
    return detail::occupancy_query{function, where}.ask_about_clusters(
        detail::cu::OccupancyMaxPotentialClusterSize, config, std::nullopt);
}

namespace detail {
inline constinit thread_local block_needs needs_asked;
}

CUDRIVE_OUT_OF_LINE launch_config suggest_config(const untyped_kernel& function, block_needs needs,
                                                 std::source_location where) {
    const detail::occupancy_query query{function, where};
    const detail::call_site& site = query.site();
    const std::size_t allowed = query.get(kernel_attributes::allowed_shared_bytes);
    if (needs.shared_bytes > allowed ||
        needs.shared_bytes_per_thread > allowed - needs.shared_bytes) {
        site.refuse(std::errc::invalid_argument, "not even one thread fits in the ", allowed,
                    " bytes of dynamic shared memory that it may have (see allow_shared_bytes)");
    }
    int most = needs.max_threads != 0 ? query.threads({needs.max_threads, 1, 1, where})
                                      : function.max_threads_per_block();
    if (needs.shared_bytes_per_thread != 0) {
        const std::size_t room = (allowed - needs.shared_bytes) / needs.shared_bytes_per_thread;
        most = std::min(most, static_cast<int>(room));
    }

    // The driver's callback takes no pointer of ours, but it does run on this thread.
    detail::needs_asked = needs;
    const CUoccupancyB2DSize shared_bytes = [](int threads) {
        const block_needs& asked = detail::needs_asked;
        return asked.shared_bytes +
               (asked.shared_bytes_per_thread * static_cast<std::size_t>(threads));
    };
    int whole_device = 0;
    int threads = 0;
    site.call(detail::cu::OccupancyMaxPotentialBlockSize, &whole_device, &threads, query.function(),
              shared_bytes, 0, most);
    launch_config config{.block = threads, .shared_bytes = shared_bytes(threads)};
    config.grid = query.blocks(config) * function.context().multiprocessors(where);
    return config;
}

}  // namespace cudrive::inline v2

#endif
