#pragma once

#include <cudrive/completion/calls.hpp>

#include <cuda.h>

#include <cstddef>
#include <mutex>
#include <vector>

namespace cudrive::inline v1::detail {

/// One device's empty pools, for the next ones that are made. pool_ref.hpp says why.
class spare_pools {
public:
    /// Null if there is none.
    CUmemoryPool take() noexcept {
        const std::scoped_lock lock{mutex_};
        if (spare_.empty()) return nullptr;
        CUmemoryPool pool = spare_.back();
        spare_.pop_back();
        return pool;
    }

    /// Makes room, so that `give_back` need not allocate. Call it for each new pool.
    void expect() {
        const std::scoped_lock lock{mutex_};
        if (spare_.capacity() <= made_) spare_.reserve(2 * made_ + 1);
        ++made_;
    }

    void give_back(CUmemoryPool pool) noexcept {
        const std::scoped_lock lock{mutex_};
        spare_.push_back(pool);
    }

    void retire() noexcept {
        for (CUmemoryPool pool : spare_) cu::MemPoolDestroy(pool);
    }

private:
    std::mutex mutex_;
    std::vector<CUmemoryPool> spare_;
    std::size_t made_ = 0;
};

}  // namespace cudrive::inline v1::detail
