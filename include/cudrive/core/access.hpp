#pragma once

#include <utility>

namespace cudrive::inline v2::detail {

/// The one friend of the public types: through it they reach each other's internals.
struct access {
    template <class Object>
    static auto& state(Object& object) noexcept {
        return object.state_;
    }

    /// What work on an object uses; see lifetime/use.hpp.
    template <class Object>
    static auto used_resource(const Object& object) noexcept -> decltype(object.used_resource()) {
        return object.used_resource();
    }

    template <class Object, class... Args>
    static Object make(Args&&... args) {
        return Object(std::forward<Args>(args)...);
    }
};

}  // namespace cudrive::inline v2::detail
