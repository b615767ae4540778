#pragma once

#include <cudrive/async/task.hpp>
#include <cudrive/async/wait.hpp>
#include <cudrive/gpu/stream.hpp>
#include <cudrive/io/detail/pieces.hpp>
#include <cudrive/io/detail/staged_copy.hpp>
#include <cudrive/memory/copy.hpp>
#include <cudrive/memory/memory_concepts.hpp>

#include <cstddef>
#include <cstring>
#include <iterator>
#include <ranges>
#include <source_location>
#include <type_traits>

namespace cudrive::inline v2 {

namespace detail {

/// Where `memory` begins. A transfer writes only to the side that its caller has as writable.
template <class Memory>
std::byte* first_byte(Memory& memory) noexcept {
    return const_cast<std::byte*>(reinterpret_cast<const std::byte*>(std::data(memory)));
}

inline task<> transfer_memory(stream on, transfer_plan plan, std::byte* on_host) {
    const host_half host = [on_host, uploading = plan.uploading](std::byte* block, piece part) {
        std::byte* place = on_host + part.offset;
        std::memcpy(uploading ? block : place, uploading ? place : block, part.bytes);
    };
    co_await cudrive::wait(on, deadline{}, {}, plan.where);
    co_await staged_copy(plan, host);
}

template <class From, class To>
task<> transfer(const stream& on, From& from, To& to, bool uploading, std::source_location where) {
    const std::size_t bytes = bytes_to_copy(
        from, to, {uploading ? "uploading" : "downloading", on.device().ordinal(), where});
    std::byte* on_device = uploading ? first_byte(to) : first_byte(from);
    std::byte* on_host = uploading ? first_byte(from) : first_byte(to);
    return transfer_memory(on, {on.context(), on_device, bytes, 0, uploading, where}, on_host);
}

/// Memory that is still there when a lazy task starts: a named object, or a view.
template <class Memory>
concept lasting = std::is_lvalue_reference_v<Memory> || std::is_trivially_copyable_v<Memory>;

/// The same for host memory, where an array copies trivially too.
template <class Range>
concept lasting_range = std::ranges::borrowed_range<Range>;

}  // namespace detail

namespace io {

/// Copies ordinary host memory to the device, after the work that is in `on` when it is awaited,
/// and ends when the data is there. Helper threads stage it through at most 64 MiB of pinned
/// memory. Both sides must last until it ends; if it is stopped, part may have been copied.
template <host_range From, gpu_memory To>
    requires copyable_to<From, To> && detail::lasting_range<From> && detail::lasting<To>
task<> upload(const stream& on, From&& from, To&& to,
              std::source_location where = std::source_location::current()) {
    return detail::transfer(on, from, to, true, where);
}

/// Copies from the device to ordinary host memory, in the same way.
template <gpu_memory From, host_range To>
    requires copyable_to<From, To> && detail::lasting<From> && detail::lasting_range<To>
task<> download(const stream& on, From&& from, To&& to,
                std::source_location where = std::source_location::current()) {
    return detail::transfer(on, from, to, false, where);
}

}  // namespace io
}  // namespace cudrive::inline v2
