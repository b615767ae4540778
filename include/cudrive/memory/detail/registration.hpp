#pragma once

#include <cudrive/driver/feature.hpp>
#include <cudrive/driver/operation.hpp>
#include <cudrive/gpu/detail/stream_uses.hpp>
#include <cudrive/lifetime/release_queue.hpp>
#include <cudrive/memory/detail/slow_release.hpp>

#include <cuda.h>

#include <atomic>
#include <cstddef>
#include <memory>
#include <source_location>
#include <span>
#include <utility>

namespace cudrive::inline v2::detail {

inline constexpr feature registered_host_memory{
    "using registered memory at its host address",
    CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM};

/// A range of the program's own memory that the driver has pinned.
class registration final : public release_job {
public:
    struct retire {
        void operator()(registration* dropped) const noexcept {
            release_slowly(*dropped->context_->device, dropped->uses, owned_job{dropped});
        }
    };

    /// Keeps `owner` for as long as the driver has the memory.
    registration(context_state& home, std::span<const std::byte> memory, bool read_only,
                 std::shared_ptr<void> owner, std::source_location where)
        : context_{&home}, start_{const_cast<std::byte*>(memory.data())} {
        const operation op{home, "registering host memory", where};
        const unsigned flags = flags_for(read_only, op);
        auto share = std::make_unique<owner_share>();
        share->owner = std::move(owner);
        CUresult result = try_call(cu::MemHostRegister, start_, memory.size(), flags);
        if (result == CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED) {
            release_queues::of(*home.device)
                .drain(where);  // a dropped registration may have yet to end
            result = try_call(cu::MemHostRegister, start_, memory.size(), flags);
        }
        if (result != CUDA_SUCCESS) {
            op.fail(cu::MemHostRegister, result, " (", memory.size(), " bytes)");
        }
        share_ = share.release();
    }

    // Unless it has ended, the memory is kept for good: the GPU might write to whatever took its
    // place. It goes on a list, so that leak checkers can tell that this is meant.
    ~registration() override {
        static constinit std::atomic<owner_share*> kept{nullptr};
        if (share_ != nullptr) share_->next = kept.exchange(share_);
    }

    [[nodiscard]] context_state& context() const noexcept { return *context_; }

    void release() override {
        const call_site site{"unregistering host memory", context_->ordinal(),
                             std::source_location::current()};
        const context_guard current{context_->root(), site};
        site.call(cu::MemHostUnregister, start_);
        delete std::exchange(share_, nullptr);
    }

    stream_uses uses;

private:
    struct owner_share {
        std::shared_ptr<void> owner;
        owner_share* next = nullptr;
    };

    [[nodiscard]] unsigned flags_for(bool read_only, const call_site& site) const {
        const CUdevice device = context_->device->handle;
        registered_host_memory.require(device, site);
        int can_protect = 0;
        site.call(cu::DeviceGetAttribute, &can_protect,
                  CU_DEVICE_ATTRIBUTE_READ_ONLY_HOST_REGISTER_SUPPORTED, device);
        constexpr unsigned usual = CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP;
        // Without this flag, only pages that the host can write may be registered.
        return read_only && can_protect != 0 ? usual | CU_MEMHOSTREGISTER_READ_ONLY : usual;
    }

    context_state* context_;
    void* start_;
    owner_share* share_ = nullptr;
};

}  // namespace cudrive::inline v2::detail
