#pragma once

#include <cudrive/core/version.hpp>

namespace cudrive::inline v2::detail {

/// A base for guards, and for objects that others point to.
class immovable {
public:
    immovable(const immovable&) = delete;
    immovable& operator=(const immovable&) = delete;

protected:
    immovable() = default;
    ~immovable() = default;
};

}  // namespace cudrive::inline v2::detail
