/// Simulated memory that is shared with the host or with another process. There is only one
/// process, so unlike the driver this lets it import what it has exported.
#pragma once

#include <cudrive/sim/detail/address_space.hpp>
#include <cudrive/sim/detail/call.hpp>
#include <cudrive/sim/detail/exports.hpp>
#include <cudrive/sim/detail/memory_api.hpp>
#include <cudrive/sim/detail/objects.hpp>

#include <cuda.h>

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <memory>

namespace cudrive::inline v2::detail::simulated {

inline std::shared_ptr<block> managed_block(call& c, CUdeviceptr address, std::size_t size,
                                            CUdevice place) {
    if (place != CU_DEVICE_CPU) (void)c.device(place);
    std::shared_ptr<block> found = c.m.memory.find_range(address, size);
    require(found && found->managed && size > 0, CUDA_ERROR_INVALID_VALUE,
            "The range is not managed memory");
    return found;
}

inline void export_managed_memory(export_table& table) {
    table.add("cuMemAllocManaged", [](call& c, CUdeviceptr* address, std::size_t size, unsigned) {
        CUdeviceptr& result = out(address);
        const std::shared_ptr<block> made = allocate_on_device(c, size);
        made->managed = true;
        result = address_of(made->data.get());
    });
    table.add("cuMemAdvise",
              [](call& c, CUdeviceptr address, std::size_t size, CUmem_advise, CUdevice place) {
                  (void)c.current();
                  managed_block(c, address, size, place);
              });
    table.add("cuMemPrefetchAsync",
              [](call& c, CUdeviceptr address, std::size_t size, CUdevice place, CUstream on) {
                  const std::shared_ptr<stream> line = c.stream_at(on);
                  call::refuse_capture(*line);
                  c.enqueue(line, {.touches = {managed_block(c, address, size, place)}});
              });
}

// An exported handle holds an address or a handle of ours.
using handle_words = std::array<std::uint64_t, 8>;

template <class Handle>
Handle wrap(std::uint64_t word) noexcept {
    return std::bit_cast<Handle>(handle_words{word});
}

template <class Handle>
std::uint64_t unwrap(const Handle& handle) noexcept {
    return std::bit_cast<handle_words>(handle)[0];
}

inline void export_shared_allocations(export_table& table) {
    table.add("cuIpcGetMemHandle", [](call& c, CUipcMemHandle* handle, CUdeviceptr address) {
        (void)c.current();
        const std::shared_ptr<block> shared = c.m.memory.get(address, block::kind::device);
        require(!shared->source && !shared->managed, CUDA_ERROR_INVALID_VALUE,
                "The memory is not from cuMemAlloc");
        out(handle) = wrap<CUipcMemHandle>(address);
    });
    table.add("cuIpcOpenMemHandle_v2",
              [](call& c, CUdeviceptr* address, CUipcMemHandle handle, unsigned) {
                  (void)c.current();
                  ++c.m.memory.get(unwrap(handle), block::kind::device)->imports;
                  out(address) = unwrap(handle);
              });
    table.add("cuIpcCloseMemHandle", [](call& c, CUdeviceptr address) {
        (void)c.current();
        const std::shared_ptr<block> shared = c.m.memory.get(address, block::kind::device);
        require(shared->imports > 0, CUDA_ERROR_INVALID_VALUE, "The memory is not open");
        --shared->imports;
    });
}

inline void export_shared_pools(export_table& table) {
    // No real file has so high a descriptor, so closing one of these does nothing.
    static constexpr std::uintptr_t first_descriptor = std::uintptr_t{1} << 30U;

    table.add("cuMemPoolExportToShareableHandle", [](call& c, void* descriptor, CUmemoryPool handle,
                                                     CUmemAllocationHandleType,
                                                     unsigned long long) {
        require(c.m.pools.get(handle)->shareable, CUDA_ERROR_INVALID_VALUE, "It is not shareable");
        out(static_cast<int*>(descriptor)) =
            static_cast<int>(first_descriptor + address_of(handle));
    });
    table.add("cuMemPoolImportFromShareableHandle", [](call& c, CUmemoryPool* handle,
                                                       void* descriptor, CUmemAllocationHandleType,
                                                       unsigned long long) {
        CUmemoryPool& result = out(handle);
        auto* exported = reinterpret_cast<CUmemoryPool>(address_of(descriptor) - first_descriptor);
        result = c.m.pools.add(c.m.new_id(), c.m.pools.get(exported));
    });
    table.add("cuMemPoolExportPointer", [](call& c, CUmemPoolPtrExportData* data,
                                           CUdeviceptr address) {
        const std::shared_ptr<pool> source = c.m.memory.get(address, block::kind::device)->source;
        require(source && source->shareable, CUDA_ERROR_INVALID_VALUE,
                "The memory is not from a shareable pool");
        out(data) = wrap<CUmemPoolPtrExportData>(address);
    });
    table.add("cuMemPoolImportPointer",
              [](call& c, CUdeviceptr* address, CUmemoryPool handle, CUmemPoolPtrExportData* data) {
                  const std::shared_ptr<block> shared =
                      c.m.memory.get(unwrap(out(data)), block::kind::device);
                  require(shared->source == c.m.pools.get(handle), CUDA_ERROR_INVALID_VALUE,
                          "The memory is from another pool");
                  out(address) = unwrap(*data);
                  shared->imports = 1;  // the driver does not count these either
              });
}

inline void export_shared_events(export_table& table) {
    table.add("cuIpcGetEventHandle", [](call& c, CUipcEventHandle* handle, CUevent shared) {
        require(c.m.events.get(shared)->interprocess, CUDA_ERROR_INVALID_HANDLE,
                "The event is not an interprocess one");
        out(handle) = wrap<CUipcEventHandle>(address_of(shared));
    });
    table.add("cuIpcOpenEventHandle", [](call& c, CUevent* opened, CUipcEventHandle handle) {
        (void)c.current();
        CUevent& result = out(opened);
        result =
            c.m.events.add(c.m.new_id(), c.m.events.get(reinterpret_cast<CUevent>(unwrap(handle))));
    });
}

inline void export_sharing(export_table& table) {
    export_managed_memory(table);
    export_shared_allocations(table);
    export_shared_pools(table);
    export_shared_events(table);
}

}  // namespace cudrive::inline v2::detail::simulated
