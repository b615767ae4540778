#pragma once

#include <cudrive/driver/address.hpp>
#include <cudrive/gpu/stream.hpp>
#include <cudrive/lifetime/use.hpp>
#include <cudrive/memory/detail/location.hpp>
#include <cudrive/memory/memory_concepts.hpp>

#include <cuda.h>

#include <array>
#include <cstddef>
#include <iterator>
#include <source_location>
#include <system_error>

namespace cudrive::inline v2 {

namespace detail {

/// A copy that has been checked, for a stream or a graph to take.
struct copy_command {
    CUdeviceptr from;
    CUdeviceptr to;
    std::size_t bytes;
    const resource* read = nullptr;
    const resource* written = nullptr;
    bool both_pinned = false;
};

struct host_memory_needs_copy_blocking {};

/// Checks that a copy makes sense.
template <class From, class To>
copy_command plan_copy(From& from, To& to, const call_site& site) {
    if (std::size(from) != std::size(to)) {
        site.refuse(std::errc::invalid_argument, "the source has ", std::size(from),
                    " elements and the destination has ", std::size(to));
    }
    const copy_command planned{device_address(std::data(from)), device_address(std::data(to)),
                               std::size(from) * sizeof(element_of<From>)};
    if (planned.from < planned.to + planned.bytes && planned.to < planned.from + planned.bytes) {
        site.refuse(std::errc::invalid_argument, "the source and the destination overlap");
    }
    return planned;
}

inline void submit(stream_operation& op, const copy_command& command) {
    if (command.bytes == 0) return;
    refuse_overwriting(command.written, command.to, command.bytes, op);
    if (op.try_listing(command)) return;
    copy_bytes(op, command.from, command.to, command.bytes, command.both_pinned);
    if (op.capturing()) op.assign_to_node();
}

template <class Target, class From, class To>
auto submit_copy(Target& target, From& from, To& to) {
    copy_command command = plan_copy(from, to, target);
    if (command.bytes == 0) return submit(target, command);
    const std::array held{use(from, target), use(to, target)};
    command.read = held[0].used;
    command.written = held[1].used;
    command.both_pinned = is_pinned(from, held[0].used) && is_pinned(to, held[1].used);
    return submit(target, command);
}

/// What each `copy_blocking` does. `Check` throws for a mistake, before any waiting.
template <auto Check, auto Submit, class From, class To>
void copy_and_wait(const stream& on, From& from, To& to, std::source_location where) {
    stream_operation op{timeline_of(on), "copying", where};
    op.refuse_capture();
    (void)Check(from, to, op);
    // The driver reads ordinary memory during the call, when earlier work may yet write it.
    on.synchronize(where);
    Submit(op, from, to);
    on.synchronize(where);
}

}  // namespace detail

/// Queues a copy between device or pinned memory of equal size, in one enqueueing call. Ordinary
/// host memory goes through `copy_blocking`, `io::upload` or `io::download`.
template <gpu_memory From, gpu_memory To>
    requires copyable_to<From, To>
void copy(const stream& on, From&& from, To&& to,
          std::source_location where = std::source_location::current()) {
    detail::stream_operation op{detail::timeline_of(on), "copying", where,
                                detail::batch_place::listed};
    detail::submit_copy(op, from, to);
}

/// Ordinary host memory is refused. The compiler's error shows the last parameter.
template <class From, class To>
    requires(host_range<From> && !gpu_memory<From> && gpu_memory<To>) ||
                (gpu_memory<From> && host_range<To> && !gpu_memory<To>)
void copy(const stream&, From&&, To&&, detail::host_memory_needs_copy_blocking = {}) = delete;

/// Copies to or from any contiguous host memory, after the work already in `on`, and blocks until
/// that is done.
template <class From, class To>
    requires((host_range<From> && gpu_memory<To>) || (gpu_memory<From> && host_range<To>)) &&
            copyable_to<From, To>
void copy_blocking(const stream& on, From&& from, To&& to,
                   std::source_location where = std::source_location::current()) {
    detail::copy_and_wait<detail::plan_copy<From, To>,
                          detail::submit_copy<detail::stream_operation, From, To>>(on, from, to,
                                                                                   where);
}

}  // namespace cudrive::inline v2
