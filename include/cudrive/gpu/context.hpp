#pragma once

#include <cudrive/core/access.hpp>
#include <cudrive/core/separate.hpp>
#include <cudrive/driver/operation.hpp>
#include <cudrive/driver/task_frame.hpp>
#include <cudrive/gpu/device.hpp>
#include <cudrive/gpu/device_attributes.hpp>

#include <cuda.h>

#include <cstddef>
#include <cstdint>
#include <source_location>
#include <system_error>

namespace cudrive::inline v2 {

/// What a context sets aside for its kernels.
enum class context_limit : std::uint8_t {
    stack_bytes = CU_LIMIT_STACK_SIZE,                        ///< for each thread
    printf_bytes = CU_LIMIT_PRINTF_FIFO_SIZE,                 ///< for the output of `printf`
    heap_bytes = CU_LIMIT_MALLOC_HEAP_SIZE,                   ///< for `malloc` and `new`
    l2_fetch_bytes = CU_LIMIT_MAX_L2_FETCH_GRANULARITY,       ///< a hint, from 0 to 128
    persisting_l2_bytes = CU_LIMIT_PERSISTING_L2_CACHE_SIZE,  ///< a hint
    /// How many kernels that kernels launch can be unfinished.
    pending_launches = CU_LIMIT_DEV_RUNTIME_PENDING_LAUNCH_COUNT
};

/// The priorities that a context's streams can have. Lower numbers go first.
struct priority_range {
    int lowest = 0;   ///< the default, and the greatest number
    int highest = 0;  ///< usually negative
};

/// A CUDA context. Objects carry theirs, so none needs to be current. Any thread may use it.
class context {
public:
    /// The device's primary context, which the CUDA runtime shares. It is kept for the life of the
    /// process, and made anew after a reset. Wherever a context is wanted, a device will do.
    context(const cudrive::device& gpu,  // NOLINT(*-explicit-*)
            std::source_location where = std::source_location::current());

    /// Wraps someone else's context. Before its owner destroys it, drop all that was made in it
    /// and call `drain()`. The first sight of a context allocates its bookkeeping.
    [[nodiscard]] static context borrow(
        CUcontext handle, std::source_location where = std::source_location::current());

    /// The driver's handle.
    [[nodiscard]] CUcontext native() const noexcept { return state_->handle(); }

    /// The GPU that it is on.
    [[nodiscard]] cudrive::device device() const noexcept {
        return detail::access::make<cudrive::device>(*state_->device);
    }

    /// The priorities that its streams can have.
    [[nodiscard]] priority_range priorities(
        std::source_location where = std::source_location::current()) const;

    /// How many multiprocessors its kernels run on: all the device's, unless it is from `split`.
    [[nodiscard]] int multiprocessors(
        std::source_location where = std::source_location::current()) const;

    /// A limit as it stands. A green context has those of the primary one.
    [[nodiscard]] std::size_t limit(
        context_limit which, std::source_location where = std::source_location::current()) const;

    /// Changes a limit. The driver may round or clamp the value, and may wait for queued work.
    void set_limit(context_limit which, std::size_t value,
                   std::source_location where = std::source_location::current()) const;

    /// Blocks until all its streams are idle. Throws while one of them is being captured, since the
    /// driver would break that capture.
    void synchronize(std::source_location where = std::source_location::current()) const;

    /// The same as `device().drain()`.
    void drain(std::source_location where = std::source_location::current()) const;

    /// Whether both are the same context.
    friend bool operator==(const context& a, const context& b) noexcept {
        return a.native() == b.native() &&
               a.state_->status().primary() == b.state_->status().primary();
    }

private:
    friend detail::access;

    explicit context(detail::context_state& state) noexcept : state_{&state} {}

    detail::context_state* state_;
};

/// Makes a context current on this thread, for raw calls, and restores the previous one at the end
/// of its scope. It switches only if they differ. In a task it belongs to that task and to those
/// that it awaits: the context is current whenever they run, on any loop, and for no other.
class [[nodiscard]] context_scope {
public:
    /// Makes `wanted` current.
    explicit context_scope(const context& wanted,
                           std::source_location where = std::source_location::current())
        : guard_{*detail::access::state(wanted),
                 detail::access::state(wanted)->status().require_callable(
                     {"making a context current", wanted.device().ordinal(), where})} {}

private:
    detail::task_frame::scope guard_;
};

namespace detail {

inline context_state& primary_of(const device& gpu, std::source_location where) {
    const context primary{gpu, where};
    return *access::state(primary);
}

}  // namespace detail
}  // namespace cudrive::inline v2

#if CUDRIVE_DEFINITIONS

#include <cudrive/driver/driver_state.hpp>
#include <cudrive/driver/green_contexts.hpp>
#include <cudrive/lifetime/release_queue.hpp>
#include <cudrive/lifetime/stream_table.hpp>

namespace cudrive::inline v2 {

CUDRIVE_OUT_OF_LINE context::context(const cudrive::device& gpu, std::source_location where) {
    detail::device_state& home = *detail::access::state(gpu);
    state_ = &home.owner->primary_context(home, where);
}

CUDRIVE_OUT_OF_LINE context context::borrow(CUcontext handle, std::source_location where) {
    const detail::call_site site{.doing = "borrowing a context", .where = where};
    if (handle == nullptr) site.refuse(std::errc::invalid_argument, "the handle is null");
    return context{detail::driver_state::get(site).context(handle, site)};
}

CUDRIVE_OUT_OF_LINE priority_range context::priorities(std::source_location where) const {
    const detail::operation op{*state_, "reading the range of priorities", where};
    priority_range range;
    op.call(detail::cu::CtxGetStreamPriorityRange, &range.lowest, &range.highest);
    return range;
}

CUDRIVE_OUT_OF_LINE int context::multiprocessors(std::source_location where) const {
    if (!detail::cu::CtxGetDevResource.available()) {
        return device().attribute(device_attributes::multiprocessors, where);
    }
    const detail::operation op{*state_, "counting multiprocessors", where};
    return static_cast<int>(detail::multiprocessors_of(native(), op).count);
}

CUDRIVE_OUT_OF_LINE std::size_t context::limit(context_limit which,
                                               std::source_location where) const {
    const detail::operation op{*state_, "reading a limit", where};
    std::size_t value = 0;
    op.call(detail::cu::CtxGetLimit, &value, static_cast<CUlimit>(which));
    return value;
}

CUDRIVE_OUT_OF_LINE void context::set_limit(context_limit which, std::size_t value,
                                            std::source_location where) const {
    const detail::operation op{*state_, "setting a limit", where};
    const CUresult result =
        detail::try_call(detail::cu::CtxSetLimit, static_cast<CUlimit>(which), value);
    if (result == CUDA_SUCCESS) return;
    const bool freezes = which == context_limit::printf_bytes || which == context_limit::heap_bytes;
    op.fail(detail::cu::CtxSetLimit, result, " to ", value,
            freezes && result == CUDA_ERROR_INVALID_VALUE
                ? " (it cannot change once a kernel that uses it has run)"
                : "");
}

CUDRIVE_OUT_OF_LINE void context::synchronize(std::source_location where) const {
    const auto op = detail::operation::inside(*state_, "synchronising a context", where);
    detail::stream_table::of(*state_).synchronize(*state_, op);
}

CUDRIVE_OUT_OF_LINE void context::drain(std::source_location where) const {
    detail::release_queue::of(*state_->device).drain(where);
}

}  // namespace cudrive::inline v2

#endif
