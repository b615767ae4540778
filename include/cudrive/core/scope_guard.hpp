#pragma once

#include <cudrive/core/immovable.hpp>

#include <exception>
#include <utility>

namespace cudrive::inline v2::detail {

/// Runs an action at the end of a scope.
template <class Action>
class [[nodiscard]] scope_exit : immovable {
public:
    explicit scope_exit(Action action) noexcept : action_{std::move(action)} {}
    ~scope_exit() { action_(); }

private:
    Action action_;
};

/// Runs an action if a scope is left by an exception.
template <class Action>
class [[nodiscard]] scope_fail : immovable {
public:
    explicit scope_fail(Action action) noexcept : action_{std::move(action)} {}
    ~scope_fail() {
        if (std::uncaught_exceptions() > before_) action_();
    }

private:
    Action action_;
    int before_ = std::uncaught_exceptions();
};

}  // namespace cudrive::inline v2::detail
