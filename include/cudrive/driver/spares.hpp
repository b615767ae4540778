#pragma once

#include <cudrive/core/spin_lock.hpp>

#include <cstddef>
#include <mutex>
#include <new>
#include <vector>

namespace cudrive::inline v2::detail {

/// Handles that are kept for reuse. Any thread may use it.
template <class Handle, const auto& Destroy>
class spares {
public:
    /// Null if there is none.
    Handle take() noexcept {
        const std::scoped_lock lock{lock_};
        if (idle_.empty()) return nullptr;
        Handle spare = idle_.back();
        idle_.pop_back();
        return spare;
    }

    [[nodiscard]] std::size_t size() noexcept {
        const std::scoped_lock lock{lock_};
        return idle_.size();
    }

    /// Makes room for one more, so that giving it back cannot fail.
    void expect() {
        const std::scoped_lock lock{lock_};
        if (idle_.capacity() < ++expected_) idle_.reserve(2 * expected_);
    }

    /// Destroys it if there is no memory to keep it.
    void give_back(Handle taken) noexcept {
        try {
            const std::scoped_lock lock{lock_};
            idle_.push_back(taken);
        } catch (const std::bad_alloc&) {
            Destroy(taken);
        }
    }

    void retire() noexcept {
        for (Handle each : idle_) Destroy(each);
    }

private:
    spin_lock lock_;
    std::vector<Handle> idle_;
    std::size_t expected_ = 0;
};

}  // namespace cudrive::inline v2::detail
