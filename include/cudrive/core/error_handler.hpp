#pragma once

#include <cudrive/core/error.hpp>

#include <atomic>
#include <cstdio>
#include <exception>
#include <utility>

namespace cudrive::inline v2 {

/// Receives failures that have no caller to go to: those in destructors and in callbacks. It runs
/// on any thread, a driver's included, and on several at once.
using error_handler = void (*)(const std::exception_ptr&) noexcept;

namespace detail {

inline void print_error(const std::exception_ptr& failure) noexcept {
    static constinit std::atomic<bool> told_of_lost_context{false};
    try {
        std::rethrow_exception(failure);
    } catch (const std::exception& e) {
        // After a fault every destructor fails alike, and once is enough.
        const auto* ours = dynamic_cast<const error*>(&e);
        if (ours != nullptr && ours->context_lost() && told_of_lost_context.exchange(true)) return;
        const char* from = ours != nullptr ? "" : "an exception had no caller to go to: ";
        std::fprintf(stderr, "cudrive: %s%s\n", from, e.what());
    } catch (...) {
        std::fputs("cudrive: a callback threw something that is no std::exception\n", stderr);
    }
}

inline constinit std::atomic<error_handler> current_error_handler{print_error};

inline void report(const std::exception_ptr& failure) noexcept {
    current_error_handler.load(std::memory_order_acquire)(failure);
}

/// Runs `action` where nothing may be thrown.
template <class Action>
void reporting_errors(Action&& action) noexcept {
    try {
        std::forward<Action>(action)();
    } catch (...) {
        report(std::current_exception());
    }
}

}  // namespace detail

/// Installs `handler` and returns the previous one. Null restores the default, which prints to
/// standard error. Any thread may call it.
inline error_handler set_error_handler(error_handler handler) noexcept {
    return detail::current_error_handler.exchange(
        handler != nullptr ? handler : detail::print_error, std::memory_order_acq_rel);
}

}  // namespace cudrive::inline v2
