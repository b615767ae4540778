/// Simulated registered memory, pointer queries, peers and batches of copies.
#pragma once

#include <cudrive/sim/detail/address_space.hpp>
#include <cudrive/sim/detail/call.hpp>
#include <cudrive/sim/detail/exports.hpp>
#include <cudrive/sim/detail/memory_api.hpp>
#include <cudrive/sim/detail/objects.hpp>

#include <cuda.h>

#include <algorithm>
#include <cstddef>
#include <memory>

namespace cudrive::inline v2::detail::simulated {

inline void export_registration(export_table& table) {
    table.add("cuMemHostRegister_v2", [](call& c, void* pointer, std::size_t size, unsigned) {
        auto made = std::make_shared<block>();
        made->home = c.current();
        c.disturb_captures();
        require(pointer != nullptr && size > 0, CUDA_ERROR_INVALID_VALUE, "The range is empty");
        made->data = {std::shared_ptr<void>{}, static_cast<std::byte*>(pointer)};
        made->size = size;
        made->type = block::kind::registered;
        made->device = made->home->device;
        c.m.memory.insert(made, CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED);
    });
    table.add("cuMemHostUnregister", [](call& c, void* pointer) {
        c.disturb_captures();
        c.stop_and_wait_for(*c.m.memory.get(address_of(pointer), block::kind::registered)->home);
        c.m.memory.remove(*c.m.memory.get(address_of(pointer), block::kind::registered));
    });
}

inline void describe(const block& found, CUpointer_attribute which, void* answer) {
    const bool on_host = found.is_pinned();
    switch (which) {
        case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
            *static_cast<unsigned*>(answer) = on_host ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE;
            break;
        case CU_POINTER_ATTRIBUTE_IS_MANAGED:
            *static_cast<unsigned*>(answer) = found.managed ? 1U : 0U;
            break;
        case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL: *static_cast<int*>(answer) = found.device; break;
        case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
            *static_cast<CUdeviceptr*>(answer) = address_of(found.data.get());
            break;
        case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
            *static_cast<std::size_t*>(answer) = found.size;
            break;
        default: require(false, CUDA_ERROR_NOT_SUPPORTED, "The simulator lacks this attribute");
    }
}

/// Any two devices are peers, unless they lack unified addressing.
inline bool are_peers(const call& c, CUdevice from, CUdevice to) {
    return c.device(from) != c.device(to) && !c.m.lacks(CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING);
}

inline void export_peers(export_table& table) {
    table.add("cuDeviceCanAccessPeer", [](call& c, int* possible, CUdevice from, CUdevice to) {
        out(possible) = are_peers(c, from, to) ? 1 : 0;
    });
    table.add("cuDeviceGetP2PAttribute",
              [](call& c, int* value, CUdevice_P2PAttribute which, CUdevice from, CUdevice to) {
                  require(from != to, CUDA_ERROR_INVALID_DEVICE, "The devices are the same");
                  const bool lacking = which == CU_DEVICE_P2P_ATTRIBUTE_NATIVE_ATOMIC_SUPPORTED;
                  out(value) = are_peers(c, from, to) && !lacking ? 1 : 0;
              });
    table.add("cuCtxEnablePeerAccess", [](call& c, CUcontext handle, unsigned) {
        const std::shared_ptr<context> peer = c.context_at(handle);
        require(are_peers(c, c.current()->device, peer->device), CUDA_ERROR_PEER_ACCESS_UNSUPPORTED,
                "The devices are not peers");
        require(c.current()->peers.insert(peer->id).second, CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED,
                "Peer access is enabled already");
    });
    table.add("cuCtxDisablePeerAccess", [](call& c, CUcontext handle) {
        require(c.current()->peers.erase(c.context_at(handle)->id) > 0,
                CUDA_ERROR_PEER_ACCESS_NOT_ENABLED, "Peer access is not enabled");
    });
    table.add("cuMemcpyPeerAsync",
              [](call& c, CUdeviceptr to, CUcontext destination, CUdeviceptr from, CUcontext source,
                 std::size_t size, CUstream on) {
                  call::refuse_capture(*c.stream_at(on));
                  c.m.memory.require_copyable(to, *c.context_at(destination));
                  c.m.memory.require_copyable(from, *c.context_at(source));
                  copy(c, to, from, size, on);
              });
}

inline void export_placement(export_table& table) {
    using std::size_t;
    export_registration(table);
    export_peers(table);
    table.add("cuPointerGetAttributes", [](call& c, unsigned count, CUpointer_attribute* asked,
                                           void** answers, CUdeviceptr address) {
        const std::shared_ptr<block> found = c.m.memory.find(address);
        for (unsigned i = 0; i < count && found && !found->freed; ++i) {
            describe(*found, asked[i], answers[i]);
        }
    });
    table.add("cuMemcpyBatchAsync",
              [](call& c, CUdeviceptr* to, CUdeviceptr* from, size_t* sizes, size_t count, void*,
                 size_t*, size_t, size_t*, CUstream on) {
                  const std::shared_ptr<stream> line = c.stream_at(on);
                  require(count > 0 && !line->legacy, CUDA_ERROR_INVALID_VALUE,
                          "The batch is empty, or on the legacy stream");
                  call::refuse_capture(*line);
                  for (size_t i = 0; i < count; ++i) copy_in_reach(c, to[i], from[i], sizes[i], on);
              },
              {.version = 12080});
}

}  // namespace cudrive::inline v2::detail::simulated
