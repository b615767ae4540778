/// Which memory a texture or a surface can be over, and how the driver is told of it.
#pragma once

#include <cudrive/driver/address.hpp>
#include <cudrive/driver/call_site.hpp>
#include <cudrive/gpu/device.hpp>
#include <cudrive/gpu/device_attributes.hpp>
#include <cudrive/memory/detail/box.hpp>
#include <cudrive/memory/extent.hpp>
#include <cudrive/texture/detail/array_rules.hpp>
#include <cudrive/texture/texel.hpp>

#include <cuda.h>

#include <cstddef>
#include <cstring>
#include <system_error>

namespace cudrive::inline v2::detail {

inline CUDA_RESOURCE_DESC blank_resource(CUresourcetype type) noexcept {
    CUDA_RESOURCE_DESC made;
    std::memset(&made, 0, sizeof made);  // braces would clear only the union's first member
    made.resType = type;
    return made;
}

inline CUDA_RESOURCE_DESC describe_resource(CUarray source) noexcept {
    CUDA_RESOURCE_DESC made = blank_resource(CU_RESOURCE_TYPE_ARRAY);
    made.res.array.hArray = source;
    return made;
}

inline CUDA_RESOURCE_DESC describe_resource(CUmipmappedArray source) noexcept {
    CUDA_RESOURCE_DESC made = blank_resource(CU_RESOURCE_TYPE_MIPMAPPED_ARRAY);
    made.res.mipmap.hMipmappedArray = source;
    return made;
}

inline CUdeviceptr texture_start(const void* first, const extent3d& size, const device& gpu,
                                 const call_site& site) {
    if (size.empty()) site.refuse(std::errc::invalid_argument, "the memory is empty");
    const std::size_t alignment = gpu.attribute(device_attributes::texture_alignment, site.where);
    if (const auto past = device_address(first) % alignment; past != 0) {
        site.refuse(std::errc::invalid_argument, "the memory must start at a multiple of ",
                    alignment, " bytes, and is ", past, " past one");
    }
    return device_address(first);
}

/// `count` elements in a row.
inline CUDA_RESOURCE_DESC describe_resource(const void* first, std::size_t count,
                                            texel_format format, const device& gpu,
                                            const call_site& site) {
    CUDA_RESOURCE_DESC made = blank_resource(CU_RESOURCE_TYPE_LINEAR);
    made.res.linear = {texture_start(first, {count}, gpu, site), format.native(), format.channels,
                       count * format.bytes()};
    std::size_t most = 0;
    site.call(cu::DeviceGetTexture1DLinearMaxWidth, &most, format.native(), format.channels,
              gpu.native());
    if (count > most) {
        site.refuse(std::errc::value_too_large, "it has ", count,
                    " elements, and the device's limit is ", most);
    }
    return made;
}

/// Rows that start `pitch` bytes apart.
inline CUDA_RESOURCE_DESC describe_resource(const void* first, const extent3d& size,
                                            std::size_t pitch, texel_format format,
                                            const device& gpu, const call_site& site) {
    if (size.depth > 1) {
        site.refuse(std::errc::invalid_argument,
                    "pitched memory makes only 2D textures, and this is ", to_text(size),
                    ": take one slice, or use an array");
    }
    const std::size_t alignment =
        gpu.attribute(device_attributes::texture_pitch_alignment, site.where);
    if (pitch % alignment != 0) {
        site.refuse(std::errc::invalid_argument, "the row pitch of ", pitch,
                    " bytes is not a multiple of ", alignment, ", as a pitched_buffer's is");
    }
    check_limits({{"width", size.width, CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE2D_LINEAR_WIDTH},
                  {"height", size.height, CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE2D_LINEAR_HEIGHT},
                  {"row pitch", pitch, CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE2D_LINEAR_PITCH}},
                 gpu.native(), site);

    CUDA_RESOURCE_DESC made = blank_resource(CU_RESOURCE_TYPE_PITCH2D);
    made.res.pitch2D = {texture_start(first, size, gpu, site),
                        format.native(),
                        format.channels,
                        size.width,
                        size.height,
                        pitch};
    return made;
}

}  // namespace cudrive::inline v2::detail
