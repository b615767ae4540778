#pragma once

#include <utility>

namespace cudrive::inline v2::detail {

/// The one friend of the public types: through it they reach each other's internals.
struct access {
    template <class Object>
    static auto& state(Object& object) noexcept {
        return object.state_;
    }

    /// An object's record of the streams that use it. A view gives null.
    template <class Object>
    static auto uses(const Object& object) noexcept -> decltype(object.uses()) {
        return object.uses();
    }

    template <class Object, class... Args>
    static Object make(Args&&... args) {
        return Object(std::forward<Args>(args)...);
    }
};

}  // namespace cudrive::inline v2::detail
