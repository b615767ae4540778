#pragma once

#include <cudrive/core/hook_stack.hpp>
#include <cudrive/core/process.hpp>
#include <cudrive/loader/driver_library.hpp>

#include <atomic>

namespace cudrive::inline v2::detail {

template <class State>
struct per_driver_holder final : hook {
    void fire() noexcept override {
        state.retire();
        current().store(nullptr);
    }

    static std::atomic<per_driver_holder*>& current() noexcept {
        static constinit std::atomic<per_driver_holder*> only{nullptr};
        return only;
    }

    State state;
};

/// The one `State` for the driver in use. It is made on first use and never destroyed; racing
/// threads may make spares, so its constructor must do nothing but initialise.
///
/// If a replacement driver starts afresh, `State::retire()` is called and the next use makes a new
/// one. Objects that still point to the old one stay harmless.
template <class State>
State& per_driver() {
    using holder = per_driver_holder<State>;
    std::atomic<holder*>& current = holder::current();

    holder* existing = current.load(std::memory_order_acquire);
    if (existing != nullptr) return existing->state;

    process::self().watch();
    auto* fresh = new holder();
    if (!current.compare_exchange_strong(existing, fresh)) {
        delete fresh;
        return existing->state;
    }
    driver_library.restart_hooks().add(*fresh);
    return fresh->state;
}

}  // namespace cudrive::inline v2::detail
