#pragma once

#include <cudrive/core/error.hpp>
#include <cudrive/core/immovable.hpp>
#include <cudrive/core/process.hpp>
#include <cudrive/core/scope_guard.hpp>
#include <cudrive/core/unfinished_work.hpp>

#include <atomic>
#include <cstdint>
#include <cstdlib>
#include <exception>
#include <source_location>
#include <system_error>

namespace cudrive::inline v2::detail {

enum class compiler : std::uint8_t { nvrtc_or_cache, nvrtc, linker, nvvm, fatbin };

/// Has exit stop the running compiles, and wait for them, before it destroys the compilers.
///
/// Those make statics as they are loaded and in their first runs, and exit destroys such statics
/// before it gets to any handler that is older. So this one is registered anew as often as it can
/// be then, and the main thread waits for such runs before any handler.
class compiler_exit {
public:
    [[nodiscard]] static bool has_begun() noexcept {
        return begun.load() || !process::self().running();
    }

    static void refuse_if_begun(std::source_location where) {
        process::self().require_running(where);
        if (begun.load())
            refuse(std::errc::operation_not_permitted, where, "the process is exiting");
    }

    /// For between the steps of a run.
    static void keep_first() noexcept {
        if (process::self().early_compiler_runs.none()) return;
        std::atexit([] {
            if (!process::self().threads_lost() && !begun.exchange(true))
                runs().wait("running compilers");
        });
    }

    static unfinished_work& runs() noexcept {
        static constinit unfinished_work all;
        return all;
    }

private:
    static inline constinit std::atomic<bool> begun{false};
};

/// One compile or link, which exit waits for. Throws if the process is exiting already.
template <compiler Which>
class [[nodiscard]] compiler_use : immovable {
public:
    explicit compiler_use(std::source_location where) : early_{early_runs_left().load() > 0} {
        if (early_) process::self().watch();
        compiler_exit::runs().begin();
        const scope_fail undo{[] { compiler_exit::runs().end(); }};
        compiler_exit::refuse_if_begun(where);
        if (early_) process::self().early_compiler_runs.begin();
    }

    ~compiler_use() {
        if (early_) {
            compiler_exit::keep_first();
            // One that failed may not have got far.
            early_runs_left() -= std::uncaught_exceptions() > exceptions_ ? 1 : most_early_runs;
            process::self().early_compiler_runs.end();
        }
        compiler_exit::runs().end();
    }

private:
    static constexpr int most_early_runs = 16;

    static std::atomic<int>& early_runs_left() noexcept {
        static std::atomic<int> count{most_early_runs};  // nvcc refuses constinit here
        return count;
    }

    bool early_;
    int exceptions_ = std::uncaught_exceptions();
};

}  // namespace cudrive::inline v2::detail
