/// Simulated imports from other APIs. Nothing is shared: imported memory is new, and a semaphore
/// holds nothing up. They check only the order in which things are made, used and destroyed.
#pragma once

#include <cudrive/core/os/file.hpp>
#include <cudrive/sim/detail/call.hpp>
#include <cudrive/sim/detail/exports.hpp>
#include <cudrive/sim/detail/memory_api.hpp>
#include <cudrive/sim/detail/objects.hpp>

#include <cuda.h>

#include <algorithm>
#include <memory>
#include <vector>

namespace cudrive::inline v2::detail::simulated {

struct imported_object : other_object {
    std::vector<std::shared_ptr<block>> buffers;
    std::vector<point> uses;
};

template <class Handle, class Description>
void import_object(call& c, Handle* handle, const Description* description) {
    Handle& result = out(handle);
    (void)c.current();
    os::close_descriptor(out(description).handle.fd);
    result = static_cast<Handle>(c.m.others.add(c.m.new_id(), std::make_shared<imported_object>()));
}

inline void destroy_import(call& c, void* handle) {
    const auto gone = c.other<imported_object>(handle);
    require(std::ranges::all_of(gone->buffers, [](const auto& each) { return each->freed; }) &&
                std::ranges::all_of(gone->uses, [](const point& each) { return reached(each); }),
            CUDA_ERROR_INVALID_VALUE, "It is still in use");
    c.m.others.take(handle);
}

inline void use_semaphore(call& c, const CUexternalSemaphore* semaphore, CUstream on) {
    const auto used = c.other<imported_object>(out(semaphore));
    const std::shared_ptr<stream> line = c.stream_at(on);
    c.enqueue(line, {});
    if (!line->capturing) used->uses.push_back(end_of(line));
}

inline void export_imports(export_table& table) {
    table.add("cuImportExternalMemory",
              [](call& c, CUexternalMemory* handle, const CUDA_EXTERNAL_MEMORY_HANDLE_DESC* from) {
                  import_object(c, handle, from);
              });
    table.add("cuImportExternalSemaphore", [](call& c, CUexternalSemaphore* handle,
                                              const CUDA_EXTERNAL_SEMAPHORE_HANDLE_DESC* from) {
        import_object(c, handle, from);
    });
    table.add("cuDestroyExternalMemory",
              [](call& c, CUexternalMemory handle) { destroy_import(c, handle); });
    table.add("cuDestroyExternalSemaphore",
              [](call& c, CUexternalSemaphore handle) { destroy_import(c, handle); });
    table.add("cuExternalMemoryGetMappedBuffer",
              [](call& c, CUdeviceptr* address, CUexternalMemory handle,
                 const CUDA_EXTERNAL_MEMORY_BUFFER_DESC* part) {
                  CUdeviceptr& result = out(address);
                  auto& buffers = c.other<imported_object>(handle)->buffers;
                  buffers.push_back(allocate_on_device(c, out(part).size));
                  result = address_of(buffers.back()->data.get());
              });
    table.add("cuSignalExternalSemaphoresAsync",
              [](call& c, const CUexternalSemaphore* semaphore, const void*, unsigned,
                 CUstream on) { use_semaphore(c, semaphore, on); });
    table.add("cuWaitExternalSemaphoresAsync",
              [](call& c, const CUexternalSemaphore* semaphore, const void*, unsigned,
                 CUstream on) { use_semaphore(c, semaphore, on); });
}

}  // namespace cudrive::inline v2::detail::simulated
