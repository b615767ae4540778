#pragma once

#include <cudrive/core/immovable.hpp>

namespace cudrive::inline v2::detail {

/// Holds a `T` whose destructor never runs, for statics that must outlast all other statics.
template <class T>
class immortal : immovable {
public:
    constexpr immortal() : value_{} {}
    template <class From>
    constexpr explicit immortal(const From& from) : value_{from} {}
    constexpr ~immortal() {}  // NOLINT(modernize-use-equals-default): that would be deleted

    constexpr T& operator*() noexcept { return value_; }

private:
    union {
        T value_;
    };
};

}  // namespace cudrive::inline v2::detail
