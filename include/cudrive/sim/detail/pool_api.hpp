/// Simulated pools: making them, their attributes, and who may reach them.
#pragma once

#include <cudrive/sim/detail/call.hpp>
#include <cudrive/sim/detail/exports.hpp>
#include <cudrive/sim/detail/memory_api.hpp>
#include <cudrive/sim/detail/objects.hpp>

#include <cuda.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

namespace cudrive::inline v2::detail::simulated {

inline cuuint64_t& writable_attribute(pool& of, CUmemPool_attribute which) {
    if (which == CU_MEMPOOL_ATTR_USED_MEM_HIGH) return of.peak_used;
    if (which == CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH) return of.peak_reserved;
    require(which == CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, CUDA_ERROR_NOT_SUPPORTED,
            "The simulator lacks this attribute");
    return of.release_threshold;
}

inline void set_pool_access(call& c, pool& of, const CUmemAccessDesc& entry) {
    const CUdevice peer = c.device(entry.location.id);
    require(peer != of.device, CUDA_ERROR_INVALID_DEVICE, "The pool is on that device");
    if (entry.flags == CU_MEM_ACCESS_FLAGS_PROT_NONE) {
        of.peers.erase(peer);
    } else {
        of.peers.insert(peer);
    }
}

inline void export_user_pools(export_table& table) {
    table.add("cuMemPoolCreate",
              [](call& c, CUmemoryPool* handle, const CUmemPoolProps* properties) {
                  CUmemoryPool& result = out(handle);
                  require(!c.m.lacks(CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED),
                          CUDA_ERROR_NOT_SUPPORTED, "The device has no memory pools");
                  const pool made{.id = c.m.new_id(),
                                  .device = c.device(out(properties).location.id),
                                  .shareable = properties->handleTypes != CU_MEM_HANDLE_TYPE_NONE};
                  result = c.m.pools.add(made.id, std::make_shared<pool>(made));
              });
    table.add("cuMemPoolDestroy", [](call& c, CUmemoryPool handle) {
        const std::uint64_t gone = c.m.pools.take(handle)->id;
        if (handle != decltype(c.m.pools)::handle(gone)) return;
        for (const auto& [id, line] : c.m.streams.objects) {
            c.m.streams_exposed_to_pool_race += line->pools_met.erase(gone);
        }
    });
    table.add("cuMemPoolSetAttribute",
              [](call& c, CUmemoryPool handle, CUmemPool_attribute which, void* value) {
                  c.disturb_captures();
                  const cuuint64_t given = out(static_cast<cuuint64_t*>(value));
                  cuuint64_t& target = writable_attribute(*c.m.pools.get(handle), which);
                  require(given == 0 || which == CU_MEMPOOL_ATTR_RELEASE_THRESHOLD,
                          CUDA_ERROR_INVALID_VALUE, "A peak can only be set to 0");
                  target = given;
              });
    table.add("cuMemPoolGetAttribute",
              [](call& c, CUmemoryPool handle, CUmemPool_attribute which, void* value) {
                  c.disturb_captures();
                  const std::shared_ptr<pool> asked = c.m.pools.get(handle);
                  cuuint64_t& result = out(static_cast<cuuint64_t*>(value));
                  switch (which) {
                      case CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT: result = asked->reserved; break;
                      case CU_MEMPOOL_ATTR_USED_MEM_CURRENT: result = asked->used; break;
                      default: result = writable_attribute(*asked, which);
                  }
              });
    table.add("cuMemPoolTrimTo", [](call& c, CUmemoryPool handle, std::size_t keep) {
        c.disturb_captures();
        shrink(*c.m.pools.get(handle), keep);
    });
    table.add("cuMemPoolSetAccess",
              [](call& c, CUmemoryPool handle, const CUmemAccessDesc* entries, std::size_t count) {
                  for (const CUmemAccessDesc& entry : std::span{&out(entries), count}) {
                      set_pool_access(c, *c.m.pools.get(handle), entry);
                  }
              });
    table.add("cuMemPoolGetAccess",
              [](call& c, CUmemAccess_flags* flags, CUmemoryPool handle, CUmemLocation* location) {
                  const std::shared_ptr<pool> asked = c.m.pools.get(handle);
                  const CUdevice device = c.device(out(location).id);
                  out(flags) = device == asked->device || asked->peers.contains(device)
                                   ? CU_MEM_ACCESS_FLAGS_PROT_READWRITE
                                   : CU_MEM_ACCESS_FLAGS_PROT_NONE;
              });
}

}  // namespace cudrive::inline v2::detail::simulated
