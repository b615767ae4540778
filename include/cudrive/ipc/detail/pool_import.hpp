#pragma once

#include <cudrive/driver/call_site.hpp>
#include <cudrive/driver/context_state.hpp>
#include <cudrive/ipc/detail/ticket.hpp>
#include <cudrive/lifetime/release_queue.hpp>
#include <cudrive/lifetime/shared_handle.hpp>
#include <cudrive/memory/detail/standalone_memory.hpp>

#include <cuda.h>

#include <bit>
#include <memory>
#include <mutex>
#include <set>
#include <source_location>
#include <system_error>
#include <utility>

namespace cudrive::inline v2::detail {

/// Another process's pool, and which of its buffers are open here. The driver would open one twice,
/// and unmap it when the first is freed.
class pool_import final : public release_job {
public:
    explicit pool_import(device_state& home) noexcept : device{&home} {}

    void dispose(owned_job self) noexcept {
        if (handle != nullptr) release_queues::of(*device).slow_releases.defer(std::move(self));
    }

    void release() override {
        call_site{"closing an imported pool", device->ordinal, std::source_location::current()}
            .call(cu::MemPoolDestroy, handle);
    }

    void claim(const ipc_ticket& buffer, const call_site& site) {
        if (try_claim(buffer)) return;
        release_queues::of(*device)
            .releases.sweep();  // it may have been dropped, and be free to go by now
        release_queues::of(*device).slow_releases.sweep();
        if (try_claim(buffer)) return;
        site.refuse(std::errc::device_or_resource_busy,
                    "it is open here already: use that buffer, or drop it and call drain()");
    }

    void forget(const ipc_ticket& buffer) noexcept {
        if (!device->status->intact()) return;
        const std::scoped_lock lock{mutex_};
        open_.erase(buffer.opaque);
    }

    device_state* device;
    CUmemoryPool handle = nullptr;

private:
    bool try_claim(const ipc_ticket& buffer) {
        const std::scoped_lock lock{mutex_};
        return open_.insert(buffer.opaque).second;
    }

    std::mutex mutex_;
    std::set<ipc_ticket::driver_bytes> open_;
};

/// One buffer of such a pool, which it keeps open.
class pool_mapping final : public standalone_memory {
public:
    /// Needs relaxed capture mode.
    static std::unique_ptr<pool_mapping> open(const context_state& home,
                                              const shared_handle<pool_import>& pool,
                                              const ipc_ticket& buffer, const call_site& site) {
        if (home.device != pool->device) {
            site.refuse(std::errc::invalid_argument, "the pool was imported for device ",
                        pool->device->ordinal);
        }
        auto made = std::make_unique<pool_mapping>(home, pool, buffer, site);
        auto native = std::bit_cast<CUmemPoolPtrExportData>(buffer.opaque);
        const CUresult result =
            try_call(cu::MemPoolImportPointer, &made->address, pool->handle, &native);
        if (result != CUDA_SUCCESS) {
            site.fail(cu::MemPoolImportPointer, result,
                      " (it must be of this pool, and its exporter must still hold it)");
        }
        return made;
    }

    pool_mapping(const context_state& home, const shared_handle<pool_import>& pool,
                 const ipc_ticket& buffer, const call_site& site)
        : standalone_memory{home, cu::MemFree}, pool_{pool}, buffer_{buffer} {
        pool_->claim(buffer_, site);
    }

    ~pool_mapping() override { pool_->forget(buffer_); }

private:
    shared_handle<pool_import> pool_;
    ipc_ticket buffer_;
};

}  // namespace cudrive::inline v2::detail
