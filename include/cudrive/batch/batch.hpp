#pragma once

#include <cudrive/async/awaitable.hpp>
#include <cudrive/batch/detail/batch_scope.hpp>
#include <cudrive/batch/queued_batch.hpp>
#include <cudrive/core/access.hpp>
#include <cudrive/gpu/stream.hpp>

#include <concepts>
#include <source_location>
#include <type_traits>
#include <utility>

namespace cudrive::inline v2 {

/// How to run a batch.
struct batch_options {
    /// For a stream that is borrowed, or whose `native()` has been taken: the caller vouches that
    /// while the callable runs, other code uses the handle only inside `with_native`.
    bool trust_handle = false;
};

/// Calls `calls` once, now, and has the effect of that: but what it queues in `on` runs as a cached
/// graph once the same kernels have come before, whatever their arguments and sizes. All is queued
/// when this returns, or throws. A replay allocates nothing.
template <std::invocable Function>
    requires std::is_void_v<std::invoke_result_t<Function>>
queued_batch batch(const stream& on, Function&& calls, batch_options options = {},
                   std::source_location where = std::source_location::current()) {
    detail::check_awaited_callable<Function>();
    const stream kept = on;  // NOLINT(performance-unnecessary-copy-*): `calls` may replace it
    detail::timeline& line = detail::timeline_of(kept);
    detail::batch_scope scope{line, options.trust_handle, where};
    try {
        std::forward<Function>(calls)();
    } catch (...) {
        scope.close();  // if this throws, so would an earlier call have
        throw;
    }
    return detail::access::make<queued_batch>(line, scope.finish());
}

}  // namespace cudrive::inline v2
