/// Which arrays can exist, and how the driver is told of one.
#pragma once

#include <cudrive/driver/call_site.hpp>
#include <cudrive/memory/detail/box.hpp>
#include <cudrive/memory/extent.hpp>
#include <cudrive/texture/array_shape.hpp>
#include <cudrive/texture/texel.hpp>

#include <cuda.h>

#include <algorithm>
#include <bit>
#include <cstddef>
#include <limits>
#include <string_view>
#include <system_error>
#include <vector>

namespace cudrive::inline v2::detail {

/// The box that copies see. Layers and faces are its slices.
constexpr extent3d extent_of(const array_shape& shape) noexcept {
    const std::size_t slices = shape.depth.value_or(shape.layers.value_or(1));
    if (shape.cubemap) return {shape.width, shape.width, saturating_mul(slices, 6)};
    return {shape.width, shape.height.value_or(1), slices};
}

/// How many mip levels it takes to get down to one element.
constexpr unsigned full_level_count(const array_shape& shape) noexcept {
    const std::size_t longest =
        std::max({shape.width, shape.height.value_or(1), shape.depth.value_or(1)});
    return static_cast<unsigned>(std::bit_width(longest));
}

constexpr array_shape shape_of_level(array_shape shape, unsigned level) noexcept {
    const auto shrink = [level](std::size_t& size) {
        size = std::max<std::size_t>(size >> level, 1);
    };
    shrink(shape.width);
    if (shape.height) shrink(*shape.height);
    if (shape.depth) shrink(*shape.depth);
    return shape;
}

/// Throws unless some device could have such an array.
inline CUDA_ARRAY3D_DESCRIPTOR describe_array(const array_shape& shape, array_options options,
                                              texel_format format, const call_site& site) {
    constexpr auto invalid = std::errc::invalid_argument;
    const extent3d size = extent_of(shape);
    if (shape.depth && (shape.layers || shape.cubemap)) {
        site.refuse(invalid, "an array with a depth cannot have layers or be a cubemap");
    }
    if (shape.depth && !shape.height) site.refuse(invalid, "an array with a depth needs a height");
    if (shape.cubemap && shape.height.value_or(shape.width) != shape.width) {
        site.refuse(invalid, "a cubemap's faces are square, not ", shape.width, " x ",
                    *shape.height);
    }
    if (options.gather && (!shape.height || shape.depth || shape.layers || shape.cubemap)) {
        site.refuse(invalid, "only a plain 2D array can be made for gather");
    }
    if (size.empty()) site.refuse(invalid, "an array cannot be empty, and this is ", to_text(size));
    if (std::max({size.width, size.height, size.depth}) > std::numeric_limits<int>::max()) {
        site.refuse(std::errc::value_too_large, to_text(size), " is too large for any device");
    }

    const auto flag = [](bool wanted, unsigned bit) { return wanted ? bit : 0; };
    return {.Width = size.width,
            .Height = shape.height || shape.cubemap ? size.height : 0,
            .Depth = shape.depth || shape.layers || shape.cubemap ? size.depth : 0,
            .Format = format.native(),
            .NumChannels = format.channels,
            .Flags = flag(shape.layers.has_value(), CUDA_ARRAY3D_LAYERED) |
                     flag(shape.cubemap, CUDA_ARRAY3D_CUBEMAP) |
                     flag(options.surface, CUDA_ARRAY3D_SURFACE_LDST) |
                     flag(options.gather, CUDA_ARRAY3D_TEXTURE_GATHER)};
}

/// One size, and the device attribute that bounds it.
struct size_limit {
    std::string_view name;
    std::size_t size;
    CUdevice_attribute attribute;
};

/// Throws for the first size that is over its limit.
inline void check_limits(const std::vector<size_limit>& limits, CUdevice device,
                         const call_site& site) {
    for (const auto& [name, size, attribute] : limits) {
        int most = 0;
        if (try_call(cu::DeviceGetAttribute, &most, attribute, device) != CUDA_SUCCESS) continue;
        if (size > static_cast<std::size_t>(most)) {
            site.refuse(std::errc::value_too_large, "its ", name, " is ", size,
                        ", and the device's limit for one of its kind is ", most);
        }
    }
}

/// What bounds an array. Devices take some beyond these, so they serve only to explain a refusal.
inline std::vector<size_limit> limits_of(const array_shape& shape, array_options options,
                                         bool mipmapped) {
    const extent3d size = extent_of(shape);
    const auto width = [&](CUdevice_attribute a) { return size_limit{"width", size.width, a}; };
    const auto height = [&](CUdevice_attribute a) { return size_limit{"height", size.height, a}; };
    const auto depth = [&](CUdevice_attribute a) {
        return size_limit{shape.depth ? "depth" : "number of slices", size.depth, a};
    };
#define CUDRIVE_DETAIL_TEXTURE(kind) CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE##kind
#define CUDRIVE_DETAIL_MAX(kind) \
    (options.surface ? CU_DEVICE_ATTRIBUTE_MAXIMUM_SURFACE##kind : CUDRIVE_DETAIL_TEXTURE(kind))
    if (shape.cubemap && shape.layers) {
        return {width(CUDRIVE_DETAIL_MAX(CUBEMAP_LAYERED_WIDTH)),
                depth(CUDRIVE_DETAIL_MAX(CUBEMAP_LAYERED_LAYERS))};
    }
    if (shape.cubemap) return {width(CUDRIVE_DETAIL_MAX(CUBEMAP_WIDTH))};
    if (shape.layers && shape.height) {
        return {width(CUDRIVE_DETAIL_MAX(2D_LAYERED_WIDTH)),
                height(CUDRIVE_DETAIL_MAX(2D_LAYERED_HEIGHT)),
                depth(CUDRIVE_DETAIL_MAX(2D_LAYERED_LAYERS))};
    }
    if (shape.layers) {
        return {width(CUDRIVE_DETAIL_MAX(1D_LAYERED_WIDTH)),
                depth(CUDRIVE_DETAIL_MAX(1D_LAYERED_LAYERS))};
    }
    if (shape.depth) {
        return {width(CUDRIVE_DETAIL_MAX(3D_WIDTH)), height(CUDRIVE_DETAIL_MAX(3D_HEIGHT)),
                depth(CUDRIVE_DETAIL_MAX(3D_DEPTH))};
    }
    if (options.gather) {
        return {width(CUDRIVE_DETAIL_TEXTURE(2D_GATHER_WIDTH)),
                height(CUDRIVE_DETAIL_TEXTURE(2D_GATHER_HEIGHT))};
    }
    if (mipmapped && shape.height) {
        return {width(CUDRIVE_DETAIL_TEXTURE(2D_MIPMAPPED_WIDTH)),
                height(CUDRIVE_DETAIL_TEXTURE(2D_MIPMAPPED_HEIGHT))};
    }
    if (mipmapped) return {width(CUDRIVE_DETAIL_TEXTURE(1D_MIPMAPPED_WIDTH))};
    if (shape.height) {
        return {width(CUDRIVE_DETAIL_MAX(2D_WIDTH)), height(CUDRIVE_DETAIL_MAX(2D_HEIGHT))};
    }
    return {width(CUDRIVE_DETAIL_MAX(1D_WIDTH))};
#undef CUDRIVE_DETAIL_MAX
#undef CUDRIVE_DETAIL_TEXTURE
}

}  // namespace cudrive::inline v2::detail
