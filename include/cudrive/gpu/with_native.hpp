#pragma once

#include <cudrive/core/scope_guard.hpp>
#include <cudrive/gpu/stream.hpp>
#include <cudrive/lifetime/stream_operation.hpp>

#include <cuda.h>

#include <concepts>
#include <source_location>
#include <utility>

namespace cudrive::inline v2 {

/// Calls `function` with the stream's handle and its context current, and gives what that returns.
/// What it queues keeps its place in the order, in a batch too. Unlike `native()`, this leaves the
/// stream's batches fast, so nothing may queue work through the handle after it has returned.
template <std::invocable<CUstream> Function>
decltype(auto) with_native(const stream& on, Function&& function,
                           std::source_location where = std::source_location::current()) {
    detail::timeline& line = detail::timeline_of(on);
    ++line.held.lent;
    const detail::scope_exit take_back{[&] { --line.held.lent; }};
    detail::stream_operation op{line, "lending a stream's handle", where};
    op.enter_context();
    op.note_foreign_work();
    line.may_be_captured.store(true);
    return std::forward<Function>(function)(line.handle());
}

}  // namespace cudrive::inline v2
