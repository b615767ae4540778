/// Simulated allocation, pools, copies and fills.
#pragma once

#include <cudrive/sim/detail/address_space.hpp>
#include <cudrive/sim/detail/call.hpp>
#include <cudrive/sim/detail/exports.hpp>
#include <cudrive/sim/detail/objects.hpp>
#include <cudrive/sim/detail/stream_api.hpp>

#include <cuda.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <limits>
#include <memory>
#include <utility>
#include <vector>

namespace cudrive::inline v2::detail::simulated {

inline void require_room(std::size_t size, std::size_t used, std::size_t capacity) {
    require(size > 0, CUDA_ERROR_INVALID_VALUE, "The size is 0");
    require(used <= capacity && size <= capacity - used, CUDA_ERROR_OUT_OF_MEMORY,
            "The simulated memory is used up");
}

inline std::shared_ptr<block> allocate_on_device(call& c, std::size_t size) {
    const std::shared_ptr<context> home = c.current();
    c.disturb_captures();
    require_room(size, c.m.memory.device_bytes(home->device), c.m.options.device_memory);
    return c.m.memory.allocate(size, block::kind::device, home);
}

inline void free_after_all_work(call& c, CUdeviceptr address, block::kind type) {
    if (address == 0) return;
    c.disturb_captures();
    const std::shared_ptr<block> freed = c.m.memory.get(address, type);
    if (freed->source && std::exchange(freed->imports, 0) > 0) return;  // the importer's call
    require(freed->imports == 0, CUDA_ERROR_INVALID_VALUE, "An importer still has it open");
    // Pooled memory outlasts a reset, and then takes another context to free.
    const bool stranded = freed->home->fault == CUDA_ERROR_CONTEXT_IS_DESTROYED && freed->source;
    const std::shared_ptr<context> home = stranded ? c.current() : freed->home;
    c.m.memory.free(freed);
    c.stop_and_wait_for(*home);
    freed->dead = true;
    home->require_healthy();
}

/// A graph's allocation. It keeps its address until the next reset, and takes none of the capacity.
inline operation allocation_run(call& c, std::size_t size, const std::shared_ptr<context>& home) {
    require_room(size, 0, c.m.options.device_memory);
    const std::shared_ptr<block> made = c.m.memory.allocate(size, block::kind::graph, home);
    c.m.memory.device_bytes(home->device) -= size;
    made->dead = true;
    return {.allocates = made, .kind = CU_GRAPH_NODE_TYPE_MEM_ALLOC};
}

inline operation free_run(const call& c, CUdeviceptr address) {
    return {.frees = c.m.memory.get(address, block::kind::graph),
            .kind = CU_GRAPH_NODE_TYPE_MEM_FREE};
}

inline void take_leftover(block& of_graph) {
    require(std::exchange(of_graph.outstanding, false), CUDA_ERROR_INVALID_VALUE,
            "No launch has left this allocation behind");
}

inline void export_allocation(export_table& table) {
    table.add("cuMemAlloc_v2", [](call& c, CUdeviceptr* address, std::size_t size) {
        CUdeviceptr& result = out(address);
        result = address_of(allocate_on_device(c, size)->data.get());
    });
    table.add("cuMemFree_v2", [](call& c, CUdeviceptr address) {
        if (const auto found = c.m.memory.find(address);
            found && found->type == block::kind::graph) {
            (void)c.current();
            return take_leftover(*found);
        }
        free_after_all_work(c, address, block::kind::device);
    });
    table.add("cuMemHostAlloc", [](call& c, void** pointer, std::size_t size, unsigned) {
        void*& result = out(pointer);
        c.wait_for_full_streams();
        const std::shared_ptr<context> home = c.current();
        c.disturb_captures();
        require_room(size, c.m.memory.pinned_bytes(), c.m.options.pinned_memory);
        result = c.m.memory.allocate(size, block::kind::pinned, home)->data.get();
    });
    table.add("cuMemFreeHost", [](call& c, void* pointer) {
        free_after_all_work(c, address_of(pointer), block::kind::pinned);
    });
    table.add(
        "cuMemHostGetDevicePointer_v2", [](call& c, CUdeviceptr* address, void* pointer, unsigned) {
            (void)c.current();
            const std::shared_ptr<block> found = c.m.memory.find_range(address_of(pointer), 0);
            require(found && (found->type == block::kind::pinned || found->on_host),
                    CUDA_ERROR_INVALID_VALUE, "The memory is not pinned");
            out(address) = address_of(pointer);
        });
    table.add("cuMemGetInfo_v2", [](call& c, std::size_t* available, std::size_t* total) {
        const int device = c.current()->device;
        std::size_t taken = c.m.memory.device_bytes(device);
        for (const auto& [id, each] : c.m.pools.objects) {
            if (each->device == device) taken += each->reserved - each->used;
        }
        out(total) = c.m.options.device_memory;
        out(available) = *total - std::min(taken, *total);
    });
}

inline void shrink(pool& from, std::size_t keep) noexcept {
    from.reserved = std::max(from.used, std::min(from.reserved, keep));
}

inline void export_pools(export_table& table) {
    table.add("cuMemAllocFromPoolAsync", [](call& c, CUdeviceptr* address, std::size_t size,
                                            CUmemoryPool handle, CUstream on) {
        CUdeviceptr& result = out(address);
        const std::shared_ptr<stream> line = c.stream_at(on);
        const std::shared_ptr<pool> source = c.m.pools.get(handle);
        if (line->capturing) {
            operation job = allocation_run(c, size, line->home);
            result = address_of(job.allocates->data.get());
            c.enqueue(line, std::move(job));
            return;
        }
        c.disturb_captures();
        require_room(size, c.m.memory.device_bytes(source->device), c.m.options.device_memory);
        line->pools_met.insert(source->id);
        const auto made = c.m.memory.allocate(size, block::kind::device, line->home, source);
        made->exists_from = end_of(line);
        result = address_of(made->data.get());
        source->reserved = std::max(source->reserved, source->used);
    });
    table.add("cuMemFreeAsync", [](call& c, CUdeviceptr address, CUstream on) {
        const std::shared_ptr<stream> line = c.any_stream(on);
        if (const auto found = c.m.memory.find(address);
            found && found->type == block::kind::graph) {
            if (!line->capturing) take_leftover(*found);
            c.enqueue(line, free_run(c, address));
            return;
        }
        const std::shared_ptr<block> freed = c.m.memory.get(address, block::kind::device);
        call::refuse_capture(*line);
        c.disturb_captures();
        if (freed->source) line->pools_met.insert(freed->source->id);
        c.m.memory.free(freed);  // even in a failed context, so that it does not count as a leak
        if (freed->source) shrink(*freed->source, freed->source->release_threshold);
        line->home->require_healthy();
        c.enqueue(line, {.frees = freed});
    });
}

inline operation copy_run(const call& c, CUdeviceptr to, CUdeviceptr from, std::size_t size) {
    operation job{.kind = CU_GRAPH_NODE_TYPE_MEMCPY};
    if (const std::shared_ptr<block> source = c.m.memory.find_range(from, size)) {
        job.touches.push_back(source);
        job.on_device = [=] { std::memmove(pointer_to(to), pointer_to(from), size); };
    } else {
        job.on_device = [to, staged = std::vector(pointer_to(from), pointer_to(from) + size)] {
            std::memcpy(pointer_to(to), staged.data(), staged.size());
        };
    }
    if (const auto target = c.m.memory.find_range(to, size)) job.touches.push_back(target);
    return job;
}

/// As with the driver, ordinary memory is read before the call returns, and written likewise.
inline void copy(call& c, CUdeviceptr to, CUdeviceptr from, std::size_t size, CUstream on) {
    const std::shared_ptr<stream> line = c.stream_at(on);
    if (size == 0) return;
    c.enqueue(line, copy_run(c, to, from, size));
    if (!c.m.memory.find(to)) synchronize(c, end_of(line));
}

/// A copy from pinned to pinned memory blocks until it is done, unless it is one of a batch.
inline void finish_if_on_host(call& c, CUdeviceptr to, CUdeviceptr from,
                              const std::shared_ptr<stream>& line) {
    const auto pinned = [&](CUdeviceptr address) {
        const std::shared_ptr<block> found = c.m.memory.find(address);
        return found && found->is_pinned();
    };
    if (!line->capturing && pinned(to) && pinned(from))
        c.stall_until([end = end_of(line)] { return reached(end); });
}

/// Access is judged by the current context, if there is one, and else by the stream's.
inline void copy_in_reach(call& c, CUdeviceptr to, CUdeviceptr from, std::size_t size,
                          CUstream on) {
    const std::shared_ptr<context> current = c.m.contexts.find(c.current_handle());
    for (const CUdeviceptr each : {to, from}) {
        c.m.memory.require_copyable(each, current ? *current : *c.stream_at(on)->home);
    }
    copy(c, to, from, size, on);
}

inline void copy_and_wait(call& c, CUdeviceptr to, CUdeviceptr from, std::size_t size) {
    copy(c, to, from, size, CU_STREAM_LEGACY);
    synchronize(c, observe(c, CU_STREAM_LEGACY));
}

template <class Word>
operation fill_run(const call& c, CUdeviceptr to, Word value, std::size_t count) {
    const std::size_t most = std::numeric_limits<std::size_t>::max() / sizeof(Word);
    const std::shared_ptr<block> target =
        c.m.memory.find_range(to, std::min(count, most) * sizeof(Word));
    require(target && to % sizeof(Word) == 0, CUDA_ERROR_INVALID_VALUE,
            "The address is not an aligned one that the device can reach");
    return {
        .touches = {target},
        .on_device = [=] { std::fill_n(reinterpret_cast<Word*>(pointer_to(to)), count, value); },
        .kind = CU_GRAPH_NODE_TYPE_MEMSET};
}

template <class Word>
void fill(call& c, CUdeviceptr to, Word value, std::size_t count, CUstream on) {
    const std::shared_ptr<stream> line = c.stream_at(on);
    c.m.memory.require_copyable(to, *line->home);
    if (count > 0) c.enqueue(line, fill_run(c, to, value, count));
}

inline void export_transfers(export_table& table) {
    using std::size_t;
    table.add("cuMemcpyAsync",
              [](call& c, CUdeviceptr to, CUdeviceptr from, size_t size, CUstream on) {
                  copy_in_reach(c, to, from, size, on);
                  finish_if_on_host(c, to, from, c.stream_at(on));
              });
    table.add("cuMemcpyHtoDAsync_v2", [](call& c, CUdeviceptr to, const void* from, size_t size,
                                         CUstream on) { copy(c, to, address_of(from), size, on); });
    table.add("cuMemcpyDtoHAsync_v2", [](call& c, void* to, CUdeviceptr from, size_t size,
                                         CUstream on) { copy(c, address_of(to), from, size, on); });
    table.add("cuMemcpyHtoD_v2", [](call& c, CUdeviceptr to, const void* from, size_t size) {
        copy_and_wait(c, to, address_of(from), size);
    });
    table.add("cuMemcpyDtoH_v2", [](call& c, void* to, CUdeviceptr from, size_t size) {
        copy_and_wait(c, address_of(to), from, size);
    });
    table.add("cuMemsetD8Async", [](call& c, CUdeviceptr to, std::uint8_t value, size_t count,
                                    CUstream on) { fill(c, to, value, count, on); });
    table.add("cuMemsetD16Async", [](call& c, CUdeviceptr to, std::uint16_t value, size_t count,
                                     CUstream on) { fill(c, to, value, count, on); });
    table.add("cuMemsetD32Async", [](call& c, CUdeviceptr to, std::uint32_t value, size_t count,
                                     CUstream on) { fill(c, to, value, count, on); });
}

}  // namespace cudrive::inline v2::detail::simulated
