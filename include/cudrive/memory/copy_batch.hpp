#pragma once

#include <cudrive/core/access.hpp>
#include <cudrive/gpu/stream.hpp>
#include <cudrive/lifetime/use.hpp>
#include <cudrive/memory/copy.hpp>
#include <cudrive/memory/detail/copy_list.hpp>
#include <cudrive/memory/detail/location.hpp>
#include <cudrive/memory/memory_concepts.hpp>

#include <cuda.h>

#include <algorithm>
#include <cstddef>
#include <initializer_list>
#include <source_location>
#include <span>
#include <system_error>
#include <vector>

namespace cudrive::inline v2 {

namespace detail {

/// Throws if one of them writes what another reads or writes.
inline void require_independent(const copy_list& copies, const call_site& site) {
    struct extent {
        CUdeviceptr start;
        CUdeviceptr end;
        bool written;
    };
    const auto& [from, to, bytes] = copies;
    std::vector<extent> extents;
    extents.reserve(2 * bytes.size());
    for (std::size_t i = 0; i < bytes.size(); ++i) {
        extents.push_back({from[i], from[i] + bytes[i], false});
        extents.push_back({to[i], to[i] + bytes[i], true});
    }
    std::ranges::sort(extents, {}, &extent::start);
    CUdeviceptr used_up_to = 0;
    CUdeviceptr written_up_to = 0;
    for (const extent& each : extents) {
        if (each.start < (each.written ? used_up_to : written_up_to)) {
            site.refuse(std::errc::invalid_argument,
                        "one copy writes memory that another uses, and they have no order");
        }
        used_up_to = std::max(used_up_to, each.end);
        if (each.written) written_up_to = each.end;
    }
}

}  // namespace detail

/// One copy of a `copy_batch`. It keeps its memory alive.
class copy_item {
public:
    /// Takes what `copy` takes, and checks it likewise.
    template <gpu_memory From, gpu_memory To>
        requires copyable_to<From, To>
    copy_item(From&& from, To&& to, std::source_location where = std::source_location::current()) {
        const detail::call_site site{.doing = "listing a copy", .where = where};
        state_ = {detail::plan_copy(from, to, site), detail::keep_resource(from, site),
                  detail::keep_resource(to, site)};
        state_.command.both_pinned =
            detail::is_pinned(from, state_.from.used) && detail::is_pinned(to, state_.to.used);
    }

private:
    friend detail::access;

    struct {
        detail::copy_command command;
        detail::used_resource from;
        detail::used_resource to;
    } state_{};
};

/// Queues copies that may run in any order, so none may write what another uses. That is one
/// enqueueing call from CUDA 12.8 on; before it, in a capture or on the legacy stream, one each.
inline void copy_batch(const stream& on, std::span<const copy_item> items,
                       std::source_location where = std::source_location::current()) {
    detail::stream_operation op{detail::timeline_of(on), "making several copies", where};
    detail::copy_list copies;
    for (const copy_item& item : items) {
        const auto& [each, from, to] = detail::access::state(item);
        if (each.bytes == 0) continue;
        (void)detail::use(from, op);
        detail::refuse_overwriting(detail::use(to, op).used, each.to, each.bytes, op);
        copies.add(each.from, each.to, each.bytes);
    }
    detail::require_independent(copies, op);
    if (copies.bytes.empty() || copies.enqueue_at_once(op)) return;
    for (const copy_item& item : items) {
        const detail::copy_command& each = detail::access::state(item).command;
        if (each.bytes > 0)
            detail::copy_bytes(op, each.from, each.to, each.bytes, each.both_pinned);
    }
}

/// The same for a list that is written out: `{{a, b}, {c, d}}`.
inline void copy_batch(const stream& on, std::initializer_list<copy_item> items,
                       std::source_location where = std::source_location::current()) {
    copy_batch(on, std::span{items}, where);
}

}  // namespace cudrive::inline v2
