/// Simulated virtual memory. A reservation is host memory, and physical memory is copied into it
/// while it is mapped, so it can have only one mapping at a time.
#pragma once

#include <cudrive/sim/detail/address_space.hpp>
#include <cudrive/sim/detail/call.hpp>
#include <cudrive/sim/detail/exports.hpp>
#include <cudrive/sim/detail/memory_api.hpp>
#include <cudrive/sim/detail/objects.hpp>

#include <cuda.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

namespace cudrive::inline v2::detail::simulated {

/// Whether it is a node of the host, for which the oldest header has no name.
inline bool is_host(const CUmemLocation& place) noexcept {
    return static_cast<int>(place.type) == 3;
}

struct physical : other_object {
    std::size_t& bytes_beside(address_space& all) const {
        return on_host ? all.pinned_bytes() : all.device_bytes(device);
    }

    bool on_host = false;
    int device = 0;
    std::size_t size = 0;
    std::vector<std::byte> saved;  ///< its contents between mappings
    bool mapped = false;
    bool released = false;
};

struct mapped_block : block {
    std::shared_ptr<physical> backing;
};

inline void* physical_key(CUmemGenericAllocationHandle handle) noexcept {
    return pointer_to(handle);
}

inline void require_granules(std::uint64_t value) {
    require(value % address_space::granule == 0, CUDA_ERROR_INVALID_VALUE,
            "A size or an address is not a multiple of the granularity");
}

inline void free_if_unused(call& c, const physical& memory) {
    if (memory.released && !memory.mapped) memory.bytes_beside(c.m.memory) -= memory.size;
}

/// The mappings that make up exactly this range.
inline std::vector<std::shared_ptr<mapped_block>> mappings_of(call& c, CUdeviceptr address,
                                                              std::size_t size) {
    std::vector<std::shared_ptr<mapped_block>> found;
    CUdeviceptr at = address;
    for (; at < address + size; at += found.back()->size) {
        found.push_back(
            std::static_pointer_cast<mapped_block>(c.m.memory.get(at, block::kind::mapped)));
    }
    require(size > 0 && at == address + size, CUDA_ERROR_INVALID_VALUE,
            "The range is not made of whole mappings");
    return found;
}

inline void export_virtual_memory(export_table& table) {
    using std::size_t;
    using flags = unsigned long long;
    table.add("cuMemGetAllocationGranularity",
              [](call&, size_t* bytes, const CUmemAllocationProp*,
                 CUmemAllocationGranularity_flags) { out(bytes) = address_space::granule; });
    table.add("cuMemAddressReserve", [](call& c, CUdeviceptr* address, size_t size, size_t,
                                        CUdeviceptr, flags) {
        CUdeviceptr& result = out(address);
        require_granules(size);
        require_room(size, 0, 4 * std::max(c.m.options.device_memory, c.m.options.pinned_memory));
        result = c.m.memory.reserve(size);
    });
    table.add("cuMemAddressFree", [](call& c, CUdeviceptr address, size_t size) {
        c.m.memory.unreserve(address, size);
    });
    table.add("cuMemCreate", [](call& c, CUmemGenericAllocationHandle* handle, size_t size,
                                const CUmemAllocationProp* properties, flags) {
        CUmemGenericAllocationHandle& result = out(handle);
        auto made = std::make_shared<physical>();
        made->on_host = is_host(out(properties).location);
        require(!made->on_host || c.m.options.host_virtual_memory, CUDA_ERROR_INVALID_VALUE,
                "The host has no virtual memory");
        made->device = made->on_host ? c.current()->device : c.device(properties->location.id);
        made->size = size;
        c.disturb_captures();
        require_granules(size);
        require_room(size, made->bytes_beside(c.m.memory),
                     made->on_host ? c.m.options.pinned_memory : c.m.options.device_memory);
        made->bytes_beside(c.m.memory) += size;
        result = address_of(c.m.others.add(c.m.new_id(), made));
    });
    table.add("cuMemRelease", [](call& c, CUmemGenericAllocationHandle handle) {
        c.disturb_captures();
        const std::shared_ptr<physical> memory = c.other<physical>(physical_key(handle));
        c.m.others.take(physical_key(handle));
        memory->released = true;
        free_if_unused(c, *memory);
    });
    table.add("cuMemMap", [](call& c, CUdeviceptr address, size_t size, size_t offset,
                             CUmemGenericAllocationHandle handle, flags) {
        const std::shared_ptr<physical> memory = c.other<physical>(physical_key(handle));
        require_granules(address);
        require(offset == 0 && size == memory->size && !memory->mapped, CUDA_ERROR_NOT_SUPPORTED,
                "The simulator maps memory whole, and in one place at a time");
        auto made = std::make_shared<mapped_block>();
        made->data = c.m.memory.reserved_bytes(address, size);
        made->size = size;
        made->type = block::kind::mapped;
        made->device = memory->device;
        made->on_host = memory->on_host;
        made->backing = memory;
        c.m.memory.insert(made);
        memory->mapped = true;
        if (memory->saved.empty()) address_space::poison(*made);
        std::ranges::copy(memory->saved, made->data.get());
    });
    // As on a GPU, this does not wait: work that is still queued faults.
    table.add("cuMemUnmap", [](call& c, CUdeviceptr address, size_t size) {
        c.disturb_captures();
        for (const auto& each : mappings_of(c, address, size)) {
            physical& memory = *each->backing;
            if (!memory.released)
                memory.saved.assign(each->data.get(), each->data.get() + each->size);
            memory.mapped = false;
            free_if_unused(c, memory);
            c.m.memory.remove(*each);
        }
    });
    table.add("cuMemSetAccess", [](call& c, CUdeviceptr address, size_t size,
                                   const CUmemAccessDesc* rules, size_t count) {
        c.disturb_captures();
        for (const auto& each : mappings_of(c, address, size)) {
            for (const CUmemAccessDesc& rule : std::span{&out(rules), count}) {
                require(each->on_host || !is_host(rule.location), CUDA_ERROR_INVALID_VALUE,
                        "The host can have access only to its own memory");
                if (is_host(rule.location)) continue;
                each->readers.erase(c.device(rule.location.id));
                if (rule.flags != CU_MEM_ACCESS_FLAGS_PROT_NONE)
                    each->readers.insert(rule.location.id);
            }
        }
    });
}

}  // namespace cudrive::inline v2::detail::simulated
