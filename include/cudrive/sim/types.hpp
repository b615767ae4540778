#pragma once

#include <cudrive/core/error.hpp>

#include <cuda.h>

#include <algorithm>
#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

namespace cudrive::inline v2::sim {

/// The machine to simulate.
struct options {
    int devices = 2;                                    ///< may be 0
    std::size_t device_memory = std::size_t{1} << 30U;  ///< bytes on each device
    std::size_t pinned_memory = std::size_t{1} << 30U;  ///< bytes in all
    bool stream_memory_operations = true;               ///< whether a stream can write a word
    int compute_capability = 90;                        ///< below 90 there are no clusters
    /// Newer functions are missing. Only `install` can set it. It is never older than the headers
    /// by default, so that what the simulator lacks is not blamed on its age.
    int driver_version = std::max(CUDA_VERSION, 13000);
    std::vector<int> absent_attributes{};  ///< each `CUdevice_attribute` here reads as 0
    std::size_t queue_depth = 1021;        ///< a stream with more operations blocks its callers
    bool host_virtual_memory = false;      ///< whether `cuMemCreate` can make pinned memory
    bool mig_instances = false;            ///< whether NVML knows each device as part of a GPU
    bool health_events = true;             ///< whether NVML has events, as it has not on Windows
};

/// Three numbers, as in a kernel's `threadIdx`.
struct index3d {
    unsigned x = 0;  ///< varies fastest
    unsigned y = 0;  ///< then this
    unsigned z = 0;  ///< and this slowest
};

/// The first parameter of a stand-in that runs once for each thread, one after another.
struct thread {
    index3d thread_idx;  ///< `threadIdx`
    index3d block_idx;   ///< `blockIdx`
    index3d block_dim;   ///< `blockDim`
    index3d grid_dim;    ///< `gridDim`
};

/// The first parameter of a stand-in that runs once for each launch. It suits kernels whose threads
/// cooperate.
struct grid {
    index3d grid_dim;              ///< `gridDim`
    index3d block_dim;             ///< `blockDim`
    std::size_t shared_bytes = 0;  ///< the dynamic shared memory that was asked for
};

/// Code to load where no compiler is at hand. Like any image, it has every registered stand-in.
inline constexpr std::string_view image = ".version 7.0\n.target sm_75\n.address_size 64\n";

/// What exists in the simulated driver.
struct resources {
    std::size_t contexts = 0;            ///< created, or primary and retained
    std::size_t streams = 0;             ///< other than the default ones
    std::size_t events = 0;              ///< events
    std::size_t libraries = 0;           ///< loaded images
    std::size_t pools = 0;               ///< memory pools
    std::size_t graphs = 0;              ///< other than executable ones
    std::size_t device_allocations = 0;  ///< blocks of device memory
    std::size_t pinned_allocations = 0;  ///< blocks of pinned memory
    std::size_t others = 0;              ///< arrays, textures, address ranges and the like

    /// Whether all the counts are equal.
    friend bool operator==(const resources&, const resources&) = default;

    /// Whether there is nothing.
    [[nodiscard]] bool empty() const noexcept { return *this == resources{}; }

    /// Such as "streams: 2, events: 1"; empty if there is nothing.
    [[nodiscard]] std::string describe() const {
        std::string text;
        const auto add = [&](const char* name, std::size_t count) {
            if (count > 0) text += detail::concat(text.empty() ? "" : ", ", name, ": ", count);
        };
        add("contexts", contexts);
        add("streams", streams);
        add("events", events);
        add("libraries", libraries);
        add("pools", pools);
        add("graphs", graphs);
        add("device allocations", device_allocations);
        add("pinned allocations", pinned_allocations);
        add("others", others);
        return text;
    }
};

}  // namespace cudrive::inline v2::sim
