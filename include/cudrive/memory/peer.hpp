/// Letting one GPU's kernels use another's memory. `copy` between GPUs needs none of this, but may
/// be faster with it.
#pragma once

#include <cudrive/core/access.hpp>
#include <cudrive/driver/operation.hpp>
#include <cudrive/gpu/context.hpp>
#include <cudrive/gpu/device.hpp>
#include <cudrive/memory/memory_pool.hpp>

#include <cuda.h>

#include <source_location>
#include <system_error>

namespace cudrive::inline v2 {

/// What the connection from one GPU to another can do.
struct peer_link {
    int performance_rank = 0;  ///< compares it with the machine's other links; lower is faster
    bool atomics = false;      ///< whether every atomic operation works across it
    bool arrays = false;       ///< whether the peer's arrays can be reached too

    /// Asks about two different GPUs.
    [[nodiscard]] static peer_link between(
        const device& from, const device& to,
        std::source_location where = std::source_location::current()) {
        const detail::operation op{*detail::access::state(from), "reading a link", where};
        if (from == to) op.refuse(std::errc::invalid_argument, "both ends are that device");
        const auto read = [&](CUdevice_P2PAttribute which) {
            int value = 0;
            op.call(detail::cu::DeviceGetP2PAttribute, &value, which, from.native(), to.native());
            return value;
        };
        return {.performance_rank = read(CU_DEVICE_P2P_ATTRIBUTE_PERFORMANCE_RANK),
                .atomics = read(CU_DEVICE_P2P_ATTRIBUTE_NATIVE_ATOMIC_SUPPORTED) != 0,
                .arrays = read(CU_DEVICE_P2P_ATTRIBUTE_CUDA_ARRAY_ACCESS_SUPPORTED) != 0};
    }
};

/// Whether kernels on `from` can be given access to the memory of `to`. A GPU can reach itself.
[[nodiscard]] inline bool can_access_peer(
    const device& from, const device& to,
    std::source_location where = std::source_location::current()) {
    if (from == to) return true;
    int possible = 0;
    detail::operation{*detail::access::state(from), "asking about a peer", where}.call(
        detail::cu::DeviceCanAccessPeer, &possible, from.native(), to.native());
    return possible != 0;
}

/// Lets kernels on `from` use the `device_buffer`s of `to`, and what else its primary context
/// allocates. Pools of your own and mapped buffers have their own access. Repeating it is harmless.
inline void enable_peer_access(const device& from, const device& to,
                               std::source_location where = std::source_location::current()) {
    const detail::operation op{*detail::access::state(from), "enabling peer access", where};
    if (from == to) return;
    if (!can_access_peer(from, to, where)) {
        op.refuse(std::errc::not_supported, "it needs a peer-to-peer link to device ", to.ordinal(),
                  ", and there is none");
    }
    const context_scope current{context{from, where}, where};
    const CUresult result =
        detail::try_call(detail::cu::CtxEnablePeerAccess, context{to, where}.native(), 0);
    if (result != CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED) {
        op.check(detail::cu::CtxEnablePeerAccess, result);
    }
    if (detail::access::state(to)->has_pools) memory_pool::of(to).allow_access(from, where);
}

/// Takes that back, for every library in the process, however often it was enabled. No queued work
/// may still need it.
inline void disable_peer_access(const device& from, const device& to,
                                std::source_location where = std::source_location::current()) {
    const detail::operation op{*detail::access::state(from), "disabling peer access", where};
    if (from == to || !can_access_peer(from, to, where)) return;
    const context_scope current{context{from, where}, where};
    const CUresult result =
        detail::try_call(detail::cu::CtxDisablePeerAccess, context{to, where}.native());
    if (result != CUDA_ERROR_PEER_ACCESS_NOT_ENABLED) {
        op.check(detail::cu::CtxDisablePeerAccess, result);
    }
    if (detail::access::state(to)->has_pools) memory_pool::of(to).revoke_access(from, where);
}

}  // namespace cudrive::inline v2
