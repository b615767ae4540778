/// Hints on where managed memory should be. They change speed, and never results.
#pragma once

#include <cudrive/core/access.hpp>
#include <cudrive/driver/address.hpp>
#include <cudrive/driver/feature.hpp>
#include <cudrive/gpu/context.hpp>
#include <cudrive/gpu/device.hpp>
#include <cudrive/gpu/stream.hpp>
#include <cudrive/lifetime/use.hpp>
#include <cudrive/memory/managed_buffer.hpp>
#include <cudrive/memory/memory_concepts.hpp>

#include <cuda.h>

#include <concepts>
#include <source_location>

namespace cudrive::inline v2 {

namespace detail {

// CUDA 13 gives these names to forms that older drivers lack.
inline void require_migration(CUdevice place, const call_site& site) {
    constexpr feature migration{"concurrent access to managed memory",
                                CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS};
    if (place != CU_DEVICE_CPU) migration.require(place, site);
}

}  // namespace detail

/// A `managed_buffer` or a `managed_span`.
template <class Memory>
concept managed_memory =
    gpu_memory<Memory> &&
    std::convertible_to<const Memory&, managed_span<const typename Memory::value_type>>;

/// A GPU or the host, as a place for managed memory.
class processor {
public:
    /// Wherever a processor is wanted, a device will do.
    processor(const device& gpu) noexcept : id_{gpu.native()} {}  // NOLINT(*-explicit-*)

    /// The CPUs and their memory.
    [[nodiscard]] static constexpr processor host() noexcept { return {}; }

    /// The device's handle, or `CU_DEVICE_CPU`.
    [[nodiscard]] constexpr CUdevice native() const noexcept { return id_; }

    /// Whether both are the same.
    friend bool operator==(processor, processor) = default;

private:
    processor() = default;

    CUdevice id_ = CU_DEVICE_CPU;
};

/// One thing to tell `advise`. It holds until it is taken back.
class advice {
public:
    /// Each reader may have a copy of its own, which makes writing slow.
    [[nodiscard]] static advice read_mostly(bool holds = true) noexcept {
        return {holds ? CU_MEM_ADVISE_SET_READ_MOSTLY : CU_MEM_ADVISE_UNSET_READ_MOSTLY};
    }

    /// Once it is at `place` it stays, if others can reach it there. Nothing moves now.
    [[nodiscard]] static advice preferred_location(processor place) noexcept {
        return {CU_MEM_ADVISE_SET_PREFERRED_LOCATION, place};
    }

    /// Takes that back.
    [[nodiscard]] static advice no_preferred_location() noexcept {
        return {CU_MEM_ADVISE_UNSET_PREFERRED_LOCATION};
    }

    /// Keeps it mapped for `user` wherever that is possible, so that touching it is no page fault.
    [[nodiscard]] static advice accessed_by(processor user, bool holds = true) noexcept {
        return {holds ? CU_MEM_ADVISE_SET_ACCESSED_BY : CU_MEM_ADVISE_UNSET_ACCESSED_BY, user};
    }

private:
    friend detail::access;

    struct parts {
        CUmem_advise what;
        processor about;
    };

    advice(CUmem_advise what, processor about = processor::host()) noexcept : state_{what, about} {}

    parts state_;
};

/// Tells the driver how `memory` will be used. It takes effect at once, on whole pages, and for
/// every device: `through` is only the context that makes the call.
template <managed_memory Memory>
void advise(const context& through, const Memory& memory, advice hint,
            std::source_location where = std::source_location::current()) {
    const auto op = detail::operation::inside(*detail::access::state(through),
                                              "advising on managed memory", where);
    const auto [what, about] = detail::access::state(hint);
    detail::require_migration(about.native(), op);
    if (memory.empty()) return;
    const detail::used_resource held = detail::valid_resource_of(memory, op);
    op.call(detail::cu::MemAdvise, detail::device_address(memory.data()), memory.size_bytes(), what,
            about.native());
}

/// Queues the move of `memory`, in whole pages, to a device or to `processor::host()`. That is
/// faster than the page faults that it spares. It cannot be captured.
template <managed_memory Memory>
void prefetch(const stream& on, const Memory& memory, processor to,
              std::source_location where = std::source_location::current()) {
    detail::stream_operation op{detail::timeline_of(on), "prefetching managed memory", where};
    op.refuse_capture();
    detail::require_migration(on.device().native(), op);
    detail::require_migration(to.native(), op);
    if (memory.empty()) return;
    const detail::used_resource held = detail::use(memory, op);
    op.enter_context();
    const detail::relaxed_capture relaxed;
    op.enqueue(detail::cu::MemPrefetchAsync, detail::device_address(memory.data()),
               memory.size_bytes(), to.native(), op.stream());
}

/// The same, to the stream's own device.
template <managed_memory Memory>
void prefetch(const stream& on, const Memory& memory,
              std::source_location where = std::source_location::current()) {
    prefetch(on, memory, on.device(), where);
}

}  // namespace cudrive::inline v2
