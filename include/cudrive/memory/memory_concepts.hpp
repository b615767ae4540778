/// What `copy`, `fill` and `launch` accept as memory.
#pragma once

#include <cudrive/core/access.hpp>
#include <cudrive/gpu/detail/stream_state.hpp>
#include <cudrive/gpu/detail/stream_uses.hpp>
#include <cudrive/memory/span.hpp>

#include <concepts>
#include <iterator>
#include <ranges>
#include <type_traits>
#include <utility>

namespace cudrive::inline v2 {

namespace detail {

/// Our own types that work can use. Each has a private `uses()`.
template <class Object>
concept tracked = requires(const Object& object) { access::uses(object); };

/// One that a kernel takes as its `native()` handle, such as a texture.
template <class Object>
concept tracked_handle = tracked<Object> && requires(const Object& object) { object.native(); };

/// The element of any contiguous memory, with its `const`.
template <class Memory>
using element_of = std::remove_pointer_t<decltype(std::data(std::declval<Memory&>()))>;

}  // namespace detail

/// Contiguous memory that the GPU can reach: any of cudrive's buffers, or a span of one.
template <class Memory>
concept gpu_memory = detail::tracked<Memory> && requires(const Memory& memory) {
    memory.data();
    memory.size();
};

/// Contiguous host memory of any kind: a vector, an array, a `std::span`, a pinned buffer.
template <class Range>
concept host_range = std::ranges::contiguous_range<Range> && std::ranges::sized_range<Range> &&
                     gpu_element<detail::element_of<Range>>;

/// `To` is writable, and holds the same type as `From`.
template <class From, class To>
concept copyable_to =
    std::same_as<std::remove_const_t<detail::element_of<From>>, detail::element_of<To>>;

namespace detail {

/// Tells `object`, if it keeps such a record, that `target` uses it.
template <class Object>
void note_use(const Object& object, const stream_ref& target, const call_site& site) {
    if constexpr (tracked<Object>) {
        if (const stream_uses* uses = access::uses(object)) uses->note(target, site);
    }
}

}  // namespace detail
}  // namespace cudrive::inline v2
