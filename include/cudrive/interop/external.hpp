/// Memory and semaphores that Vulkan or another API has exported. It needs no header of theirs.
#pragma once

#include <cudrive/core/access.hpp>
#include <cudrive/core/os/file.hpp>
#include <cudrive/core/scope_guard.hpp>
#include <cudrive/driver/operation.hpp>
#include <cudrive/gpu/context.hpp>
#include <cudrive/gpu/stream.hpp>
#include <cudrive/lifetime/handle_resource.hpp>
#include <cudrive/lifetime/use.hpp>
#include <cudrive/memory/buffer.hpp>
#include <cudrive/memory/detail/memory_block.hpp>
#include <cudrive/memory/detail/memory_sources.hpp>
#include <cudrive/texture/array_shape.hpp>
#include <cudrive/texture/mipmapped_array.hpp>

#include <cuda.h>

#include <cstddef>
#include <cstdint>
#include <source_location>
#include <system_error>
#include <type_traits>
#include <utility>

namespace cudrive::inline v2 {

/// What another API exports as opaque: a file descriptor, or on Windows a `HANDLE`.
using external_handle = detail::os::file::handle;

namespace detail {

/// The driver takes over a descriptor, so it gets a copy. It leaves a `HANDLE` to its owner.
template <class Handle, class Description, class Exported>
ref<handle_resource<Handle>> import_external(
    context_state& home, const operation& op, Exported exported, Description description,
    const api::entry_point<CUresult(Handle*, const Description*)>& open,
    const api::entry_point<CUresult(Handle)>& destroy) {
    auto made = make_ref<handle_resource<Handle>>(home, release_mode::slow);
    if constexpr (std::is_pointer_v<Exported>) {
        description.handle.win32.handle = exported;
        made->create(op, open, destroy, &description);
    } else {
        description.handle.fd = os::duplicate_descriptor(exported);
        if (description.handle.fd < 0) {
            op.refuse(std::errc::bad_file_descriptor, "descriptor ", exported, " cannot be copied");
        }
        const scope_fail unused{[&] { os::close_descriptor(description.handle.fd); }};
        made->create(op, open, destroy, &description);
    }
    return made;
}

class external_block final : public standalone_block {
public:
    external_block(const stream_operation& op, handle_resource<CUexternalMemory>& whole,
                   std::size_t offset, std::size_t bytes)
        : standalone_block{op, bytes, cu::MemFree, [&](const call_site& site) {
                               CUDA_EXTERNAL_MEMORY_BUFFER_DESC part{};
                               part.offset = offset;
                               part.size = bytes;
                               CUdeviceptr address = 0;
                               site.call(cu::ExternalMemoryGetMappedBuffer, &address, whole.handle,
                                         &part);
                               return address;
                           }} {
        depend_on(ref<resource>{&whole});
    }
};

}  // namespace detail

/// How memory was allocated by the API that exports it.
struct external_memory_options {
    bool dedicated = false;  ///< for one buffer or image alone
};

/// Where a buffer is in that API's memory.
struct external_buffer_options {
    std::size_t offset = 0;  ///< in bytes
};

/// How an image was made by that API.
struct external_array_options {
    std::size_t offset = 0;     ///< in bytes
    unsigned levels = 1;        ///< of its mipmap
    bool color_target = false;  ///< it can be rendered to
    array_options use{};        ///< what kernels may do with it
};

/// An allocation of another API's. Copies share it, and what is made of it keeps it.
class external_memory {
public:
    /// Imports an allocation of `bytes` in all. The handle stays the caller's, and can be closed.
    external_memory(const context& home, external_handle exported, std::size_t bytes,
                    external_memory_options options = {},
                    std::source_location where = std::source_location::current())
        : bytes_{bytes} {
        detail::context_state& in = *detail::access::state(home);
        const detail::operation op{in, "importing external memory", where};
        CUDA_EXTERNAL_MEMORY_HANDLE_DESC description{};
        description.type = detail::os::windows ? CU_EXTERNAL_MEMORY_HANDLE_TYPE_OPAQUE_WIN32
                                               : CU_EXTERNAL_MEMORY_HANDLE_TYPE_OPAQUE_FD;
        description.size = bytes;
        description.flags = options.dedicated ? CUDA_EXTERNAL_MEMORY_DEDICATED : 0;
        state_ =
            detail::import_external(in, op, exported, description, detail::cu::ImportExternalMemory,
                                    detail::cu::DestroyExternalMemory);
    }

    /// The driver's handle.
    [[nodiscard]] CUexternalMemory native() const noexcept { return state_->handle; }

    /// The size of the allocation.
    [[nodiscard]] std::size_t size_bytes() const noexcept { return bytes_; }

    /// `count` elements of it, as a buffer like any other. For several
    /// parts, take spans of one buffer: writes through one buffer may not be seen through another.
    template <gpu_element T>
    [[nodiscard]] device_buffer<T> buffer(
        const stream& home, std::size_t count, external_buffer_options options = {},
        std::source_location where = std::source_location::current()) const {
        const std::size_t offset = options.offset;
        const auto map = [&](const detail::stream_operation& op, std::size_t bytes) {
            state_->require_valid(op);
            if (offset > bytes_ || bytes > bytes_ - offset || offset % alignof(T) != 0) {
                op.refuse(std::errc::result_out_of_range, bytes, " bytes at ", offset,
                          " are misaligned, or not inside the ", bytes_, " of the external memory");
            }
            return detail::ref<detail::memory_block>{
                detail::make_ref<detail::external_block>(op, *state_.get(), offset, bytes)};
        };
        return detail::access::make<device_buffer<T>>(home, count, where, map);
    }

    /// An image in it, with optimal tiling. All must be described as the other API made it.
    template <gpu_element T>
    [[nodiscard]] mipmapped_array<T> array(
        const array_shape& size, external_array_options options = {},
        std::source_location where = std::source_location::current()) const {
        const detail::external_place place{state_.get(), options.offset, options.color_target};
        return detail::access::make<mipmapped_array<T>>(
            detail::access::make<context>(*state_->context), size, options.levels, options.use,
            place, where);
    }

private:
    detail::shared_ref<detail::handle_resource<CUexternalMemory>> state_{{}};
    std::size_t bytes_;
};

/// What a semaphore holds.
enum class semaphore_kind : std::uint8_t {
    binary,   ///< a signal, which one wait takes
    timeline  ///< a number that only grows
};

/// A semaphore of another API's. Copies share it, and it lasts until the work that uses it is done.
class external_semaphore {
public:
    /// Imports it. The handle stays the caller's, and can be closed.
    external_semaphore(const context& home, external_handle exported, semaphore_kind kind,
                       std::source_location where = std::source_location::current()) {
        detail::context_state& in = *detail::access::state(home);
        const detail::operation op{in, "importing an external semaphore", where};
        CUDA_EXTERNAL_SEMAPHORE_HANDLE_DESC description{};
        if (kind == semaphore_kind::binary) {
            description.type = detail::os::windows ? CU_EXTERNAL_SEMAPHORE_HANDLE_TYPE_OPAQUE_WIN32
                                                   : CU_EXTERNAL_SEMAPHORE_HANDLE_TYPE_OPAQUE_FD;
        } else {
            description.type = detail::os::windows
                                   ? CU_EXTERNAL_SEMAPHORE_HANDLE_TYPE_TIMELINE_SEMAPHORE_WIN32
                                   : CU_EXTERNAL_SEMAPHORE_HANDLE_TYPE_TIMELINE_SEMAPHORE_FD;
        }
        state_ = detail::import_external(in, op, exported, description,
                                         detail::cu::ImportExternalSemaphore,
                                         detail::cu::DestroyExternalSemaphore);
    }

    /// The driver's handle.
    [[nodiscard]] CUexternalSemaphore native() const noexcept { return state_->handle; }

private:
    friend detail::access;

    [[nodiscard]] detail::resource* used_resource() const noexcept { return state_.get(); }

    detail::shared_ref<detail::handle_resource<CUexternalSemaphore>> state_{{}};
};

namespace detail {

template <class Params>
void enqueue_on_semaphore(stream_operation& op, const external_semaphore& semaphore,
                          std::uint64_t value,
                          const api::entry_point<CUresult(const CUexternalSemaphore*, const Params*,
                                                          unsigned, CUstream)>& function) {
    const used_resource held = use(semaphore, op);
    op.enter_root();
    CUexternalSemaphore handle = semaphore.native();
    Params params{};
    params.params.fence.value = value;
    op.enqueue(function, &handle, &params, 1, op.stream());
}

}  // namespace detail

/// Queues signalling a binary semaphore, or setting a timeline to `value`.
inline void signal_semaphore(const stream& on, const external_semaphore& semaphore,
                             std::uint64_t value = 0,
                             std::source_location where = std::source_location::current()) {
    detail::stream_operation op{detail::timeline_of(on), "signalling a semaphore", where};
    detail::enqueue_on_semaphore(op, semaphore, value, detail::cu::SignalExternalSemaphoresAsync);
}

/// Makes later work in the stream wait until a timeline has reached `value`, or for a binary
/// semaphore's signal, which must have been submitted. The host does not wait.
inline void wait_semaphore(const stream& on, const external_semaphore& semaphore,
                           std::uint64_t value = 0,
                           std::source_location where = std::source_location::current()) {
    detail::stream_operation op{detail::timeline_of(on), "waiting for a semaphore", where};
    detail::enqueue_on_semaphore(op, semaphore, value, detail::cu::WaitExternalSemaphoresAsync);
}

}  // namespace cudrive::inline v2
