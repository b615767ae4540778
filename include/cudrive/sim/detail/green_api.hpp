/// Simulated green contexts, and the limits of a context.
#pragma once

#include <cudrive/sim/detail/call.hpp>
#include <cudrive/sim/detail/device_api.hpp>
#include <cudrive/sim/detail/exports.hpp>
#include <cudrive/sim/detail/objects.hpp>

#include <cuda.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>

namespace cudrive::inline v2::detail::simulated {

/// A `CUdevResource`, which the oldest headers lack.
struct sm_resource {
    int kind = 1;
    std::array<std::byte, 92> unused{};
    unsigned count = 0;
    std::array<std::byte, 44> more{};
};

struct green_context final : other_object {
    CUcontext handle = nullptr;
};

/// Parts have an even number of multiprocessors.
inline void split_by_count(sm_resource* parts, unsigned& count, unsigned whole, sm_resource* rest,
                           unsigned least) {
    require(least <= whole, CUDA_ERROR_INVALID_VALUE, "There are not that many multiprocessors");
    const unsigned each = std::max(2U, least + (least % 2));
    count = parts != nullptr ? std::min(count, whole / each) : whole / each;
    if (parts != nullptr) std::fill_n(parts, count, sm_resource{.count = each});
    if (rest != nullptr) *rest = {.count = whole - (count * each)};
}

inline void export_green_contexts(export_table& table) {
    constexpr requirements needs{.version = 12040};
    table.add(
        "cuCtxGetDevResource",
        [](call& c, CUcontext handle, sm_resource* all, int kind) {
            require(kind == 1, CUDA_ERROR_NOT_SUPPORTED, "The simulator has only multiprocessors");
            const std::shared_ptr<context> asked = c.context_at(handle);
            out(all) = {.count = asked->primary ? asked->share : unsigned{multiprocessors}};
        },
        needs);
    table.add(
        "cuDevSmResourceSplitByCount",
        [](call&, sm_resource* parts, unsigned* count, const sm_resource* whole, sm_resource* rest,
           unsigned,
           unsigned least) { split_by_count(parts, out(count), out(whole).count, rest, least); },
        needs);
    // Nothing frees a descriptor, so it is no object here, only a count.
    table.add(
        "cuDevResourceGenerateDesc",
        [](call&, void** descriptor, sm_resource* shares, unsigned count) {
            require(count == 1, CUDA_ERROR_NOT_SUPPORTED, "The simulator takes one resource");
            out(descriptor) = reinterpret_cast<void*>(std::uintptr_t{out(shares).count});
        },
        needs);
    table.add(
        "cuGreenCtxCreate",
        [](call& c, void** handle, void* descriptor, CUdevice device, unsigned flags) {
            void*& result = out(handle);
            require(descriptor != nullptr && flags == 1, CUDA_ERROR_INVALID_VALUE,
                    "It needs multiprocessors, and the flag for a default stream");
            auto made = std::make_shared<green_context>();
            made->handle = create_context(c, device);
            context& inner = *c.context_at(made->handle);
            inner.primary = c.context_at(retain_primary(c, device));
            inner.share = static_cast<unsigned>(reinterpret_cast<std::uintptr_t>(descriptor));
            result = inner.green = c.m.others.add(c.m.new_id(), made);
        },
        needs);
    table.add(
        "cuCtxFromGreenCtx",
        [](call& c, CUcontext* handle, void* green) {
            out(handle) = c.other<green_context>(green)->handle;
        },
        needs);
    table.add(
        "cuStreamGetGreenCtx",
        [](call& c, CUstream stream, void** green) {
            out(green) = c.stream_at(stream)->home->green;
        },
        needs);
    table.add(
        "cuGreenCtxDestroy",
        [](call& c, void* green) {
            CUcontext handle = c.other<green_context>(green)->handle;
            const CUdevice device = c.context_at(handle)->device;
            c.m.others.take(green);
            destroy_context(c.m, handle);
            release_primary(c, device);
        },
        needs);
}

/// A limit is 1,024 at first, and only a number.
inline std::size_t& limit_of(const call& c, CUlimit which) {
    require(which <= CU_LIMIT_PERSISTING_L2_CACHE_SIZE, CUDA_ERROR_UNSUPPORTED_LIMIT,
            "The simulator lacks this limit");
    return c.current()->root().limits.try_emplace(which, 1024).first->second;
}

inline void export_limits(export_table& table) {
    table.add("cuCtxGetLimit",
              [](call& c, std::size_t* value, CUlimit which) { out(value) = limit_of(c, which); });
    table.add("cuCtxSetLimit", [](call& c, CUlimit which, std::size_t value) {
        c.disturb_captures();
        limit_of(c, which) = value;
    });
}

}  // namespace cudrive::inline v2::detail::simulated
