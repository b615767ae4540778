#pragma once

#include <cudrive/core/error_handler.hpp>
#include <cudrive/core/scope_guard.hpp>
#include <cudrive/driver/extension.hpp>
#include <cudrive/driver/operation.hpp>
#include <cudrive/lifetime/resource.hpp>
#include <cudrive/memory/memory_stats.hpp>

#include <cuda.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <mutex>
#include <system_error>
#include <utility>

namespace cudrive::inline v2::detail {

/// One context's pinned host memory. Blocks are kept for reuse, because freeing one waits for all
/// running kernels, and holds up every launch meanwhile.
class pinned_store final : public extension {
public:
    explicit pinned_store(context_state& home)
        : context_{&home}, releases_{&release_queue::of(*home.device)} {}

    static pinned_store& of(context_state& home) { return home.pinned.get<pinned_store>(home); }

    void* allocate(std::size_t bytes, const call_site& site) {
        const size_class size{bytes};
        for (bool last_try = false;; last_try = true) {
            if (void* kept = reuse(size)) return kept;
            if (charge(size.bytes)) {
                if (void* fresh = from_driver(size.bytes, last_try, site)) return fresh;
                trim(0);
                releases_->sweep(/*slow_too=*/true);
            } else if (last_try) {
                const memory_stats now = stats();
                site.refuse(std::errc::not_enough_memory, size.bytes, " bytes, with ", now.used,
                            " in use, would pass the pinned cache's limit of ", now.limit);
            }
            releases_->sweep();  // dropped buffers may be free to go by now
        }
    }

    /// Takes back a block that no stream uses any more.
    void recycle(void* memory, std::size_t bytes) {
        const size_class size{bytes};
        {
            const std::scoped_lock lock{mutex_};
            block*& list = kept_[size.index];
            list = ::new (memory) block{.next = list, .bytes = size.bytes};
            stats_.used -= size.bytes;
        }
        keep_within_limit();
    }

    /// Lets go of idle blocks, the largest first, until at most `keep` bytes are reserved.
    void trim(std::size_t keep) {
        if (stats().reserved <= keep) return;
        const ref<eviction> leaving = make_ref<eviction>(*context_);
        const std::scoped_lock lock{mutex_};
        for (std::size_t size = kept_.size(); size-- > 0;) {
            block*& list = kept_[size];
            while (list != nullptr && stats_.reserved > keep) {
                block* evicted = std::exchange(list, list->next);
                stats_.reserved -= evicted->bytes;
                evicted->next = std::exchange(leaving->blocks, evicted);
            }
        }
    }

    void set_limit(std::size_t bytes) {
        {
            const std::scoped_lock lock{mutex_};
            stats_.limit = bytes;
        }
        keep_within_limit();
    }

    memory_stats stats() {
        const std::scoped_lock lock{mutex_};
        return stats_;
    }

    void retire() noexcept override {
        for (block*& list : kept_) {
            while (list != nullptr) cu::MemFreeHost(std::exchange(list, list->next));
        }
    }

private:
    /// What an idle block holds.
    struct block {
        block* next;
        std::size_t bytes;
    };

    /// Four sizes to each doubling, so that less than a fifth of a block is wasted.
    struct size_class {
        explicit size_class(std::size_t wanted) noexcept {
            const std::size_t last_byte = std::max(wanted, std::size_t{256}) - 1;
            const auto shift = static_cast<std::size_t>(std::bit_width(last_byte)) - 3;
            const std::size_t steps = (last_byte >> shift) + 1;  // 5 to 8
            bytes = steps << shift;
            index = (4 * shift) + steps - 5;
        }
        std::size_t bytes;
        std::size_t index;
    };

    struct eviction final : resource {
        explicit eviction(const context_state& owner)
            : resource{*owner.device, release_mode::slow}, context{&owner} {}

        void release() override {
            const operation op{*context, "freeing pinned memory"};
            while (blocks != nullptr) {
                block* freed = std::exchange(blocks, blocks->next);
                reporting_errors([&] { op.call(cu::MemFreeHost, freed); });
            }
        }

        const context_state* context;
        block* blocks = nullptr;
    };

    void* reuse(size_class size) noexcept {
        const std::scoped_lock lock{mutex_};
        block*& list = kept_[size.index];
        if (list == nullptr) return nullptr;
        stats_.used += size.bytes;
        return std::exchange(list, list->next);
    }

    bool charge(std::size_t bytes) noexcept {
        const std::scoped_lock lock{mutex_};
        if (stats_.used > stats_.limit || bytes > stats_.limit - stats_.used) return false;
        stats_.used += bytes;
        stats_.reserved += bytes;
        return true;
    }

    void refund(std::size_t bytes) noexcept {
        const std::scoped_lock lock{mutex_};
        stats_.used -= bytes;
        stats_.reserved -= bytes;
    }

    void keep_within_limit() { trim(stats().limit); }

    // Allocates what has been charged. Null, before the last try, if memory ran out.
    void* from_driver(std::size_t bytes, bool last_try, const call_site& site) {
        void* memory = nullptr;
        const scope_exit settle{[&] {
            if (memory == nullptr) refund(bytes);
        }};
        keep_within_limit();
        const operation op{*context_, site.doing, site.where};
        void* made = nullptr;
        const CUresult result = try_call(cu::MemHostAlloc, &made, bytes,
                                         CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP);
        if (result == CUDA_SUCCESS) return memory = made;
        if (!last_try && result == CUDA_ERROR_OUT_OF_MEMORY) return nullptr;
        op.fail(cu::MemHostAlloc, result, " (", bytes, " bytes)");
    }

    const context_state* context_;
    release_queue* releases_;

    std::mutex mutex_;
    std::array<block*, 256> kept_{};
    memory_stats stats_;
};

}  // namespace cudrive::inline v2::detail
