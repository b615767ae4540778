/// Simulated launch options, kernel attributes and occupancy. Options are checked, and then change
/// nothing: a stand-in's blocks still run one after another.
#pragma once

#include <cudrive/sim/detail/call.hpp>
#include <cudrive/sim/detail/device_api.hpp>
#include <cudrive/sim/detail/exports.hpp>
#include <cudrive/sim/detail/kernel_api.hpp>
#include <cudrive/sim/detail/objects.hpp>
#include <cudrive/sim/types.hpp>

#include <cuda.h>

#include <algorithm>
#include <cstddef>
#include <span>

namespace cudrive::inline v2::detail::simulated {

/// What fits of one kernel in one context. Only threads and shared memory count.
class capacity {
public:
    capacity(call& c, CUfunction function, const context& home)
        : settings_{&settings_of(c, reinterpret_cast<CUkernel>(function), home.device)},
          multiprocessors_{home.primary ? static_cast<int>(home.share) : multiprocessors},
          has_clusters_{attribute(c.m.options, CU_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH) != 0} {}

    [[nodiscard]] int blocks_each(int threads, std::size_t shared_bytes) const {
        require(threads > 0, CUDA_ERROR_INVALID_VALUE, "A block needs threads");
        if (threads > max_block_threads || shared_bytes > shared_limit()) return 0;
        const int bytes = std::max(1, static_cast<int>(shared_bytes));
        return std::min({32, max_resident_threads / threads, opt_in_shared_bytes / bytes});
    }

    [[nodiscard]] int blocks(int threads, std::size_t shared_bytes) const {
        return blocks_each(threads, shared_bytes) * multiprocessors_;
    }

    [[nodiscard]] int blocks(const CUlaunchConfig& config) const {
        return blocks(static_cast<int>(config.blockDimX * config.blockDimY * config.blockDimZ),
                      config.sharedMemBytes);
    }

    [[nodiscard]] std::size_t shared_limit() const {
        return static_cast<std::size_t>(
            settings_->at(CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES));
    }

    [[nodiscard]] int largest_cluster() const {
        require(has_clusters_, CUDA_ERROR_NOT_SUPPORTED, "The device has no clusters");
        return settings_->at(CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED) != 0 ? 16 : 8;
    }

    /// Checks the options of a launch, and gives the blocks in its cluster; 0 if it has none.
    [[nodiscard]] int check(const CUlaunchConfig& config) const {
        int cluster = 0;
        for (const CUlaunchAttribute& each : std::span{config.attrs, config.numAttrs}) {
            switch (each.id) {
                case CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION: {
                    const auto [x, y, z] = each.value.clusterDim;
                    const double size = 1.0 * x * y * z;
                    require(size <= largest_cluster() && size > 0 && config.gridDimX % x == 0 &&
                                config.gridDimY % y == 0 && config.gridDimZ % z == 0,
                            CUDA_ERROR_INVALID_CLUSTER_SIZE, "The cluster is not a valid one");
                    cluster = static_cast<int>(size);
                    break;
                }
                case CU_LAUNCH_ATTRIBUTE_COOPERATIVE:
                    require(each.value.cooperative == 0 ||
                                1.0 * config.gridDimX * config.gridDimY * config.gridDimZ <=
                                    blocks(config),
                            CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE, "The grid does not fit");
                    break;
                case CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION:
                    require(has_clusters_, CUDA_ERROR_NOT_SUPPORTED, "Kernels cannot overlap");
                    break;
                default:
                    require(each.id == CU_LAUNCH_ATTRIBUTE_PRIORITY, CUDA_ERROR_NOT_SUPPORTED,
                            "The simulator lacks this launch attribute");
            }
        }
        return cluster;
    }

private:
    const kernel_settings* settings_;
    int multiprocessors_;
    bool has_clusters_;
};

inline void get_attribute(call& c, int* value, CUfunction_attribute which, CUkernel kernel,
                          CUdevice device) {
    const kernel_settings& settings = settings_of(c, kernel, device);
    const auto found = settings.find(which);
    out(value) = found != settings.end() ? found->second : 0;  // a stand-in takes up nothing
    if (which == CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK) *value = max_block_threads;
    if (which == CU_FUNC_ATTRIBUTE_PTX_VERSION || which == CU_FUNC_ATTRIBUTE_BINARY_VERSION) {
        *value = c.m.options.compute_capability;
    }
}

inline void set_attribute(call& c, CUfunction_attribute which, int value, CUkernel kernel,
                          CUdevice device) {
    kernel_settings& settings = settings_of(c, kernel, device);
    require(settings.contains(which) && value >= -1 && value <= opt_in_shared_bytes,
            CUDA_ERROR_INVALID_VALUE, "The attribute cannot be set to that");
    settings[which] = value;
}

inline void export_launch_options(export_table& table) {
    table.add("cuLaunchKernelEx", [](call& c, const CUlaunchConfig* given, CUfunction function,
                                     void** values, void** extra) {
        require(extra == nullptr, CUDA_ERROR_NOT_SUPPORTED, "It takes no packed arguments");
        const CUlaunchConfig& config = out(given);
        const sim::grid shape{{config.gridDimX, config.gridDimY, config.gridDimZ},
                              {config.blockDimX, config.blockDimY, config.blockDimZ},
                              config.sharedMemBytes};
        (void)capacity{c, function, *c.stream_at(config.hStream)->home}.check(config);
        launch_kernel(c, function, shape, config.hStream, values);
    });
    table.add("cuKernelGetAttribute",
              [](call& c, int* value, CUfunction_attribute which, CUkernel kernel,
                 CUdevice device) { get_attribute(c, value, which, kernel, device); });
    table.add("cuKernelSetAttribute",
              [](call& c, CUfunction_attribute which, int value, CUkernel kernel, CUdevice device) {
                  set_attribute(c, which, value, kernel, device);
              });
    table.add("cuFuncGetAttribute", [](call& c, int* value, CUfunction_attribute which,
                                       CUfunction function) {
        get_attribute(c, value, which, reinterpret_cast<CUkernel>(function), c.current()->device);
    });
    table.add("cuFuncSetAttribute", [](call& c, CUfunction function, CUfunction_attribute which,
                                       int value) {
        set_attribute(c, which, value, reinterpret_cast<CUkernel>(function), c.current()->device);
    });
}

inline void export_occupancy(export_table& table) {
    table.add("cuOccupancyMaxActiveBlocksPerMultiprocessor",
              [](call& c, int* blocks, CUfunction function, int threads, std::size_t shared_bytes) {
                  out(blocks) =
                      capacity{c, function, *c.current()}.blocks_each(threads, shared_bytes);
              });
    table.add("cuOccupancyAvailableDynamicSMemPerBlock",
              [](call& c, std::size_t* bytes, CUfunction function, int blocks, int threads) {
                  const capacity room{c, function, *c.current()};
                  require(blocks > 0 && blocks <= room.blocks_each(threads, 0),
                          CUDA_ERROR_INVALID_VALUE, "That many blocks do not fit");
                  out(bytes) = std::min(room.shared_limit(),
                                        static_cast<std::size_t>(opt_in_shared_bytes / blocks));
              });
    table.add("cuOccupancyMaxPotentialBlockSize",
              [](call& c, int* grid, int* block, CUfunction function, CUoccupancyB2DSize varying,
                 std::size_t fixed, int most) {
                  const capacity room{c, function, *c.current()};
                  out(grid) = out(block) = 0;
                  for (int threads = most != 0 ? most : max_block_threads; threads > 0;
                       threads = (threads - 1) / 32 * 32) {
                      const int blocks =
                          room.blocks(threads, varying != nullptr ? varying(threads) : fixed);
                      if (blocks * threads <= *grid * *block) continue;
                      *grid = blocks;
                      *block = threads;
                  }
              });
    table.add("cuOccupancyMaxPotentialClusterSize",
              [](call& c, int* blocks, CUfunction function, const CUlaunchConfig*) {
                  out(blocks) = capacity{c, function, *c.current()}.largest_cluster();
              });
    table.add("cuOccupancyMaxActiveClusters",
              [](call& c, int* clusters, CUfunction function, const CUlaunchConfig* config) {
                  const capacity room{c, function, *c.current()};
                  const int size = room.check(out(config));
                  require(size != 0, CUDA_ERROR_INVALID_VALUE, "The launch has no cluster");
                  out(clusters) = room.blocks(*config) / std::max(size, 1);
              });
}

}  // namespace cudrive::inline v2::detail::simulated
