#pragma once

#include <cudrive/core/error.hpp>
#include <cudrive/core/hook_stack.hpp>
#include <cudrive/core/os/process.hpp>
#include <cudrive/core/separate.hpp>
#include <cudrive/core/thread_marks.hpp>
#include <cudrive/core/unfinished_work.hpp>

#include <atomic>
#include <chrono>
#include <cstdint>
#include <cstdlib>
#include <mutex>
#include <source_location>

namespace cudrive::inline v2::detail {

/// Knows whether the process is exiting, or is a forked child. In either case the driver and our
/// locks are off limits.
class process {
public:
    /// How long exit waits for all our threads together.
    static constexpr std::chrono::seconds exit_patience{2};

    /// This module's copy. It is initialised at compile time and never destroyed.
    static process& self() noexcept {
        static constinit process instance;
        return instance;
    }

    /// Starts watching for exit and fork. Call it before holding any state.
    void watch() noexcept;

    /// Puts our exit handler ahead of all that are registered so far, such as the driver's.
    static void precede_exit_handlers() noexcept;

    void at_exit(hook& added) noexcept {
        watch();
        exit_hooks_.add(added);
    }

    /// For one that must fire before exit waits for anything.
    void before_exit(hook& added) noexcept {
        watch();
        early_hooks_.add(added);
    }

    /// For exit hooks: when to give up waiting.
    [[nodiscard]] std::chrono::steady_clock::time_point exit_deadline() const noexcept {
        return exit_deadline_;
    }

    [[nodiscard]] bool running() const noexcept {
        return phase_.load() == phase::running && !os::exit_killed_threads();
    }

    /// Whether the other threads have vanished, perhaps holding locks.
    [[nodiscard]] bool threads_lost() const noexcept {
        return phase_.load() == phase::forked || os::exit_killed_threads();
    }

    void require_running(std::source_location where) const {
        if (running()) [[likely]] {
            return;
        }
        refuse(std::errc::operation_not_permitted, where,
               phase_.load() != phase::forked
                   ? "the process is exiting"
                   : "this process is a fork of one that used cudrive, and neither CUDA nor "
                     "threads survive a fork: exec, or fork before the first use");
    }

    unfinished_work host_calls;
    unfinished_work early_compiler_runs;  ///< see jit/detail/compiler_use.hpp

private:
    // Exit destroys its own thread's variables before any static, which callbacks may be using.
    static void watch_exiting_thread() noexcept {
        static thread_local const struct before_all_handlers {
            ~before_all_handlers() {
                if (!self().running()) return;
                self().early_hooks_.fire();
                if (!marks().in_driver_callback) self().host_calls.wait();
                self().early_compiler_runs.wait();
            }
        } at_exit;
    }

    enum class phase : std::uint8_t { running, exiting, forked };

    std::atomic<phase> phase_{phase::running};
    std::atomic<bool> exit_began_{false};
    std::once_flag watching_;
    hook_stack early_hooks_;
    hook_stack exit_hooks_;
    std::chrono::steady_clock::time_point exit_deadline_;
};

}  // namespace cudrive::inline v2::detail

#if CUDRIVE_DEFINITIONS

#include <cudrive/core/os/library.hpp>

namespace cudrive::inline v2::detail {

CUDRIVE_OUT_OF_LINE void process::watch() noexcept {
    std::call_once(watching_, [this]() noexcept {
        // Our threads and the driver's callbacks run this module's code, so it must stay.
        os::pin_module(this);
        os::watch_process([] { self().phase_.store(phase::forked); });
        precede_exit_handlers();
    });
    if (os::exits_with_this_thread()) watch_exiting_thread();
}

CUDRIVE_OUT_OF_LINE void process::precede_exit_handlers() noexcept {
    std::atexit([] {
        process& us = self();
        if (!us.running() || us.exit_began_.exchange(true)) return;
        us.early_hooks_.fire();
        if (!marks().in_driver_callback) us.host_calls.wait("queued host calls");
        us.phase_.store(phase::exiting);

        us.exit_deadline_ = std::chrono::steady_clock::now() + exit_patience;
        us.exit_hooks_.fire();
    });
}

}  // namespace cudrive::inline v2::detail

#endif
