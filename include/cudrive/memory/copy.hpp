#pragma once

#include <cudrive/core/access.hpp>
#include <cudrive/driver/address.hpp>
#include <cudrive/gpu/detail/stream_state.hpp>
#include <cudrive/gpu/stream.hpp>
#include <cudrive/memory/detail/location.hpp>
#include <cudrive/memory/memory_concepts.hpp>

#include <cuda.h>

#include <cstddef>
#include <iterator>
#include <source_location>
#include <system_error>

namespace cudrive::inline v2 {

namespace detail {

/// Checks that a copy makes sense, and gives its size in bytes.
template <class From, class To>
std::size_t bytes_to_copy(From& from, To& to, const call_site& site) {
    if (std::size(from) != std::size(to)) {
        site.refuse(std::errc::invalid_argument, "the source has ", std::size(from),
                    " elements and the destination has ", std::size(to));
    }
    const std::size_t bytes = std::size(from) * sizeof(element_of<From>);
    const CUdeviceptr source = device_address(std::data(from));
    const CUdeviceptr destination = device_address(std::data(to));
    if (source < destination + bytes && destination < source + bytes) {
        site.refuse(std::errc::invalid_argument, "the source and the destination overlap");
    }
    return bytes;
}

template <class From, class To>
void enqueue_copy(const stream_ref& target, From& from, To& to, const call_site& site) {
    const std::size_t bytes = bytes_to_copy(from, to, site);
    if (bytes == 0) return;
    note_use(from, target, site);
    note_use(to, target, site);
    copy_bytes(target, device_address(std::data(from)), device_address(std::data(to)), bytes, site);
}

/// What each `copy_blocking` does. `Check` throws for a mistake, before any waiting.
template <auto Check, auto Enqueue, class From, class To>
void copy_and_wait(const stream& on, From& from, To& to, std::source_location where) {
    const stream_ref& target = access::state(on);
    const stream_operation op{target, "copying", where};
    op.refuse_capture();
    (void)Check(from, to, op);
    // The driver reads ordinary memory during the call, when earlier work may yet write it.
    on.synchronize(where);
    Enqueue(target, from, to, op);
    on.synchronize(where);
}

}  // namespace detail

/// Queues a copy between device or pinned memory of equal size, with one driver call. Ordinary host
/// memory goes through `copy_blocking`, `io::upload` or `io::download`.
template <gpu_memory From, gpu_memory To>
    requires copyable_to<From, To>
void copy(const stream& on, From&& from, To&& to,
          std::source_location where = std::source_location::current()) {
    const detail::stream_ref& target = detail::access::state(on);
    detail::enqueue_copy(target, from, to, detail::stream_operation{target, "copying", where});
}

/// Copies to or from any contiguous host memory, after the work already in `on`, and blocks until
/// that is done.
template <class From, class To>
    requires((host_range<From> && gpu_memory<To>) || (gpu_memory<From> && host_range<To>)) &&
            copyable_to<From, To>
void copy_blocking(const stream& on, From&& from, To&& to,
                   std::source_location where = std::source_location::current()) {
    detail::copy_and_wait<detail::bytes_to_copy<From, To>, detail::enqueue_copy<From, To>>(
        on, from, to, where);
}

}  // namespace cudrive::inline v2
