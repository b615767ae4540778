#pragma once

#include <cudrive/core/scope_guard.hpp>
#include <cudrive/ipc/detail/ticket.hpp>
#include <cudrive/lifetime/handle_resource.hpp>
#include <cudrive/lifetime/release_queue.hpp>
#include <cudrive/lifetime/stream_operation.hpp>
#include <cudrive/memory/detail/memory_block.hpp>
#include <cudrive/memory/detail/memory_sources.hpp>
#include <cudrive/memory/detail/stranded_memory.hpp>

#include <cuda.h>

#include <bit>
#include <mutex>
#include <set>
#include <system_error>

namespace cudrive::inline v2::detail {

/// Another process's pool, and which of its buffers are open here. The driver would open one twice,
/// and unmap it when the first is freed.
class pool_import final : public handle_resource<CUmemoryPool> {
public:
    explicit pool_import(context_state& home) : handle_resource{home, release_mode::slow} {
        outlasts_reset = true;
    }

    void claim(const ipc_ticket& buffer, const call_site& site) {
        if (try_claim(buffer)) return;
        // It may have been dropped, and be free to go by now.
        release_queue::of(*context->device).sweep_all();
        if (try_claim(buffer)) return;
        site.refuse(std::errc::device_or_resource_busy,
                    "it is open here already: use that buffer, or drop it and call drain()");
    }

    void forget(const ipc_ticket& buffer) noexcept {
        if (!context->status().intact()) return;
        const std::scoped_lock lock{mutex_};
        open_.erase(buffer.opaque);
    }

    /// Opens one of its buffers, until it is freed and forgotten.
    CUdeviceptr open(const ipc_ticket& buffer, const call_site& site) {
        require_valid(site);
        if (site.device != context->ordinal()) {
            site.refuse(std::errc::invalid_argument, "the pool was imported for device ",
                        context->ordinal());
        }
        claim(buffer, site);
        const scope_fail undo{[&] { forget(buffer); }};
        auto native = std::bit_cast<CUmemPoolPtrExportData>(buffer.opaque);
        CUdeviceptr address = 0;
        const CUresult result = try_call(cu::MemPoolImportPointer, &address, handle, &native);
        if (result != CUDA_SUCCESS) {
            site.fail(cu::MemPoolImportPointer, result,
                      " (it must be of this pool, and its exporter must still hold it)");
        }
        return address;
    }

private:
    bool try_claim(const ipc_ticket& buffer) {
        const std::scoped_lock lock{mutex_};
        return open_.insert(buffer.opaque).second;
    }

    std::mutex mutex_;
    std::set<ipc_ticket::driver_bytes> open_;
};

/// One buffer of such a pool, which it keeps open.
class imported_block final : public standalone_block {
public:
    imported_block(const stream_operation& op, const ref<pool_import>& pool,
                   const ipc_ticket& buffer)
        : standalone_block{op, buffer.bytes(), cu::MemFree,
                           [&](const call_site& site) { return pool->open(buffer, site); }},
          pool_{pool},
          buffer_{buffer} {}

    ~imported_block() override { pool_->forget(buffer_); }

private:
    readiness poll() noexcept override {
        if (was_reset() && !can_free_stranded(*pool_->context->device)) return readiness::postponed;
        return standalone_block::poll();
    }

    void release() override {
        if (was_reset()) return free_stranded(*pool_->context->device, device_address(data));
        standalone_block::release();
    }

    ref<pool_import> pool_;
    ipc_ticket buffer_;
};

}  // namespace cudrive::inline v2::detail
