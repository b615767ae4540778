/// What a transfer is to move, and how it holds that memory.
#pragma once

#include <cudrive/core/access.hpp>
#include <cudrive/core/immovable.hpp>
#include <cudrive/core/process.hpp>
#include <cudrive/driver/address.hpp>
#include <cudrive/gpu/context.hpp>
#include <cudrive/gpu/stream.hpp>
#include <cudrive/lifetime/use.hpp>
#include <cudrive/memory/memory_concepts.hpp>

#include <cstddef>
#include <cstdint>
#include <iterator>
#include <source_location>
#include <utility>

namespace cudrive::inline v2::detail {

/// One transfer between the device and the host's memory or a file.
struct transfer_plan {
    /// Begins a helper's part in it.
    operation begin() const {
        return {*access::state(home), uploading ? "uploading" : "downloading", where};
    }

    /// Whether its memory can end under it. Each piece must then count as a use.
    [[nodiscard]] bool revocable() const noexcept {
        return memory.used != nullptr && memory.used->revocable();
    }

    /// Runs `move`, whose work is on `lane` or is done when it returns.
    template <class Move>
    void move_on(const stream& lane, Move move) const {
        stream_operation op{timeline_of(lane), uploading ? "uploading" : "downloading", where};
        if (revocable()) op.take(*memory.used, true);
        move(op);
    }

    context home;
    used_resource memory;
    std::byte* on_device;
    std::size_t bytes;
    std::uint64_t file_offset;  ///< 0 for memory
    bool uploading;
    std::source_location where;
};

/// Where `memory` begins. A transfer writes only to the side that its caller has as writable.
template <class Memory>
std::byte* first_byte(Memory& memory) noexcept {
    return const_cast<std::byte*>(reinterpret_cast<const std::byte*>(std::data(memory)));
}

template <class Memory>
transfer_plan plan_transfer(const stream& on, Memory& memory, std::uint64_t file_offset,
                            bool uploading, const call_site& site) {
    // Several helpers make streams, and a green context can be current on only one of them.
    const context_state& own = timeline_of(on).context();
    return {own.handle() == own.root() ? on.context() : context{on.device(), site.where},
            keep_resource(memory, site),
            first_byte(memory),
            memory.size() * sizeof(element_of<Memory>),
            file_offset,
            uploading,
            site.where};
}

/// Keeps some memory, and has copies and fills leave these of its bytes alone meanwhile.
class moving_bytes : immovable {
public:
    moving_bytes(used_resource memory, const std::byte* first, std::size_t bytes)
        : memory_{bytes > 0 ? std::move(memory.held) : ref<resource>{}},
          range_{device_address(first), bytes} {
        if (memory_) memory_->track_transfers().add(range_);
    }

    ~moving_bytes() {
        if (memory_ && !process::self().threads_lost()) memory_->transfers()->remove(range_);
    }

private:
    ref<resource> memory_;
    busy_ranges::range range_;
};

/// A transfer that has been awaited. It takes over its plan, so that the memory is let go of when
/// the transfer ends, however long its task is kept.
struct running_transfer {
    running_transfer(const stream& on, transfer_plan planned)
        : plan{std::move(planned)}, moving{plan.memory, plan.on_device, plan.bytes} {
        stream_operation op{timeline_of(on), "starting a transfer", plan.where};
        op.refuse_capture();
        if (plan.memory.used != nullptr)
            plan.memory.used->prepare_for(op.line(), /*note=*/false, op);
    }

    transfer_plan plan;
    moving_bytes moving;
};

}  // namespace cudrive::inline v2::detail
