/// The kinds of `memory_block`.
#pragma once

#include <cudrive/core/error_handler.hpp>
#include <cudrive/driver/address.hpp>
#include <cudrive/lifetime/stream_operation.hpp>
#include <cudrive/memory/detail/memory_block.hpp>
#include <cudrive/memory/detail/pinned_store.hpp>
#include <cudrive/memory/detail/pool_ref.hpp>
#include <cudrive/memory/detail/stranded_memory.hpp>

#include <cuda.h>

#include <cstddef>
#include <exception>
#include <memory>
#include <mutex>
#include <new>
#include <source_location>
#include <utility>

namespace cudrive::inline v2::detail {

/// From the context's cache.
class pinned_block : public memory_block {
public:
    pinned_block(const stream_operation& op, std::size_t bytes)
        : memory_block{op}, store_{&pinned_store::of(op.context())} {
        data = store_->allocate(bytes, op);
    }

    [[nodiscard]] bool is_pinned() const noexcept final { return true; }

private:
    void release() final { store_->recycle(data); }

    pinned_store* store_;
};

/// Memory that is in no pool of ours. The call that gives it back waits for running kernels.
class standalone_block : public memory_block {
public:
    using closer = api::entry_point<CUresult(CUdeviceptr)>;

    /// `open(op)` gives the address.
    template <class Open>
    standalone_block(const stream_operation& op, std::size_t bytes, const closer& close, Open open)
        : memory_block{op, release_mode::stalling}, close_{&close} {
        held_bytes = bytes;
        data = to_pointer(open(operation{op.context(), op.doing, op.where}));
    }

protected:
    void release() override {
        operation{home().context(), "freeing memory"}.call(*close_, device_address(data));
    }

private:
    const closer* close_;
};

/// From a pool, in the order of its home.
class pool_block final : public memory_block {
public:
    pool_block(const stream_operation& op, std::size_t bytes, pool_ref pool)
        : memory_block{op}, pool_{std::move(pool)}, bytes_{bytes} {
        if (!op.line().owed.empty())
            op.line().catch_up(op);  // it may get the memory of those frees
        data = pool_.allocate(bytes, op.line(), op);
        if (pool_.shareable()) {
            shared = sharing::by_pool;
        } else {
            allocated_in_stream_order();
        }
    }

    [[nodiscard]] const device_state* pool_device() const noexcept override { return pool_.device; }

private:
    struct owed_free {
        bool made = false;
        std::exception_ptr failure;
    };

    // The usual case takes no event and no wait: memory that only its home has used.
    [[gnu::flatten]] void dispose() noexcept override {
        if (left_to_batch()) return;
        if (!callable() || pool_.shareable() || !uses().only_at_home()) return dispose_later();
        stream_lock::guard entered = home().enter_at_once();
        if (!entered) return dispose_when_able();
        reporting_errors([&] {
            const relaxed_capture relaxed;
            const scope_exit refund{[&] { pool_->budget.refund(data, bytes_, home()); }};
            const stream_lock::guard until_freed = std::move(entered);
            pool_.free(data, home().context(), home().handle(), freeing());
        });
        destroy();
    }

    // If another thread is in the way, the free still takes its turn in the stream, or a loop that
    // is far ahead of the GPU would get new memory each time. This lasts until that has happened.
    [[gnu::noinline]] void dispose_when_able() noexcept {
        if (home().depth.crowded() && !home().in_our_capture()) {
            try {
                auto outcome = std::make_shared<owed_free>();
                home().owed.add([pool = pool_, memory = data, line = &home(), site = freeing(),
                                 outcome]() noexcept {
                    outcome->made = true;
                    try {
                        const relaxed_capture relaxed;
                        pool.free(memory, line->context(), line->handle(), site);
                    } catch (...) {
                        outcome->failure = std::current_exception();
                    }
                });
                owed_free_ = std::move(outcome);
                const relaxed_capture relaxed;
                pool_->budget.refund(data, bytes_, home());
            } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): `release` frees it
            }
        }
        dispose_later();
    }

    [[gnu::noinline]] void dispose_later() noexcept { resource::dispose(); }

    // A shareable pool frees in a stream of its own, which may be another device's.
    [[nodiscard]] bool stranded() const noexcept {
        return was_reset() || (pool_.shareable() && pool_.owner->own_status->was_reset());
    }

    readiness poll() noexcept override {
        if (stranded() && !can_free_stranded(*pool_.device)) return readiness::postponed;
        return memory_block::poll();
    }

    void release() override {
        if (stranded() && !(owed_free_ && owed_free_->made)) {
            const scope_exit refund{[&] { pool_->budget.refund(owed_free_ ? 0 : bytes_); }};
            return free_stranded(*pool_.device, device_address(data));
        }
        if (owed_free_ && owed_free_->failure) std::rethrow_exception(owed_free_->failure);
        if (owed_free_) return;
        const scope_exit refund{[&] { pool_->budget.refund(bytes_); }};
        context_state& context = home().context();
        CUstream idle = context.private_stream(freeing());
        pool_.free(data, context, idle, freeing());
        if (pool_->budget.limited())
            freeing().call(cu::StreamSynchronize, idle);  // which collects it
    }

    call_site freeing() noexcept {
        return {"freeing device memory", home().context().ordinal(),
                std::source_location::current()};
    }

    pool_ref pool_;
    std::size_t bytes_;
    std::shared_ptr<owed_free> owed_free_;  // if its home is to make it
};

}  // namespace cudrive::inline v2::detail
