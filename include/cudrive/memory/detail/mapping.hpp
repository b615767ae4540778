#pragma once

#include <cudrive/core/error_handler.hpp>
#include <cudrive/core/scope_guard.hpp>
#include <cudrive/driver/operation.hpp>
#include <cudrive/lifetime/resource.hpp>
#include <cudrive/memory/detail/granules.hpp>
#include <cudrive/memory/detail/pool_access.hpp>
#include <cudrive/memory/detail/reservation.hpp>
#include <cudrive/memory/physical_memory.hpp>

#include <cuda.h>

#include <cstddef>
#include <source_location>
#include <system_error>
#include <utility>
#include <vector>

namespace cudrive::inline v2::detail {

/// Pieces of physical memory, mapped end to end and unmapped together.
class mapping final : public resource {
public:
    /// No pieces yet. The range's device may read and write those to come.
    mapping(const ref<reservation>& range, std::size_t offset, std::source_location where)
        : resource{*range->context->device, release_mode::slow},
          range_{range},
          offset_{offset},
          access_{{location_of(context().device->handle), CU_MEM_ACCESS_FLAGS_PROT_READWRITE}} {
        if (offset % range->granule != 0) {
            operation{context(), "mapping memory", where}.refuse(
                std::errc::invalid_argument, "the offset ", offset,
                " is not a multiple of the granularity, ", range->granule);
        }
    }

    [[nodiscard]] context_state& context() const noexcept { return *range_->context; }
    [[nodiscard]] CUdeviceptr start() const noexcept { return range_->start + offset_; }
    [[nodiscard]] std::size_t bytes() const noexcept { return bytes_; }

    /// Its cost does not depend on what is mapped already, and a failure changes nothing.
    void append(const physical_memory& memory, std::source_location where) {
        const virtual_operation op{context(), "mapping memory", where};
        const piece added{offset_ + bytes_, memory.size_bytes()};
        const CUdeviceptr address = range_->start + added.offset;
        range_->claim(added.offset, added.bytes, op);
        bool mapped = false;
        const scope_fail undo{[&] {
            if (!mapped || cu::MemUnmap(address, added.bytes) == CUDA_SUCCESS) {
                range_->vacate(added.offset);
            }
        }};
        op.call(cu::MemMap, address, added.bytes, 0, memory.native(), 0);
        mapped = true;
        if (!access_.empty()) {
            op.call(cu::MemSetAccess, address, added.bytes, access_.data(), access_.size());
        }
        pieces_.push_back(added);
        bytes_ += added.bytes;
    }

    void set_access(CUdevice device, CUmemAccess_flags flags, std::source_location where) {
        const virtual_operation op{context(), "setting access to mapped memory", where};
        const CUmemAccessDesc changed{location_of(device), flags};
        std::vector<CUmemAccessDesc> rules = access_;
        std::erase_if(rules, [&](const auto& each) { return each.location.id == device; });
        if (flags != CU_MEM_ACCESS_FLAGS_PROT_NONE) rules.push_back(changed);
        if (bytes_ > 0) op.call(cu::MemSetAccess, start(), bytes_, &changed, 1);
        access_ = std::move(rules);
    }

    void disown() noexcept override {
        if (context().status().intact()) {
            for (const piece& each : pieces_) range_->abandon(each.offset);
        }
        resource::disown();
    }

    void release() override {
        const virtual_operation op{context(), "unmapping memory"};
        for (const piece& each : pieces_) {
            reporting_errors([&] {
                op.call(cu::MemUnmap, range_->start + each.offset, each.bytes);
                range_->vacate(each.offset);
            });
        }
    }

private:
    struct piece {
        std::size_t offset;
        std::size_t bytes;
    };

    ref<reservation> range_;
    std::size_t offset_;
    std::size_t bytes_ = 0;
    std::vector<piece> pieces_;
    std::vector<CUmemAccessDesc> access_;
};

}  // namespace cudrive::inline v2::detail
