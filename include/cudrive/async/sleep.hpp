#pragma once

#include <cudrive/async/deadline.hpp>
#include <cudrive/async/detail/suspension.hpp>

#include <chrono>
#include <source_location>
#include <utility>
#include <variant>

namespace cudrive::inline v2 {

namespace detail {

class sleep_awaiter final : public suspension {
public:
    sleep_awaiter(std::monostate /*nothing*/, wait_limits limits,
                  std::source_location from) noexcept
        : suspension{std::move(limits), from} {}

    ~sleep_awaiter() { leave(); }

    void await_resume() const { conclude(); }

private:
    bool poll() override { return false; }
};

}  // namespace detail

/// Suspends the task, and not its thread, until `time`. Throws `cancelled` if the task is stopped.
inline auto sleep_until(deadline time,
                        std::source_location where = std::source_location::current()) {
    return detail::pending_wait<detail::sleep_awaiter, std::monostate>{{}, {time, {}}, where};
}

/// The same for `delay`, counted from this call.
template <class Rep, class Period>
auto sleep_for(std::chrono::duration<Rep, Period> delay,
               std::source_location where = std::source_location::current()) {
    return sleep_until(delay, where);
}

}  // namespace cudrive::inline v2
