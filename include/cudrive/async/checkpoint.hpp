#pragma once

#include <cudrive/async/offload.hpp>
#include <cudrive/core/os/process.hpp>
#include <cudrive/core/scope_guard.hpp>
#include <cudrive/driver/driver_state.hpp>
#include <cudrive/lifetime/held_work.hpp>

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <limits>
#include <source_location>
#include <string_view>
#include <system_error>
#include <utility>

namespace cudrive::inline v2 {

/// How to checkpoint a process.
struct checkpoint_options {
    /// How long its running kernels and calls may take to end.
    std::chrono::milliseconds patience = std::chrono::seconds{30};
};

namespace detail {

// It may have to be the first call of a process that only looks after others.
inline call_site begin_checkpoint_call(std::string_view doing, std::source_location where) {
    const call_site site{.doing = doing, .where = where};
    driver_state& driver = driver_state::get(site);
    driver.status().require_callable(site);
    (void)driver.devices(site);
    submit_own_batches();
    return site;
}

}  // namespace detail

/// Lets this process be checkpointed, by itself or by another. Call it before the first pinned
/// buffer: it has them come from `cuMemHostAlloc`, which holds up launches while the cache grows,
/// since the driver cannot restore the virtual memory that they use otherwise. Throws if it is too
/// late.
inline void allow_checkpoints(std::source_location where = std::source_location::current()) {
    const detail::call_site site{.doing = "preparing for checkpoints", .where = where};
    detail::driver_state& driver = detail::driver_state::get(site);
    // A refusal changes nothing, unless another thread pins memory just now.
    if (driver.host_mappings.load() == 0) driver.may_map_host_memory.store(false);
    if (!driver.may_map_host_memory.load() && driver.host_mappings.load() == 0) return;
    site.refuse(std::errc::device_or_resource_busy,
                "the driver could not restore the pinned memory that there is: call "
                "allow_checkpoints() before making any, or drop it all, drain(), trim the pinned "
                "cache and drain() again");
}

/// Moves all that the process `pid` has on its GPUs into its host memory, and lets go of those
/// GPUs. Its CUDA calls then block until `restore_process`. It may be the caller's own, for which
/// this calls `allow_checkpoints`. If this throws, the process goes on as it was. Needs Linux, and
/// a driver for CUDA 12.8.
inline void checkpoint_process_blocking(
    int pid, checkpoint_options options = {},
    std::source_location where = std::source_location::current()) {
    const detail::call_site site = detail::begin_checkpoint_call("checkpointing a process", where);
    if (std::cmp_equal(pid, detail::os::process_id())) allow_checkpoints(where);
    detail::cu::checkpoint_arguments locking;  // in which zero means for ever
    locking.milliseconds = static_cast<unsigned>(std::clamp<std::int64_t>(
        options.patience.count(), 1, std::numeric_limits<unsigned>::max()));
    site.call(detail::cu::CheckpointProcessLock, pid, &locking);
    const detail::scope_fail undo{[&] { detail::cu::CheckpointProcessUnlock(pid, nullptr); }};
    site.call(detail::cu::CheckpointProcessCheckpoint, pid, nullptr);
}

/// Puts it all back at the same addresses, and lets the process go on. If the GPU has no room, this
/// throws, and can be tried again.
inline void restore_process_blocking(int pid,
                                     std::source_location where = std::source_location::current()) {
    const detail::call_site site = detail::begin_checkpoint_call("restoring a process", where);
    site.call(detail::cu::CheckpointProcessRestore, pid, nullptr);
    site.call(detail::cu::CheckpointProcessUnlock, pid, nullptr);
}

/// `checkpoint_process_blocking`, to be awaited. It runs on a helper thread, as `offload` does.
[[nodiscard]] inline auto checkpoint_process(
    int pid, checkpoint_options options = {},
    std::source_location where = std::source_location::current()) {
    return offload([=] { checkpoint_process_blocking(pid, options, where); }, where);
}

/// `restore_process_blocking`, in the same way.
[[nodiscard]] inline auto restore_process(
    int pid, std::source_location where = std::source_location::current()) {
    return offload([=] { restore_process_blocking(pid, where); }, where);
}

}  // namespace cudrive::inline v2
