#pragma once

#include <cudrive/core/access.hpp>
#include <cudrive/core/with_location.hpp>
#include <cudrive/gpu/detail/capture.hpp>
#include <cudrive/gpu/detail/stream_state.hpp>
#include <cudrive/gpu/stream.hpp>
#include <cudrive/kernel/detail/kernel_state.hpp>
#include <cudrive/kernel/detail/launch_arguments.hpp>
#include <cudrive/kernel/detail/launch_attributes.hpp>
#include <cudrive/kernel/detail/launch_failure.hpp>
#include <cudrive/kernel/kernel.hpp>
#include <cudrive/kernel/kernel_argument.hpp>
#include <cudrive/kernel/launch_config.hpp>
#include <cudrive/kernel/untyped_kernel.hpp>
#include <cudrive/memory/memory_concepts.hpp>

#include <cuda.h>

#include <span>
#include <type_traits>
#include <utility>

namespace cudrive::inline v2 {

namespace detail {

/// For a grid that is not empty. `fail(entry_point, result)` throws, with what is known of the
/// kernel.
template <class Fail>
inline void enqueue_function(const stream_ref& target, CUfunction function,
                             const launch_config& config, void** values, const call_site& site,
                             Fail fail) {
    const dims& grid = config.grid;
    const dims& block = config.block;
    const unsigned shared_bytes = checked_shared_bytes(config, site);
    const auto call = [&](const auto& entry, auto... args) {
        const CUresult result = try_call(entry, args..., values, nullptr);
        if (result != CUDA_SUCCESS) [[unlikely]] {
            fail(entry, result);
        }
    };
    if (launch_attributes::wanted_by(config)) {
        launch_attributes options{config};
        const CUlaunchConfig whole = options.whole(config, shared_bytes, target.handle);
        call(cu::LaunchKernelEx, &whole, function);
    } else {
        call(cu::LaunchKernel, function, grid.x, grid.y, grid.z, block.x, block.y, block.z,
             shared_bytes, target.handle);
    }
}

inline void enqueue_kernel(const stream_ref& target, const untyped_kernel& bound,
                           const launch_config& config, void** values, const call_site& site) {
    if (is_empty(config.grid)) return;
    keep_for_capture(target, bound, site);

    // Given the context-free handle, the driver loads the code into the stream's context.
    const kernel_state& kernel = *access::state(bound);
    CUfunction function = target.context == kernel.context
                              ? kernel.function
                              : reinterpret_cast<CUfunction>(kernel.handle);
    enqueue_function(target, function, config, values, site,
                     [&](const api::entry_point_base& entry, CUresult result) {
                         fail_launch(entry, result, kernel, config, site);
                     });
}

}  // namespace detail

/// Queues a kernel, with one enqueueing call and no allocation. Buffers and spans become pointers;
/// other arguments must convert to their parameters without narrowing.
template <class... Params, class... Args>
void launch(detail::with_location<stream> on, const kernel<void(Params...)>& function,
            const launch_config& config, Args&&... args) {
    const untyped_kernel& bound = function.untyped();
    const detail::stream_operation op{on.state(), detail::access::state(bound)->launching,
                                      on.where};
    (detail::note_use(args, on.state(), op), ...);
    detail::with_typed_arguments(
        std::type_identity<void(Params...)>{},
        [&](void** values) { detail::enqueue_kernel(on.state(), bound, config, values, op); },
        std::forward<Args>(args)...);
}

/// Queues a kernel with a list of arguments, whose number and sizes are checked now. Up to 64
/// arguments need no allocation.
inline void launch(detail::with_location<stream> on, const untyped_kernel& function,
                   const launch_config& config, std::span<const kernel_argument> args) {
    const detail::kernel_state& state = *detail::access::state(function);
    const detail::stream_operation op{on.state(), state.launching, on.where};
    detail::with_listed_arguments(state, args, op, [&](void** values) {
        for (const kernel_argument& each : args) {
            if (const auto* uses = detail::access::state(each)) uses->note(on.state(), op);
        }
        detail::enqueue_kernel(on.state(), function, config, values, op);
    });
}

/// The same with the arguments written out. Nothing is converted: each must have the right size.
template <class... Args>
    requires(!detail::argument_list<Args...>)
void launch(detail::with_location<stream> on, const untyped_kernel& function,
            const launch_config& config, const Args&... args) {
    launch(on, function, config, std::span<const kernel_argument>{detail::to_list(args...)});
}

}  // namespace cudrive::inline v2
