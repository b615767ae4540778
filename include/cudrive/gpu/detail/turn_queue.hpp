#pragma once

#include <cudrive/core/intrusive_list.hpp>
#include <cudrive/core/observer.hpp>
#include <cudrive/core/process.hpp>

#include <mutex>

namespace cudrive::inline v2::detail {

/// Waits that take turns, on any threads. Each is told when it has become the first.
class turn_queue {
public:
    /// Adds it at the end, unless it is there already, and says whether it is the first.
    [[nodiscard]] bool join(observer& wait) noexcept {
        const std::scoped_lock lock{mutex_};
        if (!wait.linked()) waits_.push_back(wait);
        return waits_.front() == &wait;
    }

    void leave(observer& wait) noexcept {
        if (process::self().threads_lost()) return wait.unlink();
        const std::scoped_lock lock{mutex_};
        const bool was_first = waits_.front() == &wait;
        wait.unlink();
        if (was_first && !waits_.empty()) waits_.front()->changed();
    }

private:
    std::mutex mutex_;
    intrusive_list<observer> waits_;
};

}  // namespace cudrive::inline v2::detail
