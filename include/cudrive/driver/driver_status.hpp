#pragma once

#include <cudrive/core/process.hpp>
#include <cudrive/core/thread_marks.hpp>
#include <cudrive/driver/call_site.hpp>

#include <cuda.h>

#include <atomic>
#include <system_error>

namespace cudrive::inline v2::detail {

/// Tells an object whether the driver that made it can still be called. It cannot once the
/// process exits or forks, or once a replacement driver has started afresh. A context's status also
/// tells whether other code has reset that context.
class driver_status {
public:
    /// One life of a primary context. A reset keeps the handle and changes the id.
    struct primary_life {
        CUcontext handle = nullptr;
        unsigned long long id = 0;

        friend bool operator==(const primary_life&, const primary_life&) = default;
    };

    driver_status() = default;

    /// That of a context, which ends with `primary` unless that is empty.
    driver_status(const driver_status& driver, primary_life primary) noexcept
        : process_{driver.process_}, marks_{driver.marks_}, driver_{&driver}, primary_{primary} {}

    /// Whether the driver may be called, and our locks be taken.
    [[nodiscard]] bool intact() const noexcept {
        if (!process_->running()) return false;
        admit_module();
        return !driver_->cut_.load();
    }

    [[nodiscard]] const primary_life& primary() const noexcept { return primary_; }

    /// Whether the context's handles are stale, and may by now be someone else's. Asking the driver
    /// takes about 12 ns.
    [[nodiscard]] bool was_reset() const noexcept { return intact() && ask_if_reset(); }

    /// Whether they are good, and the driver may be called.
    [[nodiscard]] bool usable() const noexcept { return intact() && !ask_if_reset(); }

    void require_intact(const call_site& site) const {
        require_running(site);
        require_context(site);
    }

    /// Throws unless this thread may call the driver now, with the context's handles.
    call_site require_callable(const call_site& site) const {
        require_driver(site);
        require_context(site);
        return site;
    }

    /// The first half of that.
    void require_driver(const call_site& site) const {
        require_running(site);
        // The driver refuses some calls in there, and deadlocks on others.
        if (marks().in_driver_callback) [[unlikely]] {
            site.refuse(std::errc::operation_not_permitted,
                        "CUDA may not be called from inside a driver callback");
        }
    }

    /// The second half.
    void require_context(const call_site& site) const {
        if (ask_if_reset()) [[unlikely]] {
            site.fail_for_reset();
        }
    }

    /// This thread's marks in the module that made this.
    [[nodiscard]] thread_marks& makers_marks() const noexcept { return marks_(); }

    /// A replacement driver that starts afresh takes these two steps, and drains in between.
    void wind_up() noexcept { winding_up_.store(true); }
    void cut() noexcept { cut_.store(true); }

    [[nodiscard]] bool winding_up() const noexcept { return driver_->winding_up_.load(); }

private:
    void require_running(const call_site& site) const {
        process_->require_running(site.where);
        admit_module();
        if (driver_->cut_.load()) [[unlikely]] {
            site.refuse(std::errc::operation_not_permitted,
                        "the driver has been reset since this object was made");
        }
    }

    [[nodiscard, gnu::noinline]] bool ask_if_reset() const noexcept {
        if (reset_.load()) return true;
        if (primary_.handle == nullptr || marks().in_driver_callback) return false;
        unsigned long long id = primary_.id;
        const CUresult result = cu::CtxGetId(primary_.handle, &id);
        if (result == CUDA_SUCCESS ? id == primary_.id : result != CUDA_ERROR_CONTEXT_IS_DESTROYED)
            return false;
        reset_.store(true);
        return true;
    }

    // A module that was handed an object leaves code of its own in the release queue.
    void admit_module() const noexcept {
        if (process_ != &process::self()) [[unlikely]] {
            process::self().watch();
        }
    }

    // Those of the module that made this.
    const process* process_ = &process::self();
    thread_marks& (*marks_)() noexcept = marks;

    const driver_status* driver_ = this;
    primary_life primary_;
    mutable std::atomic<bool> reset_{false};
    std::atomic<bool> winding_up_{false};
    std::atomic<bool> cut_{false};
};

}  // namespace cudrive::inline v2::detail
