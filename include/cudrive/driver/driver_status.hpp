#pragma once

#include <cudrive/core/process.hpp>
#include <cudrive/core/thread_marks.hpp>
#include <cudrive/driver/call_site.hpp>

#include <atomic>
#include <system_error>

namespace cudrive::inline v2::detail {

/// Tells an object whether the driver that made it can still be called. It cannot once the
/// process exits or forks, or once a replacement driver has started afresh.
class driver_status {
public:
    [[nodiscard]] bool intact() const noexcept {
        if (!process_->running()) return false;
        admit_module();
        return !cut_.load();
    }

    void require_intact(const call_site& site) const {
        process_->require_running(site.where);
        admit_module();
        if (cut_.load()) [[unlikely]] {
            site.refuse(std::errc::operation_not_permitted,
                        "the driver has been reset since this object was made");
        }
    }

    /// Throws unless this thread may call the driver now.
    call_site require_callable(const call_site& site) const {
        require_intact(site);
        // The driver refuses some calls in there, and deadlocks on others.
        if (marks().in_driver_callback) [[unlikely]] {
            site.refuse(std::errc::operation_not_permitted,
                        "CUDA may not be called from inside a driver callback");
        }
        return site;
    }

    /// This thread's marks in the module that made this.
    [[nodiscard]] thread_marks& makers_marks() const noexcept { return marks_(); }

    /// A replacement driver that starts afresh takes these two steps, and drains in between.
    void wind_up() noexcept { winding_up_.store(true); }
    void cut() noexcept { cut_.store(true); }

    [[nodiscard]] bool winding_up() const noexcept { return winding_up_.load(); }

private:
    // A module that was handed an object leaves code of its own in the release queue.
    void admit_module() const noexcept {
        if (process_ != &process::self()) [[unlikely]] {
            process::self().watch();
        }
    }

    // Those of the module that made this.
    const process* process_ = &process::self();
    thread_marks& (*marks_)() noexcept = marks;

    std::atomic<bool> winding_up_{false};
    std::atomic<bool> cut_{false};
};

}  // namespace cudrive::inline v2::detail
