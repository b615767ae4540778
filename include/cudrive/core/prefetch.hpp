#pragma once

#include <cstddef>
#include <cstdint>

namespace cudrive::inline v1::detail {

/// Starts loading the cache lines from `before` bytes ahead of `place` to `after` bytes past it,
/// for writing. It is only a hint, so they need not be anyone's memory.
inline void prefetch(const void* place, std::size_t before, std::size_t after) noexcept {
    constexpr std::uintptr_t line = 64;
    const auto middle = reinterpret_cast<std::uintptr_t>(place);
    for (auto at = (middle - before) & ~(line - 1); at < middle + after; at += line) {
        __builtin_prefetch(reinterpret_cast<const void*>(at), 1);  // NOLINT(*-no-int-to-ptr)
    }
}

}  // namespace cudrive::inline v1::detail
