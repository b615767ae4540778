/// Device buffers that two processes share.
#pragma once

#include <cudrive/core/access.hpp>
#include <cudrive/driver/address.hpp>
#include <cudrive/gpu/stream.hpp>
#include <cudrive/ipc/detail/pool_import.hpp>
#include <cudrive/ipc/detail/ticket.hpp>
#include <cudrive/ipc/pool.hpp>
#include <cudrive/lifetime/release_queue.hpp>
#include <cudrive/lifetime/stream_operation.hpp>
#include <cudrive/memory/buffer.hpp>
#include <cudrive/memory/detail/allocation.hpp>
#include <cudrive/memory/detail/memory_block.hpp>
#include <cudrive/memory/detail/memory_sources.hpp>
#include <cudrive/memory/span.hpp>

#include <cuda.h>

#include <bit>
#include <cstddef>
#include <source_location>
#include <system_error>

namespace cudrive::inline v2 {

namespace detail {

inline ref<memory_block> allocate_exportable(const stream_operation& op, std::size_t bytes) {
    auto made = make_ref<standalone_block>(op, bytes, cu::MemFree, [&](const call_site& site) {
        // The driver packs smaller allocations into blocks of this size, and exports whole blocks.
        constexpr std::size_t block = std::size_t{2} << 20U;
        CUdeviceptr address = 0;
        release_queue::of(*op.context().device)
            .allocate(bytes, site, cu::MemAlloc, &address, (bytes + block - 1) / block * block);
        return address;
    });
    made->shared = memory_block::sharing::by_handle;
    return made;
}

inline ref<memory_block> open_exported(const stream_operation& op, const ipc_ticket& buffer) {
    return make_ref<standalone_block>(
        op, buffer.bytes(), cu::IpcCloseMemHandle, [&](const call_site& site) {
            CUdeviceptr address = 0;
            const CUresult result = try_call(cu::IpcOpenMemHandle, &address,
                                             std::bit_cast<CUipcMemHandle>(buffer.opaque),
                                             CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
            if (result != CUDA_SUCCESS)
                site.fail(cu::IpcOpenMemHandle, result, ipc_ticket::must_be_live);
            return address;
        });
}

inline ipc_ticket ticket_for(const allocation& memory, std::size_t element_size,
                             std::source_location where) {
    const auto issue = [&](ipc_ticket::kind what, const auto& native) {
        return ipc_ticket::issue(what, native, element_size, memory.bytes() / element_size);
    };
    if (memory.bytes() == 0) return issue(ipc_ticket::kind::empty_buffer, CUipcMemHandle{});

    memory_block& block = *memory.block();
    const operation op{block.home().context(), "exporting a buffer", where};
    if (block.shared == memory_block::sharing::by_pool) {
        CUmemPoolPtrExportData native{};
        op.call(cu::MemPoolExportPointer, &native, device_address(memory.data()));
        return issue(ipc_ticket::kind::pool_buffer, native);
    }
    if (block.shared != memory_block::sharing::by_handle) {
        op.refuse(std::errc::invalid_argument,
                  "it must come from ipc::allocate, or from a pool made with .shareable");
    }
    CUipcMemHandle native{};
    op.call(cu::IpcGetMemHandle, &native, device_address(memory.data()));
    return issue(ipc_ticket::kind::standalone_buffer, native);
}

/// Checks `ticket`, and makes a buffer of what `open` gives.
template <class T, class Open>
device_buffer<T> redeem(const stream& home, const ipc_ticket& ticket, ipc_ticket::kind wanted,
                        std::source_location where, Open open) {
    const operation op{timeline_of(home).context(), "importing a buffer", where};
    ticket.require(ticket.count == 0 ? ipc_ticket::kind::empty_buffer : wanted, op);
    if (ticket.element_size != sizeof(T)) {
        op.refuse(std::errc::invalid_argument, "its elements have ", ticket.element_size,
                  " bytes, not ", sizeof(T));
    }
    const auto make = [&](const stream_operation& making, std::size_t /*bytes*/) {
        return open(making, ticket);
    };
    return access::make<device_buffer<T>>(home, ticket.count, where, make);
}

}  // namespace detail

namespace ipc {

/// Names a buffer to other processes on this machine. Send it as its bytes; it owns nothing.
class buffer_handle {
public:
    /// The number of elements in the buffer.
    [[nodiscard]] std::size_t size() const noexcept { return state_.count; }

    /// The number of bytes in each.
    [[nodiscard]] std::size_t element_size() const noexcept { return state_.element_size; }

private:
    friend detail::access;

    detail::ipc_ticket state_;
};

/// A buffer that can be exported without a pool. It takes whole blocks of 2 MiB, and freeing it
/// holds up launches until the running kernels end; for many buffers, share a pool.
template <gpu_element T>
[[nodiscard]] device_buffer<T> allocate(
    const stream& home, std::size_t count,
    std::source_location where = std::source_location::current()) {
    return detail::access::make<device_buffer<T>>(home, count, where, detail::allocate_exportable);
}

/// The handle of a buffer from `allocate` or from a shareable pool. Keep the buffer until every
/// importer has dropped its own and called `drain()`.
template <gpu_element T>
[[nodiscard]] buffer_handle export_buffer(
    const device_buffer<T>& shared, std::source_location where = std::source_location::current()) {
    buffer_handle handle;
    detail::access::state(handle) =
        detail::ticket_for(detail::access::state(shared), sizeof(T), where);
    return handle;
}

/// The very memory that another process has from `allocate`. Like any buffer it can be dropped at
/// any time, and is closed after the work that uses it. Throws if `T` has another size there.
template <gpu_element T>
[[nodiscard]] device_buffer<T> import_buffer(
    const stream& home, const buffer_handle& handle,
    std::source_location where = std::source_location::current()) {
    return detail::redeem<T>(home, detail::access::state(handle),
                             detail::ipc_ticket::kind::standalone_buffer, where,
                             detail::open_exported);
}

/// The same for a buffer from a shareable pool, which can be open once at a time. Before work
/// uses it, wait for an event that the exporter recorded after making it.
template <gpu_element T>
[[nodiscard]] device_buffer<T> import_buffer(
    const stream& home, const buffer_handle& handle, const imported_pool& pool,
    std::source_location where = std::source_location::current()) {
    const auto open = [&from = detail::access::state(pool)](const detail::stream_operation& op,
                                                            const detail::ipc_ticket& ticket) {
        return detail::ref<detail::memory_block>{
            detail::make_ref<detail::imported_block>(op, from, ticket)};
    };
    return detail::redeem<T>(home, detail::access::state(handle),
                             detail::ipc_ticket::kind::pool_buffer, where, open);
}

}  // namespace ipc
}  // namespace cudrive::inline v2
