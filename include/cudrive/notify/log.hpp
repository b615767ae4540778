#pragma once

#include <cudrive/async/feed.hpp>
#include <cudrive/callback/subscription.hpp>
#include <cudrive/core/process.hpp>
#include <cudrive/core/separate.hpp>
#include <cudrive/driver/call_site.hpp>
#include <cudrive/driver/explanation.hpp>
#include <cudrive/driver/per_driver.hpp>
#include <cudrive/notify/driver_hub.hpp>

#include <cuda.h>

#include <concepts>
#include <cstddef>
#include <source_location>
#include <string>
#include <type_traits>
#include <utility>

namespace cudrive::inline v2 {

/// How grave a log message is. A newer driver may give values that are not named here.
enum class log_level : int {  // NOLINT(performance-enum-size): the driver's own type
    error = 0,                ///< a call failed
    warning = 1,              ///< something deserves a look
};

/// One line of the driver's log.
struct log_message {
    log_level level{};  ///< how grave it is
    std::string text;   ///< without a line ending
};

namespace detail {

struct log_hub : driver_hub<log_message> {
    log_hub();

    static CUresult connect_logs(CUdevice /*device*/, void* id) noexcept {
        return try_call(cu::LogsRegisterCallback, receive, id, nullptr);
    }

    static void receive(void* id, int level, char* text, std::size_t length) noexcept;
};

}  // namespace detail

/// Calls `callback` with each line that the driver logs, whoever made the call at fault. It runs
/// inside that call, on its thread, and must not call CUDA. Needs a driver for CUDA 12.9.
template <class Callback>
    requires std::invocable<std::decay_t<Callback>&, const log_message&>
subscription on_log(Callback&& callback,
                    std::source_location where = std::source_location::current()) {
    detail::process::self().require_running(where);
    return detail::per_driver<detail::log_hub>().subscribe(
        std::forward<Callback>(callback), {.doing = "subscribing to the log", .where = where});
}

/// The driver's log from now on, for a task to await. That task may call CUDA.
template <class Deferred = void>
[[nodiscard]] feed<log_message> logs(feed_options options = {},
                                     std::source_location where = std::source_location::current()) {
    return {[&](auto collect) { return on_log(std::move(collect), where); }, options, where};
}

}  // namespace cudrive::inline v2

#if CUDRIVE_DEFINITIONS

namespace cudrive::inline v2::detail {

CUDRIVE_OUT_OF_LINE log_hub::log_hub() : driver_hub{cu::LogsRegisterCallback, connect_logs, 0} {}

CUDRIVE_OUT_OF_LINE void log_hub::receive(void* id, int level, char* text,
                                          std::size_t length) noexcept {
    deliver(id, [&] {
        return log_message{static_cast<log_level>(level), std::string{log_line(text, length)}};
    });
}

}  // namespace cudrive::inline v2::detail

#endif
