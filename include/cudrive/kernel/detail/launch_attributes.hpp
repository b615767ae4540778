#pragma once

#include <cudrive/kernel/launch_config.hpp>

#include <cuda.h>

#include <array>
#include <cstddef>

namespace cudrive::inline v2::detail {

/// The options of a launch as the driver takes them.
class launch_attributes {
public:
    // Inlined, this makes g++ warn of reading the options that are empty.
    [[gnu::noinline]] explicit launch_attributes(const launch_config& config) noexcept {
        if (const auto& cluster = config.cluster) {
            add(CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION).clusterDim = {cluster->x, cluster->y,
                                                                     cluster->z};
        }
        if (config.cooperative) add(CU_LAUNCH_ATTRIBUTE_COOPERATIVE).cooperative = 1;
        if (config.priority) add(CU_LAUNCH_ATTRIBUTE_PRIORITY).priority = *config.priority;
        if (config.overlap_previous) {
            add(CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION)
                .programmaticStreamSerializationAllowed = 1;
        }
    }

    static bool wanted_by(const launch_config& config) noexcept {
        return config.cluster || config.cooperative || config.priority || config.overlap_previous;
    }

    [[nodiscard]] const CUlaunchAttribute* begin() const noexcept { return list_.data(); }
    [[nodiscard]] const CUlaunchAttribute* end() const noexcept { return begin() + count_; }

    /// The launch that these are the options of. It points into this object.
    [[nodiscard]] CUlaunchConfig whole(const launch_config& config, unsigned shared_bytes,
                                       CUstream stream) noexcept {
        const dims& grid = config.grid;
        const dims& block = config.block;
        return {grid.x,  grid.y,       grid.z, block.x,      block.y,
                block.z, shared_bytes, stream, list_.data(), static_cast<unsigned>(count_)};
    }

private:
    CUlaunchAttributeValue& add(CUlaunchAttributeID id) noexcept {
        list_[count_].id = id;
        return list_[count_++].value;
    }

    std::array<CUlaunchAttribute, 4> list_{};
    std::size_t count_ = 0;
};

}  // namespace cudrive::inline v2::detail
