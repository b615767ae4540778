#pragma once

#include <cudrive/core/error_handler.hpp>
#include <cudrive/driver/feature.hpp>
#include <cudrive/driver/operation.hpp>
#include <cudrive/lifetime/release_queue.hpp>
#include <cudrive/lifetime/resource.hpp>
#include <cudrive/lifetime/stream_table.hpp>

#include <cuda.h>

#include <atomic>
#include <cstddef>
#include <memory>
#include <source_location>
#include <span>
#include <system_error>
#include <utility>

namespace cudrive::inline v2::detail {

inline constexpr feature registered_host_memory{
    "using registered memory at its host address",
    CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM};

/// A range of the program's own memory that the driver has pinned.
class registration final : public resource {
public:
    /// Keeps `owner` for as long as the driver has the memory. With none, the memory may go as soon
    /// as this is disowned.
    registration(context_state& home, std::span<const std::byte> memory, bool read_only,
                 std::shared_ptr<void> owner, std::source_location where)
        : resource{home, release_mode::stalling},
          context_{&home},
          start_{const_cast<std::byte*>(memory.data())} {
        make_revocable();
        held_bytes = memory.size();
        const operation op{home, "registering host memory", where};
        const unsigned flags = flags_for(read_only, op);
        auto share = std::make_unique<owner_share>();
        share->owner = std::move(owner);
        CUresult result = try_call(cu::MemHostRegister, start_, memory.size(), flags);
        if (result == CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED) {
            // A dropped registration may have yet to end.
            release_queue::of(*home.device).drain(where);
            result = try_call(cu::MemHostRegister, start_, memory.size(), flags);
        }
        if (result != CUDA_SUCCESS)
            op.fail(cu::MemHostRegister, result, " (", memory.size(), " bytes)");
        share_ = share.release();
    }

    // Unless it has ended, the memory is kept for good: the GPU might write to whatever took its
    // place. It goes on a list, so that leak checkers can tell that this is meant.
    ~registration() override {
        static constinit std::atomic<owner_share*> kept{nullptr};
        if (share_ != nullptr) share_->next = kept.exchange(share_);
    }

    /// Blocks until the work that uses it is done, and ends it, whoever else has a share.
    void end(bool despite_captures, std::source_location where = std::source_location::current()) {
        const operation op{*context_, "unregistering host memory", where};
        revoke();
        stream_table::of(*context_).submit_batches();
        // Unregistering itself waits for all the work in its context, that before a capture too.
        if (!wait_for_uses(op) && !despite_captures) {
            op.refuse(std::errc::device_or_resource_busy,
                      "a stream that used it is being captured");
        }
        unregister(op);
    }

    [[nodiscard]] bool is_pinned() const noexcept override { return true; }

    void disown() noexcept override {
        if (share_ != nullptr && !share_->owner) {
            revoke();
            if (callable()) reporting_errors([this] { end(true); });
        }
        resource::disown();
    }

private:
    struct owner_share {
        std::shared_ptr<void> owner;
        owner_share* next = nullptr;
    };

    void release() override {
        if (was_reset()) delete std::exchange(share_, nullptr);  // which has unregistered it
        if (share_ != nullptr) unregister(operation{*context_, "unregistering host memory"});
    }

    void unregister(const call_site& site) {
        site.call(cu::MemHostUnregister, start_);
        delete std::exchange(share_, nullptr);
        held_bytes = 0;
    }

    [[nodiscard]] unsigned flags_for(bool read_only, const call_site& site) const {
        const CUdevice device = context_->device->handle;
        registered_host_memory.require(device, site);
        const int can_protect =
            attribute_of(device, CU_DEVICE_ATTRIBUTE_READ_ONLY_HOST_REGISTER_SUPPORTED, site);
        constexpr unsigned usual = CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP;
        // Without this flag, only pages that the host can write may be registered.
        return read_only && can_protect != 0 ? usual | CU_MEMHOSTREGISTER_READ_ONLY : usual;
    }

    context_state* context_;
    void* start_;
    owner_share* share_ = nullptr;  // null once it has ended
};

}  // namespace cudrive::inline v2::detail
