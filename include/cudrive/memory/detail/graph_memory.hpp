/// Device memory that is a node of a graph. Its address is fixed at once, and each launch of the
/// graph allocates it anew.
#pragma once

#include <cudrive/core/error_handler.hpp>
#include <cudrive/core/immortal.hpp>
#include <cudrive/driver/address.hpp>
#include <cudrive/lifetime/marker.hpp>
#include <cudrive/lifetime/resource.hpp>
#include <cudrive/lifetime/stream_operation.hpp>
#include <cudrive/memory/detail/memory_block.hpp>
#include <cudrive/memory/detail/pool_ref.hpp>
#include <cudrive/memory/detail/stranded_memory.hpp>

#include <cuda.h>

#include <atomic>
#include <cstddef>
#include <map>
#include <mutex>
#include <system_error>

namespace cudrive::inline v2::detail {

/// What the graph keeps of such a node. It frees what the last launch leaves behind.
class graph_allocation final : public resource {
public:
    explicit graph_allocation(context_state& home)
        : resource{home, release_mode::at_once}, context_{&home} {}

    void set_address(CUdeviceptr address) {
        const std::scoped_lock lock{owners().mutex};
        owners().by_address[address] = this;
        address_ = address;
    }

    /// Says that its own graph frees it.
    void freed_by_node() noexcept { freed_.store(true); }

    void used_unseen() noexcept override { used_unseen_.store(true); }

private:
    // Once its graph is gone, an address that no launch left allocated may go to another graph.
    struct owner_table {
        std::mutex mutex;
        std::map<CUdeviceptr, const graph_allocation*> by_address;
    };

    static owner_table& owners() {
        static immortal<owner_table> table;
        return *table;
    }

    bool give_up_address() noexcept {
        const std::scoped_lock lock{owners().mutex};
        const auto found = owners().by_address.find(address_);
        if (found == owners().by_address.end() || found->second != this) return false;
        owners().by_address.erase(found);
        return true;
    }

    [[nodiscard]] bool may_be_allocated() noexcept {
        return !freed_.load() && (uses().first() != nullptr || used_unseen_.load());
    }

    readiness poll() noexcept override {
        if (may_be_allocated() && was_reset() && !can_free_stranded(*context_->device))
            return readiness::postponed;
        return resource::poll();
    }

    void release() override {
        if (!give_up_address() || !may_be_allocated()) return;
        if (was_reset()) return free_stranded(*context_->device, address_);
        const operation op{*context_, "freeing a graph's memory"};
        const CUresult result = try_call(cu::MemFreeAsync, address_, context_->private_stream(op));
        if (result != CUDA_ERROR_INVALID_VALUE) op.check(cu::MemFreeAsync, result);  // not there
    }

    context_state* context_;
    CUdeviceptr address_ = 0;
    std::atomic<bool> freed_{false};
    std::atomic<bool> used_unseen_{false};
};

/// The body of a buffer that is made under capture. Its own capture keeps only the allocation, so
/// that dropping the buffer in there adds the node that frees it.
class captured_block final : public memory_block {
public:
    captured_block(stream_operation& op, std::size_t bytes, const pool_ref& pool)
        : memory_block{op} {
        local_to = op.capture().capture();
        if (pool.shareable()) {
            op.refuse(std::errc::operation_not_supported,
                      "the stream is being captured, and a graph's memory cannot be shareable");
        }
        depend_on(make_ref<graph_allocation>(op.context()));
        op.take(allocation(), true);
        const relaxed_capture relaxed;
        CUdeviceptr address = 0;
        op.call(cu::MemAllocFromPoolAsync, &address, bytes, pool->handle(op), op.stream());
        allocation().set_address(address);
        data = to_pointer(address);
    }

private:
    [[nodiscard]] graph_allocation& allocation() const noexcept {
        return static_cast<graph_allocation&>(*dependency());
    }

    void dispose() noexcept override {
        if (!freed_ && callable()) reporting_errors([this] { add_free_node(); });
        resource::dispose();
    }

    readiness poll() noexcept override { return freed_ ? readiness::ready : resource::poll(); }

    // It follows all the streams that used it, each marked in its own context.
    void add_free_node() {
        const auto op = operation::inside(home().context(), "freeing device memory");
        if (home().capture_id(op) != local_to) return;
        for (const ref<timeline>& line : uses().all()) {
            if (line.get() == &home() || line->capture_id(op) != local_to) continue;
            const marker end{line->context(), line->handle(), op};
            home().wait_for(end.handle(), /*capturing=*/true, op);
        }
        op.call(cu::MemFreeAsync, device_address(data), home().handle());
        allocation().freed_by_node();
        freed_ = true;
    }

    bool freed_ = false;
};

}  // namespace cudrive::inline v2::detail
