/// The one hook that every operation calls for every argument.
#pragma once

#include <cudrive/core/access.hpp>
#include <cudrive/core/separate.hpp>
#include <cudrive/core/thread_marks.hpp>
#include <cudrive/lifetime/busy_ranges.hpp>
#include <cudrive/lifetime/resource.hpp>
#include <cudrive/lifetime/stream_operation.hpp>

#include <cuda.h>

#include <concepts>
#include <cstddef>
#include <optional>
#include <source_location>
#include <system_error>
#include <utility>

namespace cudrive::inline v2::detail {

/// Our own types that work can use. Each has a private `used_resource()`, which gives a pointer,
/// which may be null; for a view, a `weak_ref`; or for an item of a list, what `keep_resource`
/// gave.
template <class Object>
concept tracked = requires(const Object& object) { access::used_resource(object); };

template <class Object>
concept tracked_view = requires(const Object& object) {
    { access::used_resource(object) } -> std::same_as<weak_ref<resource>>;
};

/// An argument's resource, if it has one, for as long as an operation or a list needs it.
struct used_resource {
    resource* used = nullptr;
    ref<resource> held{};  ///< empty while the argument itself keeps it
    bool viewed = false;
};

/// Throws for a view of something that is gone.
template <class Object>
[[gnu::always_inline]] inline used_resource resource_of(const Object& object,
                                                        const call_site& site) {
    if constexpr (std::same_as<Object, used_resource>) {
        return {object.used, {}, object.viewed};
    } else if constexpr (tracked_view<Object>) {
        const weak_ref<resource> view = access::used_resource(object);
        ref<resource> held = view.lock();
        if (view && !held) {
            site.refuse(std::errc::bad_address,
                        "it was given a view of memory that has been dropped");
        }
        return {held.get(), std::move(held), true};
    } else if constexpr (requires { access::used_resource(object).viewed; }) {
        return resource_of(access::used_resource(object), site);
    } else if constexpr (tracked<Object>) {
        return {access::used_resource(object)};
    } else {
        return {};
    }
}

/// The same with a share of its own, for what outlasts the call.
template <class Object>
used_resource keep_resource(const Object& object, const call_site& site) {
    used_resource found = resource_of(object, site);
    if (!found.held) found.held = ref{found.used};
    return found;
}

/// For a call that gives `object` to the driver and queues no work. Throws if it has been ended.
template <class Object>
used_resource valid_resource_of(const Object& object, const call_site& site) {
    used_resource found = resource_of(object, site);
    if (found.used != nullptr) found.used->require_valid(site);
    return found;
}

/// What a view of `object` has.
template <tracked Object>
weak_ref<resource> view_of(const Object& object) noexcept {
    return weak_ref<resource>{access::used_resource(object)};
}

/// Tells `target`, which is a stream's operation or a graph's, that its work uses `object`. Keep
/// the result until that work is queued, so that another thread cannot release it first.
template <class Object, class Target>
[[nodiscard, gnu::always_inline]] inline used_resource use(const Object& object, Target& target) {
    used_resource found = resource_of(object, target);
    if (found.used != nullptr) target.take(*found.used, found.viewed);
    return found;
}

/// What every `used_on` does. The work is not ours, so it may come before this or after it.
void use_unseen(resource* used, timeline& line, std::source_location where);

/// Makes the stream of `op` wait for the work so far on every other stream that has used `memory`.
void follow_users(const stream_operation& op, resource& memory);

/// The transfers of `memory` that `op` could spoil; null if there are none. A capture runs nothing.
inline busy_ranges* transfers_beside(const resource* memory, const stream_operation& op) noexcept {
    return memory != nullptr && !op.capturing() ? memory->transfers() : nullptr;
}

/// Throws if writing `bytes` at `start`, in `memory`, would spoil one.
void refuse_overwriting(const resource* memory, CUdeviceptr start, std::size_t bytes,
                        const stream_operation& op);

}  // namespace cudrive::inline v2::detail

#if CUDRIVE_DEFINITIONS

namespace cudrive::inline v2::detail {

CUDRIVE_OUT_OF_LINE void use_unseen(resource* used, timeline& line, std::source_location where) {
    const call_site site{"noting a use on a stream", line.context().ordinal(), where};
    line.context().status().require_intact(site);
    if (used == nullptr) return;
    if (line.per_thread() || !marks().in_driver_callback) {
        stream_operation op{line, site.doing, where, batch_place::beside};
        op.take(*used, false);
        if (op.capturing()) return;  // the graph keeps it, for whichever stream launches that
    }
    used->uses().add_unseen(line);
}

CUDRIVE_OUT_OF_LINE void follow_users(const stream_operation& op, resource& memory) {
    const relaxed_capture relaxed;
    for (const ref<timeline>& line : memory.uses().all()) {
        if (line.get() == &op.line()) continue;
        line->held.submit();
        const stream_clock::point end = line->now();
        const std::optional<marker> placed = line->mark_beside_capture(op);
        if (!placed)
            op.refuse(std::errc::operation_not_supported,
                      "a stream that used it is being captured");
        if (!line->finished()) op.line().wait_for(*placed, op);
        op.line().follow(end);
    }
}

CUDRIVE_OUT_OF_LINE void refuse_overwriting(const resource* memory, CUdeviceptr start,
                                            std::size_t bytes, const stream_operation& op) {
    busy_ranges* busy = transfers_beside(memory, op);
    if (busy == nullptr) return;
    busy->refuse_overwriting(
        [&](const auto& moved) {
            return start < moved.start + moved.bytes && moved.start < start + bytes;
        },
        op);
}

}  // namespace cudrive::inline v2::detail

#endif
