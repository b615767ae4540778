#pragma once

#include <cudrive/completion/call_site.hpp>
#include <cudrive/completion/calls.hpp>
#include <cudrive/core/access.hpp>
#include <cudrive/core/error.hpp>
#include <cudrive/core/passed_here.hpp>
#include <cudrive/gpu/detail/capture.hpp>
#include <cudrive/gpu/detail/launch_arguments.hpp>
#include <cudrive/gpu/detail/launch_attributes.hpp>
#include <cudrive/gpu/detail/launch_failure.hpp>
#include <cudrive/gpu/detail/stream_state.hpp>
#include <cudrive/gpu/kernel.hpp>
#include <cudrive/gpu/kernel_argument.hpp>
#include <cudrive/gpu/launch_config.hpp>
#include <cudrive/gpu/memory_concepts.hpp>
#include <cudrive/gpu/stream.hpp>
#include <cudrive/gpu/untyped_kernel.hpp>

#include <cuda.h>

#include <source_location>
#include <span>
#include <type_traits>
#include <utility>

namespace cudrive::inline v1 {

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
        const CUresult result = attempt(entry, args..., values, nullptr);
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
void launch(detail::passed_here<stream> on, const kernel<void(Params...)>& function,
            const launch_config& config, Args&&... args) {
    const untyped_kernel& bound = function.untyped();
    const detail::stream_operation operation{on.state(), detail::access::state(bound)->launching,
                                             on.where};
    (detail::note_use(args, on.state(), operation), ...);
    detail::with_typed_arguments(
        std::type_identity<void(Params...)>{},
        [&](void** values) {
            detail::enqueue_kernel(on.state(), bound, config, values, operation);
        },
        std::forward<Args>(args)...);
}

/// Queues a kernel with a list of arguments, whose number and sizes are checked now. Up to 64
/// arguments need no allocation.
template <class = void>
inline void launch(detail::passed_here<stream> on, const untyped_kernel& function,
                   const launch_config& config, std::span<const kernel_argument> args) {
    const detail::kernel_state& state = *detail::access::state(function);
    const detail::stream_operation operation{on.state(), state.launching, on.where};
    detail::with_listed_arguments(state, args, operation, [&](void** values) {
        for (const kernel_argument& each : args) {
            if (const auto* uses = detail::access::state(each)) uses->note(on.state(), operation);
        }
        detail::enqueue_kernel(on.state(), function, config, values, operation);
    });
}

/// The same with the arguments written out. Nothing is converted: each must have the right size.
template <class... Args>
    requires(!detail::argument_list<Args...>)
void launch(detail::passed_here<stream> on, const untyped_kernel& function,
            const launch_config& config, const Args&... args) {
    launch(on, function, config, std::span<const kernel_argument>{detail::to_list(args...)});
}

}  // namespace cudrive::inline v1
