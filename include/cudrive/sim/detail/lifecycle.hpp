/// How the simulated machine is wiped between tests, and stopped at exit.
#pragma once

#include <cudrive/core/error.hpp>
#include <cudrive/core/hook_stack.hpp>
#include <cudrive/core/process.hpp>
#include <cudrive/loader/driver_library.hpp>
#include <cudrive/sim/detail/engine.hpp>
#include <cudrive/sim/detail/machine.hpp>
#include <cudrive/sim/detail/objects.hpp>
#include <cudrive/sim/types.hpp>

#include <algorithm>
#include <chrono>
#include <mutex>
#include <source_location>
#include <system_error>
#include <utility>

namespace cudrive::inline v2::detail::simulated {

inline sim::resources count_resources(const world& w) {
    return {.contexts = w.contexts.objects.size(),
            .streams = w.streams.objects.size(),
            .events = w.events.objects.size(),
            .libraries = w.libraries.objects.size(),
            .pools = w.pools.objects.size(),
            .graphs = w.graphs.objects.size(),
            .device_allocations = w.memory.count(block::kind::device),
            .pinned_allocations = w.memory.count(block::kind::pinned),
            .others = w.others.objects.size() + w.memory.count_ranges()};
}

/// Lets all work finish, has the driver's users give back what they keep, and wipes the rest.
inline sim::resources restart(machine& m, const sim::options& next, std::source_location where) {
    std::unique_lock lock{m.mutex};
    const auto settle = [&](auto settled) {
        if (m.progress.wait_for(lock, std::chrono::seconds{20}, settled)) return;
        refuse(std::errc::timed_out, where,
               "resetting the simulator: a stand-in or a host function has not returned");
    };

    m.failures.clear();
    for (const auto& gate : m.gates) *gate = true;
    for (const auto& line : std::exchange(m.captures, {})) {
        const std::shared_ptr<capture> unfinished = std::exchange(line->capturing, nullptr);
        if (unfinished->into) m.graphs.objects.erase(std::exchange(unfinished->into, nullptr)->id);
    }
    m.progress.notify_all();
    settle([&] {
        return std::ranges::all_of(m.running,
                                   [](auto& each) { return reached(end_of(each.second)); });
    });

    for (const auto& [id, each] : m.contexts.objects) each->audited = each->fault == CUDA_SUCCESS;
    lock.unlock();
    driver_library.restart_hooks().fire();
    lock.lock();

    const sim::resources leaks = count_resources(m);
    for (const auto& [id, each] : m.contexts.objects) each->default_streams.clear();
    for (const auto& [id, line] : m.running) close(*line);
    settle([&] { return m.running.empty(); });

    const auto old = std::exchange<world>(m, {});
    m.options = next;
    m.options.driver_version = old.options.driver_version;
    ++m.epoch;
    lock.unlock();  // before the stand-ins' captures are destroyed
    return leaks;
}

/// Stops the streams at exit, so that no stand-in runs while statics are destroyed.
class halt_at_exit final : public hook {
    void fire() noexcept override {
        machine& m = machine::get();
        std::unique_lock lock{m.mutex};
        m.halted = true;
        m.progress.notify_all();
        m.progress.wait_until(lock, process::self().exit_deadline(),
                              [&] { return m.executing == 0; });
    }
};

}  // namespace cudrive::inline v2::detail::simulated
