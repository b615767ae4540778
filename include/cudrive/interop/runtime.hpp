/// Launches the kernels that nvcc compiles into the program. Only this header needs cudart.
#pragma once

#include <cudrive/core/category.hpp>
#include <cudrive/core/error.hpp>
#include <cudrive/core/with_location.hpp>
#include <cudrive/driver/driver_error.hpp>
#include <cudrive/gpu/stream.hpp>
#include <cudrive/kernel/detail/launch_arguments.hpp>
#include <cudrive/kernel/detail/launch_failure.hpp>
#include <cudrive/kernel/launch.hpp>
#include <cudrive/kernel/launch_config.hpp>
#include <cudrive/lifetime/stream_operation.hpp>

#include <cuda.h>
#include <cuda_runtime_api.h>

#include <string>
#include <system_error>
#include <type_traits>
#include <utility>

namespace cudrive::inline v2 {

/// The category of the runtime's `cudaError_t` values.
inline const std::error_category& runtime_category() noexcept {
    constexpr auto message = [](int code) -> std::string {
        const auto result = static_cast<cudaError_t>(code);
        return detail::concat(cudaGetErrorName(result), " (", cudaGetErrorString(result), ")");
    };
    // The runtime gives fatal errors the numbers that the driver does.
    static detail::lasting_category instance{
        detail::result_meanings{"cudart", message, cudaErrorMemoryAllocation, detail::is_fatal}};
    return *instance;
}

// What follows is hidden, since each shared object may have a runtime of its own, which knows only
// that one's kernels.

namespace detail {

/// The driver's handle for a `__global__` function in the current context.
[[gnu::visibility("hidden")]] inline CUfunction function_of(const void* global,
                                                            const call_site& site) {
    const relaxed_capture relaxed;  // the first call loads the code
    CUfunction function = nullptr;
    const cudaError_t result = cudaGetFuncBySymbol(&function, global);
    if (result == cudaSuccess) [[likely]] {
        return function;
    }
    (void)cudaGetLastError();  // or the program's next check would meet it a second time
    const std::error_code code{static_cast<int>(result), runtime_category()};
    throw error{code,
                concat(site.subject(), " (is it __global__, and compiled for this GPU?): ",
                       "cudaGetFuncBySymbol returned ", code.message()),
                site.where, "cudaGetFuncBySymbol"};
}

}  // namespace detail

/// Queues a `__global__` function, with the checks and options of any other kernel. The thread's
/// current context, and so the runtime's current device, stay as they are.
template <class... Params, class... Args>
[[gnu::visibility("hidden")]] void launch(detail::with_location<stream> on,
                                          void (*global)(Params...), const launch_config& config,
                                          Args&&... args) {
    detail::stream_operation op{detail::timeline_of(*on.object), "launching a compiled-in kernel",
                                on.where};
    if (detail::is_empty(config.grid)) return;
    // Left without a context, the runtime would make one current for good.
    op.enter_context();
    op.note_foreign_work();
    op.note_kernel(detail::kernel_names::unknown);
    CUfunction function = detail::function_of(reinterpret_cast<const void*>(global), op);
    const auto fail = [&](const api::entry_point_base& entry, CUresult result) {
        op.fail(entry, result, " with a grid of ", detail::shape_text(config.grid),
                " and a block of ", detail::shape_text(config.block));
    };
    constexpr auto weight = detail::queue_depth::of_launch((sizeof(Params) + ... + 0));
    detail::with_typed_arguments(
        std::type_identity<void(Params...)>{}, op,
        [&](void** values) {
            detail::enqueue_function(op, function, config, values, weight, fail);
        },
        std::forward<Args>(args)...);
}

}  // namespace cudrive::inline v2
