#pragma once

#include <cudrive/driver/context_state.hpp>
#include <cudrive/driver/driver_state.hpp>

#include <bit>
#include <cstddef>
#include <cstdint>
#include <mutex>
#include <span>

namespace cudrive::inline v2::detail {

/// The driver keeps a list of each graph's copies, executable or embedded, and guards it with
/// nothing. So copying a graph, destroying it and destroying a copy all need its lock. Graphs
/// share a few locks, which are taken in order.
class copy_locks {
public:
    copy_locks(const context_state& home, const void* original) noexcept
        : all_{home.device->owner->graph_locks},
          wanted_{1U << (std::bit_cast<std::uintptr_t>(original) / 16 % all_.size())} {}

    void add(const copy_locks& more) noexcept { wanted_ |= more.wanted_; }

    void lock() const { for_each(&std::mutex::lock); }
    void unlock() const { for_each(&std::mutex::unlock); }

private:
    void for_each(void (std::mutex::*action)()) const {
        for (std::uint32_t left = wanted_; left != 0; left &= left - 1) {
            (all_[static_cast<std::size_t>(std::countr_zero(left))].*action)();
        }
    }

    std::span<std::mutex> all_;
    std::uint32_t wanted_;
};

}  // namespace cudrive::inline v2::detail
