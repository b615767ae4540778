#pragma once

#include <cudrive/core/access.hpp>

#include <source_location>

namespace cudrive::inline v2::detail {

/// An argument, and where it was passed. It serves functions that can have no default argument for
/// that: operators, and those that end in a pack.
template <class Object>
struct with_location {
    with_location(const Object& passed,  // NOLINT(*-explicit-*)
                  std::source_location from = std::source_location::current()) noexcept
        : object{&passed}, where{from} {}

    [[nodiscard]] const auto& state() const noexcept { return access::state(*object); }

    const Object* object;
    std::source_location where;
};

}  // namespace cudrive::inline v2::detail
