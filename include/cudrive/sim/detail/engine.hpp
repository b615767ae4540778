/// Runs simulated streams: each on a thread of its own, in order.
#pragma once

#include <cudrive/core/os/process.hpp>
#include <cudrive/core/thread_marks.hpp>
#include <cudrive/sim/detail/machine.hpp>
#include <cudrive/sim/detail/objects.hpp>

#include <cuda.h>

#include <algorithm>
#include <memory>
#include <mutex>
#include <string_view>
#include <thread>
#include <utility>
#include <vector>

namespace cudrive::inline v2::detail::simulated {

inline void raise_fault(machine& m, context& failed, CUresult code,
                        std::string_view cause = {}) noexcept {
    if (failed.fault == CUDA_SUCCESS) {
        failed.fault = code;
        failed.cause.append(cause);
    }
    if (failed.primary) raise_fault(m, *failed.primary, code, cause);
    m.progress.notify_all();
}

// Runs without the machine's lock.
inline CUresult perform(machine& m, operation job, CUresult status, fault_cause& cause) noexcept {
    const scoped_mark inside{this_thread().in_callback};
    try {
        if (job.on_device && status == CUDA_SUCCESS) job.on_device();
        if (job.on_host) {
            const std::scoped_lock one_at_a_time{m.host_function_turn};
            job.on_host(status);
        }
    } catch (const refusal& fault) {
        cause.append(fault.why);
        return fault.code;
    } catch (...) {
        return CUDA_ERROR_LAUNCH_FAILED;
    }
    return CUDA_SUCCESS;
}

/// Runs `job` and the steps inside it. It lets go of the machine's lock while any runs or waits.
// NOLINTNEXTLINE(misc-no-recursion): as deep as graphs nest
inline void run(machine& m, context& home, operation job, std::unique_lock<std::mutex>& lock) {
    m.progress.wait(lock, [&] {
        const bool open = (!job.gate || *job.gate) && std::ranges::all_of(job.after, reached);
        return !m.halted && (open || home.fault != CUDA_SUCCESS);
    });
    for (std::size_t round = 0; job.steps && home.fault == CUDA_SUCCESS; ++round) {
        std::vector<operation> steps = job.steps(round);
        if (steps.empty()) break;
        for (operation& step : steps) run(m, home, std::move(step), lock);
    }

    const std::vector<std::shared_ptr<block>> touches = std::move(job.touches);
    const auto check_memory = [&] {
        if (std::ranges::any_of(touches, [](const auto& each) { return each->dead; })) {
            raise_fault(m, home, CUDA_ERROR_ILLEGAL_ADDRESS,
                        "Memory was freed under work that uses it");
        }
        if (!std::ranges::all_of(touches,
                                 [](const auto& each) { return reached(each->exists_from); })) {
            raise_fault(m, home, CUDA_ERROR_ILLEGAL_ADDRESS,
                        "Memory was used before its stream had allocated it");
        }
    };
    if (job.frees) job.frees->dead = true;
    if (job.allocates) job.allocates->dead = false;
    check_memory();
    const CUresult status = home.fault;
    ++m.executing;
    lock.unlock();
    fault_cause cause;
    const CUresult outcome = perform(m, std::move(job), status, cause);
    lock.lock();
    --m.executing;
    if (outcome != CUDA_SUCCESS) raise_fault(m, home, outcome, cause.view());
    check_memory();
    if (m.halted) m.progress.notify_all();
}

inline void run_stream(machine& m, const std::shared_ptr<stream>& line) noexcept {
    this_thread().in_driver = true;
    std::unique_lock lock{m.mutex};
    for (;;) {
        line->wake.wait(lock, [&] { return line->destroyed || !line->queue.empty(); });
        if (line->queue.empty()) break;
        operation job = std::move(line->queue.front());
        line->queue.pop_front();
        const bool took_room = job.counted;
        run(m, *line->home, std::move(job), lock);
        if (took_room) --line->load;
        ++line->done;
        m.progress.notify_all();
    }
    m.running.erase(line->id);
    m.progress.notify_all();
}

/// Appends `job` to a stream. The caller holds the machine's lock.
inline void append(machine& m, const std::shared_ptr<stream>& line, operation job) {
    job.counted = job.takes_room();
    if (line->blocking) {
        for (const auto& [id, other] : m.running) {
            if (other->home == line->home && other->blocking && other->legacy != line->legacy) {
                job.after.push_back(end_of(other));
            }
        }
    }
    if (!line->has_thread) {
        [[maybe_unused]] const os::signals_blocked quiet;
        std::thread{[&m, line] { run_stream(m, line); }}.detach();
        line->has_thread = true;
        m.running.emplace(line->id, line);
    }
    line->queue.push_back(std::move(job));
    if (line->queue.back().counted) ++line->load;
    ++line->queued;
    line->wake.notify_one();
}

/// Lets a stream's thread end once its work is done.
inline void close(stream& line) noexcept {
    line.destroyed = true;
    line.wake.notify_one();
}

}  // namespace cudrive::inline v2::detail::simulated
