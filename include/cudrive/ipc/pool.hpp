/// Pools that two processes share.
#pragma once

#include <cudrive/core/access.hpp>
#include <cudrive/core/os/file.hpp>
#include <cudrive/driver/address.hpp>
#include <cudrive/driver/operation.hpp>
#include <cudrive/gpu/context.hpp>
#include <cudrive/gpu/device.hpp>
#include <cudrive/ipc/detail/pool_import.hpp>
#include <cudrive/lifetime/counted.hpp>
#include <cudrive/memory/detail/pool_access.hpp>
#include <cudrive/memory/detail/pool_ref.hpp>
#include <cudrive/memory/detail/pool_state.hpp>
#include <cudrive/memory/memory_pool.hpp>

#include <cuda.h>

#include <source_location>
#include <system_error>
#include <utility>

namespace cudrive::inline v2::ipc {

/// Owns a file descriptor that stands for a pool. Another process can inherit it, or receive it
/// over a Unix socket; its number alone means nothing there.
class pool_descriptor {
public:
    /// Leaves `other` with none.
    pool_descriptor(pool_descriptor&& other) noexcept : number_{std::exchange(other.number_, -1)} {}

    /// Closes its own, and takes over the other.
    pool_descriptor& operator=(pool_descriptor other) noexcept {
        std::swap(number_, other.number_);
        return *this;
    }

    /// Closes it. The pool and its importers are not affected.
    ~pool_descriptor() {
        if (number_ >= 0) detail::os::close_descriptor(number_);
    }

    /// The file descriptor; -1 once it has been moved from.
    [[nodiscard]] int native() const noexcept { return number_; }

private:
    friend detail::access;

    explicit pool_descriptor(int number) noexcept : number_{number} {}

    int number_;
};

/// A new descriptor for a pool that was made with `.shareable`.
[[nodiscard]] inline pool_descriptor export_pool(
    const memory_pool& shared, std::source_location where = std::source_location::current()) {
    const detail::pool_ref pool = detail::pool_of(shared);
    const detail::operation op{*pool.device, "exporting a pool", where};
    if (!pool->shareable()) {
        op.refuse(std::errc::invalid_argument, "it must be made with .shareable");
    }
    const detail::context_guard current{context{shared.device(), where}.native(), op};
    int number = -1;
    op.call(detail::cu::MemPoolExportToShareableHandle, &number, pool->handle(op),
            CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0);
    return detail::access::make<pool_descriptor>(number);
}

/// Another process's pool, through which `import_buffer` opens its buffers. It allocates none.
/// Copies share it, its buffers keep it open, and any thread may use it.
class imported_pool {
public:
    /// Opens the pool behind `descriptor` for work on `gpu`, which is the pool's device or a peer
    /// of it. The descriptor stays the caller's, and can be closed at once.
    imported_pool(const device& gpu, int descriptor,
                  std::source_location where = std::source_location::current())
        : state_{detail::make_ref<detail::pool_import>(detail::primary_of(gpu, where))} {
        const detail::operation op{*state_->context, "importing a pool", where};
        if (descriptor < 0) {
            op.refuse(std::errc::bad_file_descriptor, "the descriptor is ", descriptor);
        }
        detail::shareable_pools.require(gpu.native(), op);
        // The driver takes the number itself in place of a pointer.
        void* number = detail::to_pointer(static_cast<unsigned>(descriptor));
        const CUresult result =
            detail::try_call(detail::cu::MemPoolImportFromShareableHandle, &state_->handle, number,
                             CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0);
        if (result != CUDA_SUCCESS) {
            op.fail(detail::cu::MemPoolImportFromShareableHandle, result, " (descriptor ",
                    descriptor, " must be one that export_pool made)");
        }
        state_->own(detail::cu::MemPoolDestroy);
        detail::set_pool_access(native(), gpu.native(), true, op);
    }

    /// The driver's handle.
    [[nodiscard]] CUmemoryPool native() const noexcept { return state_->handle; }

private:
    friend detail::access;

    detail::shared_ref<detail::pool_import> state_;
};

}  // namespace cudrive::inline v2::ipc
