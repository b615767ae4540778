/// Which devices can reach a pool's memory.
#pragma once

#include <cudrive/driver/call_site.hpp>
#include <cudrive/driver/guards.hpp>

#include <cuda.h>

namespace cudrive::inline v2::detail {

inline CUmemLocation location_of(CUdevice device) noexcept {
    CUmemLocation location{};
    location.type = CU_MEM_LOCATION_TYPE_DEVICE;
    location.id = device;
    return location;
}

inline bool has_pool_access(CUmemoryPool pool, CUdevice device, const call_site& site) {
    const relaxed_capture relaxed;
    CUmemLocation location = location_of(device);
    CUmemAccess_flags flags{};
    site.call(cu::MemPoolGetAccess, &flags, pool, &location);
    return flags == CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
}

inline void set_pool_access(CUmemoryPool pool, CUdevice device, bool allowed,
                            const call_site& site) {
    if (has_pool_access(pool, device, site) == allowed) return;
    const relaxed_capture relaxed;
    const CUmemAccessDesc entry{location_of(device), allowed ? CU_MEM_ACCESS_FLAGS_PROT_READWRITE
                                                             : CU_MEM_ACCESS_FLAGS_PROT_NONE};
    const CUresult result = try_call(cu::MemPoolSetAccess, pool, &entry, 1);
    if (result != CUDA_SUCCESS) {
        site.fail(cu::MemPoolSetAccess, result, " (device ", device,
                  " must be capable of peer access to the pool's device)");
    }
}

inline void close_to_peers(CUmemoryPool pool, CUdevice own, const call_site& site) {
    int count = 0;
    site.call(cu::DeviceGetCount, &count);
    for (int ordinal = 0; ordinal < count; ++ordinal) {
        CUdevice each = 0;
        site.call(cu::DeviceGet, &each, ordinal);
        if (each != own) set_pool_access(pool, each, false, site);
    }
}

}  // namespace cudrive::inline v2::detail
