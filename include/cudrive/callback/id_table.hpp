#pragma once

#include <cudrive/core/immortal.hpp>

#include <cstdint>
#include <mutex>
#include <unordered_map>

namespace cudrive::inline v2::detail {

/// What a C callback's `void*` stands for. That is a number that is never reused, not a pointer,
/// so a call that comes late or twice finds nothing and does no harm.
template <class Target>
class id_table {
public:
    static id_table& instance() {
        static immortal<id_table> table;
        return *table;
    }

    void* add(Target& target) {
        const std::scoped_lock lock{mutex_};
        targets_.emplace(++last_id_, &target);
        return reinterpret_cast<void*>(last_id_);  // NOLINT(performance-no-int-to-ptr)
    }

    /// The target, or null.
    Target* find(void* id) noexcept {
        const std::scoped_lock lock{mutex_};
        const auto found = targets_.find(reinterpret_cast<std::uintptr_t>(id));
        return found != targets_.end() ? static_cast<Target*>(found->second) : nullptr;
    }

    /// Removes the target. Only one caller gets it; the others get null.
    Target* take(void* id) noexcept {
        const std::scoped_lock lock{mutex_};
        const auto entry = targets_.extract(reinterpret_cast<std::uintptr_t>(id));
        return entry ? static_cast<Target*>(entry.mapped()) : nullptr;
    }

    [[nodiscard]] bool empty() noexcept {
        const std::scoped_lock lock{mutex_};
        return targets_.empty();
    }

private:
    std::mutex mutex_;
    std::unordered_map<std::uintptr_t, void*> targets_;  // one type of map for every Target
    std::uintptr_t last_id_ = 0;
};

}  // namespace cudrive::inline v2::detail
