/// Asking the L2 cache to keep some memory that kernels read again and again.
#pragma once

#include <cudrive/driver/operation.hpp>
#include <cudrive/gpu/context.hpp>
#include <cudrive/gpu/stream.hpp>
#include <cudrive/lifetime/use.hpp>
#include <cudrive/memory/memory_concepts.hpp>

#include <cuda.h>

#include <cmath>
#include <cstddef>
#include <source_location>
#include <system_error>

namespace cudrive::inline v2 {

/// How a window treats its memory.
struct l2_window_options {
    /// The share of it to keep. Use less than 1 for more than `context_limit::persisting_l2_bytes`.
    float hit_ratio = 1;
};

namespace detail {

inline void set_access_window(const stream& on, const CUaccessPolicyWindow& window,
                              const stream_operation& op) {
    op.refuse_capture();
    CUstreamAttrValue value{};
    value.accessPolicyWindow = window;
    // A batch's graph would not have the window, and the stream's next user must not.
    op.call(cu::StreamSetAttribute, on.native(), CU_STREAM_ATTRIBUTE_ACCESS_POLICY_WINDOW, &value);
}

}  // namespace detail

/// Has the kernels that are launched in `on` from now on keep `memory` in the part of the L2 cache
/// that `context_limit::persisting_l2_bytes` sets aside. It is a hint, and keeps nothing alive. It
/// replaces the stream's earlier window, and counts as taking its `native()` handle. Needs sm_80.
template <gpu_memory Memory>
void set_l2_window(const stream& on, Memory&& memory, l2_window_options options = {},
                   std::source_location where = std::source_location::current()) {
    const detail::stream_operation op{detail::timeline_of(on), "setting an L2 window", where};
    (void)detail::valid_resource_of(memory, op);
    const std::size_t most = on.device().attribute(device_attributes::max_l2_window_bytes, where);
    if (memory.size_bytes() > most) {
        op.refuse(std::errc::value_too_large, "it has ", memory.size_bytes(),
                  " bytes, and the device takes ", most);
    }
    if (std::isnan(options.hit_ratio) || options.hit_ratio < 0 || options.hit_ratio > 1)
        op.refuse(std::errc::invalid_argument, "the hit ratio must be from 0 to 1");
    detail::set_access_window(
        on,
        {const_cast<void*>(static_cast<const void*>(memory.data())), memory.size_bytes(),
         options.hit_ratio, CU_ACCESS_PROPERTY_PERSISTING, CU_ACCESS_PROPERTY_STREAMING},
        op);
}

/// Ends a stream's window. What the cache has kept stays until `reset_persisting_l2`.
inline void clear_l2_window(const stream& on,
                            std::source_location where = std::source_location::current()) {
    detail::set_access_window(on, {}, {detail::timeline_of(on), "clearing an L2 window", where});
}

/// Lets the cache evict all that the windows of this context have had it keep.
inline void reset_persisting_l2(const context& home,
                                std::source_location where = std::source_location::current()) {
    detail::operation{*detail::access::state(home), "resetting the L2 cache", where}.call(
        detail::cu::CtxResetPersistingL2Cache);
}

}  // namespace cudrive::inline v2
