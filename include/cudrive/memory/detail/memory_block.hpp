#pragma once

#include <cudrive/core/error_handler.hpp>
#include <cudrive/driver/address.hpp>
#include <cudrive/lifetime/resource.hpp>
#include <cudrive/lifetime/stream_operation.hpp>
#include <cudrive/memory/detail/pinned_store.hpp>
#include <cudrive/memory/detail/pool_ref.hpp>

#include <cuda.h>

#include <cstddef>
#include <cstdint>
#include <mutex>
#include <source_location>
#include <utility>

namespace cudrive::inline v2::detail {

/// The memory of one buffer, whose home is the stream that it was made on. On its own it is the
/// body of an empty buffer; each source of memory derives from it.
class memory_block : public resource {
public:
    explicit memory_block(const stream_operation& op, release_mode how = release_mode::at_once)
        : resource{*op.context().device, how} {
        uses().set_home(op.line());
    }

    [[nodiscard]] timeline& home() noexcept { return *uses().first(); }

    /// How another process can open it, if at all.
    enum class sharing : std::uint8_t { none, by_handle, by_pool };

    void* data = nullptr;
    sharing shared = sharing::none;
};

/// From the context's cache.
class pinned_block final : public memory_block {
public:
    pinned_block(const stream_operation& op, std::size_t bytes)
        : memory_block{op}, store_{&pinned_store::of(op.context())}, bytes_{bytes} {
        data = store_->allocate(bytes, op);
    }

private:
    void release() override { store_->recycle(data, bytes_); }

    pinned_store* store_;
    std::size_t bytes_;
};

/// Memory that is in no pool of ours. The call that gives it back may wait for running kernels.
class standalone_block : public memory_block {
public:
    using closer = api::entry_point<CUresult(CUdeviceptr)>;

    /// `open(op)` gives the address.
    template <class Open>
    standalone_block(const stream_operation& op, const closer& close, Open open)
        : memory_block{op, release_mode::slow}, close_{&close} {
        data = to_pointer(open(operation{op.context(), op.doing, op.where}));
    }

private:
    void release() final {
        operation{home().context(), "freeing memory"}.call(*close_, device_address(data));
    }

    const closer* close_;
};

/// From a pool, in the order of its home.
class pool_block final : public memory_block {
public:
    pool_block(const stream_operation& op, std::size_t bytes, pool_ref pool)
        : memory_block{op}, pool_{std::move(pool)}, bytes_{bytes} {
        data = pool_.allocate(bytes, op.stream(), op);
        if (pool_.shareable()) {
            shared = sharing::by_pool;
        } else {
            allocated_in_stream_order();
        }
    }

private:
    // The usual case takes no event and no wait: memory that only its home has used.
    [[gnu::flatten]] void dispose() noexcept override {
        if (!callable() || pool_.shareable() || !uses().only_at_home()) return dispose_later();
        std::unique_lock uncaptured = home().outside_capture();
        if (!uncaptured) return dispose_later();
        reporting_errors([&] {
            const std::unique_lock until_freed = std::move(uncaptured);
            const relaxed_capture relaxed;
            free_in(home().handle());
        });
        destroy();
    }

    [[gnu::noinline]] void dispose_later() noexcept { resource::dispose(); }

    void release() override { free_in(home().context().private_stream(freeing())); }

    call_site freeing() noexcept {
        return {"freeing device memory", home().context().ordinal(),
                std::source_location::current()};
    }

    void free_in(CUstream stream) {
        const call_site site = freeing();
        const context_guard current = home().context().enter_for(stream, site);
        pool_.free(data, bytes_, home().context(), stream, site);
    }

    pool_ref pool_;
    std::size_t bytes_;
};

}  // namespace cudrive::inline v2::detail
