#pragma once

#include <cudrive/callback/callback_registry.hpp>
#include <cudrive/callback/subscription.hpp>
#include <cudrive/core/error_handler.hpp>
#include <cudrive/core/health_types.hpp>
#include <cudrive/core/process.hpp>
#include <cudrive/core/scope_guard.hpp>
#include <cudrive/core/service.hpp>
#include <cudrive/driver/call_site.hpp>
#include <cudrive/loader/nvml_types.hpp>
#include <cudrive/notify/detail/nvml_calls.hpp>
#include <cudrive/notify/nvml_category.hpp>

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstddef>
#include <functional>
#include <map>
#include <mutex>
#include <source_location>
#include <system_error>
#include <utility>

namespace cudrive::inline v2::detail {

/// One device's subscribers, and the thread that waits in NVML for them. It has an event set only
/// while there are some, so that a later subscriber hears nothing stale.
class health_monitor final : public service {
public:
    health_monitor(nvml::device board, int ordinal) : board_{board}, ordinal_{ordinal} {}

    template <class Callback>
    subscription subscribe(Callback&& callback, const call_site& site) {
        subscription added = registry_.subscribe(
            [counted = listener{listeners_}, call = std::forward<Callback>(callback)](
                const health_event& event) mutable { std::invoke(call, event); });
        listen(site);
        return added;
    }

private:
    /// The `health_event_kind` values that are NVML's.
    static constexpr unsigned long long wanted = 0x9F;
    /// Nothing can interrupt NVML's wait, so exit may take this much longer.
    static constexpr std::chrono::milliseconds longest_wait{100};

    /// Counts a callback for as long as that exists. It takes no lock, so a forked child can drop
    /// it.
    class listener {
    public:
        explicit listener(std::atomic<std::size_t>& count) noexcept : count_{&count} { ++count; }
        listener(listener&& other) noexcept : count_{std::exchange(other.count_, nullptr)} {}
        ~listener() {
            if (count_ != nullptr) --*count_;
        }

    private:
        std::atomic<std::size_t>* count_;
    };

    // The caller is counted already, so a set that it finds here stays.
    void listen(const call_site& site) {
        const std::scoped_lock changing{change_};
        if (set_.load() != nullptr) return;

        unsigned long long offered = 0;
        nvml::check(site, nvml::DeviceGetSupportedEventTypes,
                    nvml::DeviceGetSupportedEventTypes(board_, &offered));
        if ((offered & wanted) == 0)
            site.refuse(std::errc::operation_not_supported, "NVML has no events for this device");

        nvml::event_set fresh = nullptr;
        nvml::check(site, nvml::EventSetCreate, nvml::EventSetCreate(&fresh));
        const scope_fail undo{[&] { nvml::EventSetFree(fresh); }};
        nvml::check(site, nvml::DeviceRegisterEvents,
                    nvml::DeviceRegisterEvents(board_, offered & wanted, fresh));
        if (!started_) start_thread();
        started_ = true;

        const std::scoped_lock lock{sleep_};
        set_.store(fresh);
        woken_.notify_all();
    }

    void serve() noexcept override {
        std::unique_lock lock{sleep_};
        while (true) {
            woken_.wait(lock, [this] { return stopping() || set_.load() != nullptr; });
            if (stopping()) return;
            lock.unlock();
            const bool failed = !stop_if_unheard() && !deliver_next();
            lock.lock();
            // A wait that fails does so at once.
            if (failed) woken_.wait_for(lock, longest_wait, [this] { return stopping(); });
        }
    }

    bool stop_if_unheard() noexcept {
        if (listeners_.load() > 0) return false;
        const std::scoped_lock changing{change_};
        if (listeners_.load() > 0) return false;
        nvml::EventSetFree(set_.exchange(nullptr));
        failure_ = nvml::result::success;
        return true;
    }

    // False if the wait failed. Of a run of like failures, only the first is told.
    bool deliver_next() noexcept {
        nvml::event seen;
        const nvml::result outcome =
            nvml::EventSetWait_v2(set_.load(), &seen, unsigned{longest_wait.count()});
        if (!process::self().running()) return false;  // what subscribers captured may be gone

        if (outcome == nvml::result::success || outcome == nvml::result::timeout) {
            failure_ = nvml::result::success;
            const health_event_kind kind{seen.kind};
            const auto xid = kind == health_event_kind::xid_error ? seen.xid : 0;
            if (outcome == nvml::result::success)
                registry_.notify({kind, static_cast<unsigned>(xid)});
            return true;
        }
        if (std::exchange(failure_, outcome) == outcome) return false;
        if (outcome == nvml::result::gpu_is_lost) {
            registry_.notify({health_event_kind::gpu_lost});
        } else {
            const call_site site{"waiting for health events", ordinal_,
                                 std::source_location::current()};
            reporting_errors([&] { nvml::check(site, nvml::EventSetWait_v2, outcome); });
        }
        return false;
    }

    void wake_to_stop() noexcept override {
        const std::scoped_lock lock{sleep_};
        woken_.notify_all();
    }

    nvml::device board_;
    int ordinal_;
    callback_registry<health_event> registry_;
    std::atomic<std::size_t> listeners_{0};
    nvml::result failure_{};  // the thread's own

    std::mutex change_;  // held in NVML while a set is made or freed, so exit never takes it
    bool started_ = false;
    std::atomic<nvml::event_set> set_{nullptr};

    std::mutex sleep_;
    std::condition_variable woken_;
};

/// A monitor for each device that has had a subscriber.
class health_monitors {
public:
    health_monitor& of(nvml::device board, int ordinal) {
        const std::scoped_lock lock{mutex_};
        return monitors_.try_emplace(ordinal, board, ordinal).first->second;
    }

    void retire() noexcept {
        const auto deadline = std::chrono::steady_clock::now() + process::exit_patience;
        for (auto& [ordinal, each] : monitors_) each.shut_down(deadline);
    }

private:
    std::mutex mutex_;
    std::map<int, health_monitor> monitors_;
};

}  // namespace cudrive::inline v2::detail
