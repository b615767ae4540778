/// One way for generic code to get at the CUDA handle inside any wrapper, ours or not.
#pragma once

#include <cudrive/memory/memory_concepts.hpp>

#include <type_traits>

namespace cudrive::inline v2 {

/// Specialise this, with a static `get(object)`, for a type that has no `native()`.
template <class Object>
struct native_handle_traits {};

namespace detail {

template <class Object>
using traits_of = native_handle_traits<std::remove_cvref_t<Object>>;

template <class Object>
concept has_handle_traits = requires(Object& object) { traits_of<Object>::get(object); };

template <class Object>
concept has_native = requires(Object& object) { object.native(); };

}  // namespace detail

/// What `native_handle` takes.
template <class Object>
concept has_native_handle = detail::has_handle_traits<Object> || detail::has_native<Object> ||
                            gpu_memory<Object> || std::is_pointer_v<std::remove_cvref_t<Object>>;

/// The first that applies of `native_handle_traits`, `object.native()`, the address of a buffer or
/// a span, and a handle itself. What a getter throws passes through unchanged.
template <has_native_handle Object>
[[nodiscard]] constexpr auto native_handle(Object&& object) {
    if constexpr (detail::has_handle_traits<Object>) {
        return detail::traits_of<Object>::get(object);
    } else if constexpr (detail::has_native<Object>) {
        return object.native();
    } else if constexpr (gpu_memory<Object>) {
        return object.data();
    } else {
        return object;
    }
}

}  // namespace cudrive::inline v2
