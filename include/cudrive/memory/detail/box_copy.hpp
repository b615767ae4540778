/// Turns two places and a size into the driver's description of a copy.
#pragma once

#include <cudrive/driver/address.hpp>
#include <cudrive/driver/call_site.hpp>
#include <cudrive/gpu/device_attributes.hpp>
#include <cudrive/memory/detail/box.hpp>
#include <cudrive/memory/detail/copy_list.hpp>
#include <cudrive/memory/extent.hpp>

#include <cuda.h>

#include <algorithm>
#include <cstddef>
#include <limits>
#include <system_error>

namespace cudrive::inline v2::detail {

/// Whether two boxes of one size share an element. Boxes that lie side by side do not.
inline bool boxes_overlap(const box_place& a, const box_place& b, const extent3d& size,
                          std::size_t element_size) noexcept {
    const auto meet = [](auto p, auto q, std::size_t count) {
        return std::max(p, q) - std::min(p, q) < count;
    };
    if (a.array != nullptr || b.array != nullptr) {
        return a.array == b.array && meet(a.origin.x, b.origin.x, size.width) &&
               meet(a.origin.y, b.origin.y, size.height) &&
               meet(a.origin.z, b.origin.z, size.depth);
    }

    const auto row = [&](const box_place& of, std::size_t index) {
        return device_address(of.first) + index / size.height * of.pitch.slice +
               index % size.height * of.pitch.row;
    };
    if (row(a, 0) >= row(b, 0) + reach(size, b.pitch, element_size) ||
        row(b, 0) >= row(a, 0) + reach(size, a.pitch, element_size)) {
        return false;
    }
    // The rows of each are in order of address, so one merging pass meets every close pair.
    const std::size_t rows = size.height * size.depth;
    for (std::size_t i = 0, j = 0; i < rows && j < rows; ++(row(a, i) < row(b, j) ? i : j)) {
        if (meet(row(a, i), row(b, j), size.width * element_size)) return true;
    }
    return false;
}

/// Whether a copy into memory writes any of the `bytes` at `start`. Its padding does not count.
inline bool box_writes(const CUDA_MEMCPY3D& copy, CUdeviceptr start, std::size_t bytes) noexcept {
    for (std::size_t z = 0; z < copy.Depth; ++z) {
        const CUdeviceptr slice = copy.dstDevice + (z * copy.dstHeight * copy.dstPitch);
        const CUdeviceptr first_end = slice + copy.WidthInBytes;
        // The first row that ends after `start`.
        const std::size_t y = start < first_end ? 0 : ((start - first_end) / copy.dstPitch) + 1;
        if (y < copy.Height && slice + (y * copy.dstPitch) < start + bytes) return true;
    }
    return false;
}

/// A copy from memory to memory, row by row.
inline copy_list rows_of(const CUDA_MEMCPY3D& copy) {
    copy_list rows;
    for (std::size_t z = 0; z < copy.Depth; ++z) {
        for (std::size_t y = 0; y < copy.Height; ++y) {
            rows.add(copy.srcDevice + (((z * copy.srcHeight) + y) * copy.srcPitch),
                     copy.dstDevice + (((z * copy.dstHeight) + y) * copy.dstPitch),
                     copy.WidthInBytes);
        }
    }
    return rows;
}

/// Checks a copy of `size` elements, which is not empty, and describes it.
inline CUDA_MEMCPY3D describe_box_copy(const box_place& from, const box_place& to,
                                       const extent3d& size, std::size_t element_size,
                                       const call_site& site) {
    // A device states its greatest pitch as an int.
    constexpr std::size_t max_pitch = std::numeric_limits<int>::max();
    if (const std::size_t pitch = std::max(from.pitch.row, to.pitch.row); pitch > max_pitch) {
        site.refuse(std::errc::value_too_large, "the row pitch of ", pitch,
                    " bytes is over the limit of ", max_pitch);
    }
    if (boxes_overlap(from, to, size, element_size)) {
        site.refuse(std::errc::invalid_argument, "the source and the destination overlap");
    }

    const auto host = [](const box_place& of) {
        return of.type == CU_MEMORYTYPE_HOST ? const_cast<void*>(of.first) : nullptr;
    };
    const auto unified = [](const box_place& of) {
        return of.type == CU_MEMORYTYPE_UNIFIED ? device_address(of.first) : 0;
    };
    const auto slice_rows = [](const box_place& of) {
        return of.array == nullptr ? of.pitch.slice / of.pitch.row : 0;
    };
    return {.srcXInBytes = from.origin.x * element_size,
            .srcY = from.origin.y,
            .srcZ = from.origin.z,
            .srcLOD = 0,
            .srcMemoryType = from.type,
            .srcHost = host(from),
            .srcDevice = unified(from),
            .srcArray = from.array,
            .reserved0 = nullptr,
            .srcPitch = from.pitch.row,
            .srcHeight = slice_rows(from),
            .dstXInBytes = to.origin.x * element_size,
            .dstY = to.origin.y,
            .dstZ = to.origin.z,
            .dstLOD = 0,
            .dstMemoryType = to.type,
            .dstHost = host(to),
            .dstDevice = unified(to),
            .dstArray = to.array,
            .reserved1 = nullptr,
            .dstPitch = to.pitch.row,
            .dstHeight = slice_rows(to),
            .WidthInBytes = size.width * element_size,
            .Height = size.height,
            .Depth = size.depth};
}

}  // namespace cudrive::inline v2::detail
