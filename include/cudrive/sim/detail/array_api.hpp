/// Simulated arrays and 3D copies. Textures, surfaces and tensor maps can be made, but not read.
#pragma once

#include <cudrive/sim/detail/address_space.hpp>
#include <cudrive/sim/detail/call.hpp>
#include <cudrive/sim/detail/device_api.hpp>
#include <cudrive/sim/detail/exports.hpp>
#include <cudrive/sim/detail/memory_api.hpp>
#include <cudrive/sim/detail/objects.hpp>
#include <cudrive/sim/detail/stream_api.hpp>

#include <cuda.h>

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <memory>
#include <utility>
#include <vector>

namespace cudrive::inline v2::detail::simulated {

/// A plain array, a mipmapped one, or a level of that.
struct texel_store : other_object {
    std::size_t element = 0;
    std::size_t width = 1;
    std::size_t height = 1;
    std::size_t depth = 1;
    std::vector<std::byte> bytes;
    std::vector<void*> levels;
    int views = 0;
};

/// A texture or a surface.
struct texel_view : other_object {
    std::shared_ptr<texel_store> source;
};

inline std::size_t channel_bytes(CUarray_format format) {
    switch (format) {
        case CU_AD_FORMAT_UNSIGNED_INT8:
        case CU_AD_FORMAT_SIGNED_INT8: return 1;
        case CU_AD_FORMAT_UNSIGNED_INT16:
        case CU_AD_FORMAT_SIGNED_INT16:
        case CU_AD_FORMAT_HALF: return 2;
        case CU_AD_FORMAT_UNSIGNED_INT32:
        case CU_AD_FORMAT_SIGNED_INT32:
        case CU_AD_FORMAT_FLOAT: return 4;
        default: require(false, CUDA_ERROR_NOT_SUPPORTED, "The simulator lacks this format");
    }
    return 0;
}

inline void* create_array(call& c, const CUDA_ARRAY3D_DESCRIPTOR& shape, unsigned level = 0) {
    (void)c.current();
    c.disturb_captures();
    require(
        shape.Width > 0 && std::max({shape.Width, shape.Height, shape.Depth}) <= max_texture_size,
        CUDA_ERROR_INVALID_VALUE, "The array's size is out of range");
    const bool layered = (shape.Flags & (CUDA_ARRAY3D_LAYERED | CUDA_ARRAY3D_CUBEMAP)) != 0;
    const auto made = std::make_shared<texel_store>();
    made->element = channel_bytes(shape.Format) * shape.NumChannels;
    made->width = std::max(shape.Width >> level, made->width);
    made->height = std::max(shape.Height >> level, made->height);
    made->depth = std::max(layered ? shape.Depth : shape.Depth >> level, made->depth);
    const std::size_t size = made->element * made->width * made->height * made->depth;
    require_room(size, 0, c.m.options.device_memory);
    made->bytes.resize(size, std::byte{0xCD});
    return c.m.others.add(c.m.new_id(), made);
}

inline void destroy_array(call& c, void* handle) {
    const std::shared_ptr<context> home = c.context_at(c.current_handle());
    c.disturb_captures();
    const auto gone = c.other<texel_store>(handle);
    require(gone->views == 0, CUDA_ERROR_INVALID_VALUE, "A texture or a surface is still over it");
    for (void* level : gone->levels) destroy_array(c, level);
    c.m.others.take(handle);
    c.stop_and_wait_for(*home);
}

inline void create_view(call& c, unsigned long long& handle, const CUDA_RESOURCE_DESC& over) {
    (void)c.current();
    c.disturb_captures();
    const auto made = std::make_shared<texel_view>();
    if (over.resType == CU_RESOURCE_TYPE_ARRAY) {
        made->source = c.other<texel_store>(over.res.array.hArray);
    } else if (over.resType == CU_RESOURCE_TYPE_MIPMAPPED_ARRAY) {
        made->source = c.other<texel_store>(over.res.mipmap.hMipmappedArray);
    }
    if (made->source) ++made->source->views;
    handle = address_of(c.m.others.add(c.m.new_id(), made));
}

inline void destroy_view(call& c, unsigned long long handle) {
    (void)c.context_at(c.current_handle());
    c.disturb_captures();
    if (const auto source = c.other<texel_view>(pointer_to(handle))->source) --source->views;
    c.m.others.take(pointer_to(handle));
}

/// One side of a 3D copy.
struct copy_side {
    CUmemorytype type;
    CUdeviceptr start;
    CUarray array;
    std::size_t x, y, z, pitch, rows;
    std::shared_ptr<texel_store> store{};

    [[nodiscard]] CUdeviceptr row(std::size_t j, std::size_t k) const noexcept {
        return start + ((z + k) * rows + y + j) * pitch + x;
    }

    /// Finds its memory. Returns false for ordinary host memory.
    bool resolve(call& c, const CUDA_MEMCPY3D& size, operation& job) {
        if (type == CU_MEMORYTYPE_ARRAY) {
            store = c.other<texel_store>(array);
            start = address_of(store->bytes.data());
            pitch = store->width * store->element;
            rows = store->height;
        }
        require(x + size.WidthInBytes <= pitch && (y + size.Height <= rows || size.Depth == 1) &&
                    (!store || (y + size.Height <= rows && z + size.Depth <= store->depth)),
                CUDA_ERROR_INVALID_VALUE, "The box is not inside its rows and slices");
        if (store) return true;
        const CUdeviceptr end = row(size.Height - 1, size.Depth - 1) + size.WidthInBytes;
        const std::shared_ptr<block> found = c.m.memory.find_range(start, end - start);
        if (found) job.touches.push_back(found);
        return found != nullptr;
    }
};

inline void copy_box(call& c, const CUDA_MEMCPY3D& p, CUstream on) {
    const std::shared_ptr<stream> line = c.stream_at(on);
    if (p.WidthInBytes == 0 || p.Height == 0 || p.Depth == 0) return;
    const auto start = [](CUmemorytype type, const void* host, CUdeviceptr device) {
        return type == CU_MEMORYTYPE_HOST ? address_of(host) : device;
    };
    copy_side from{p.srcMemoryType, start(p.srcMemoryType, p.srcHost, p.srcDevice),
                   p.srcArray,      p.srcXInBytes,
                   p.srcY,          p.srcZ,
                   p.srcPitch,      p.srcHeight};
    copy_side to{p.dstMemoryType, start(p.dstMemoryType, p.dstHost, p.dstDevice),
                 p.dstArray,      p.dstXInBytes,
                 p.dstY,          p.dstZ,
                 p.dstPitch,      p.dstHeight};
    for (const copy_side* each : {&from, &to})
        c.m.memory.require_copyable(each->start, *line->home);
    operation job;
    const bool known_source = from.resolve(c, p, job);
    const bool known_target = to.resolve(c, p, job);
    job.on_device = [from, to, p] {
        for (std::size_t k = 0; k < p.Depth; ++k) {
            for (std::size_t j = 0; j < p.Height; ++j) {
                std::memmove(pointer_to(to.row(j, k)), pointer_to(from.row(j, k)), p.WidthInBytes);
            }
        }
    };
    c.enqueue(line, std::move(job));
    if (!known_source || !known_target) synchronize(c, end_of(line));
    finish_if_on_host(c, to.start, from.start, line);
}

/// The map's bytes mean nothing, as nothing can read them.
inline void encode_tensor_map(call& c, CUtensorMap* map, void* first) {
    (void)c.current();
    require(address_of(map) % 64 == 0 && address_of(first) % 16 == 0, CUDA_ERROR_INVALID_VALUE,
            "An address is misaligned");
    std::memset(&out(map), 0xED, sizeof *map);  // with bit 85 set, whatever the tensor
}

inline void export_arrays(export_table& table) {
    using shape = const CUDA_ARRAY3D_DESCRIPTOR*;
    using resource = const CUDA_RESOURCE_DESC*;
    table.add("cuMemcpy3DAsync_v2",
              [](call& c, const CUDA_MEMCPY3D* box, CUstream on) { copy_box(c, out(box), on); });
    table.add("cuArray3DCreate_v2", [](call& c, CUarray* handle, shape wanted) {
        CUarray& result = out(handle);
        result = static_cast<CUarray>(create_array(c, out(wanted)));
    });
    table.add("cuMipmappedArrayCreate",
              [](call& c, CUmipmappedArray* handle, shape wanted, unsigned levels) {
                  CUmipmappedArray& result = out(handle);
                  result = static_cast<CUmipmappedArray>(create_array(c, out(wanted)));
                  for (unsigned i = 0; i < levels; ++i) {
                      c.other<texel_store>(result)->levels.push_back(create_array(c, *wanted, i));
                  }
              });
    table.add("cuMipmappedArrayGetLevel", [](call& c, CUarray* handle, CUmipmappedArray whole,
                                             unsigned level) {
        const std::vector<void*>& levels = c.other<texel_store>(whole)->levels;
        require(level < levels.size(), CUDA_ERROR_INVALID_VALUE, "There is no such level");
        out(handle) = static_cast<CUarray>(levels[level]);
    });
    table.add("cuArrayDestroy", [](call& c, CUarray handle) { destroy_array(c, handle); });
    table.add("cuMipmappedArrayDestroy",
              [](call& c, CUmipmappedArray handle) { destroy_array(c, handle); });

    table.add("cuTexObjectCreate",
              [](call& c, CUtexObject* handle, resource over, const CUDA_TEXTURE_DESC*,
                 const CUDA_RESOURCE_VIEW_DESC*) { create_view(c, out(handle), out(over)); });
    table.add("cuSurfObjectCreate", [](call& c, CUsurfObject* handle, resource over) {
        create_view(c, out(handle), out(over));
    });
    table.add("cuTexObjectDestroy", [](call& c, CUtexObject handle) { destroy_view(c, handle); });
    table.add("cuSurfObjectDestroy", [](call& c, CUsurfObject handle) { destroy_view(c, handle); });
    table.add("cuDeviceGetTexture1DLinearMaxWidth",
              [](call&, std::size_t* most, CUarray_format, unsigned, CUdevice) {
                  out(most) = std::size_t{1} << 27U;
              });

    using longs = const cuuint64_t*;
    using ints = const cuuint32_t*;
    table.add("cuTensorMapEncodeTiled",
              [](call& c, CUtensorMap* map, int, cuuint32_t, void* first, longs, longs, ints, ints,
                 int, int, int, int) { encode_tensor_map(c, map, first); });
    table.add("cuTensorMapEncodeIm2col",
              [](call& c, CUtensorMap* map, int, cuuint32_t, void* first, longs, longs, const int*,
                 const int*, cuuint32_t, cuuint32_t, ints, int, int, int,
                 int) { encode_tensor_map(c, map, first); });
}

}  // namespace cudrive::inline v2::detail::simulated
