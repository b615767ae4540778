#pragma once

#include <cudrive/core/access.hpp>
#include <cudrive/driver/address.hpp>
#include <cudrive/gpu/detail/stream_state.hpp>
#include <cudrive/gpu/stream.hpp>
#include <cudrive/memory/detail/location.hpp>
#include <cudrive/memory/memory_concepts.hpp>

#include <cuda.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <source_location>
#include <span>
#include <type_traits>

namespace cudrive::inline v2 {

namespace detail {

/// Repeats `unit`, of 1, 2 or 4 bytes, over `bytes` bytes.
inline void set_memory(CUstream stream, CUdeviceptr to, std::size_t bytes,
                       std::span<const std::byte> unit, const call_site& site) {
    const auto set = [&]<class Word>(const auto& function, Word word) {
        std::memcpy(&word, unit.data(), sizeof word);
        site.call(function, to, word, bytes / sizeof word, stream);
    };
    switch (unit.size()) {
        case 4: set(cu::MemsetD32Async, std::uint32_t{}); break;
        case 2: set(cu::MemsetD16Async, std::uint16_t{}); break;
        default: set(cu::MemsetD8Async, std::uint8_t{});
    }
}

/// The widest memset that both the address and the pattern allow.
inline std::size_t memset_unit(CUdeviceptr to, std::span<const std::byte> pattern) noexcept {
    std::size_t unit = 4;
    while (to % unit != 0 || pattern.size() % unit != 0) unit /= 2;
    return unit;
}

inline bool repeats(std::span<const std::byte> pattern, std::size_t unit) noexcept {
    return std::memcmp(pattern.data(), pattern.data() + unit, pattern.size() - unit) == 0;
}

inline void fill_pattern(const stream_ref& target, CUdeviceptr to, std::size_t bytes,
                         std::span<const std::byte> pattern, const call_site& site) {
    const std::size_t unit = memset_unit(to, pattern);
    if (repeats(pattern, unit)) {
        set_memory(target.handle, to, bytes, pattern.first(unit), site);
        return;
    }
    // No memset is that wide. Write one element, and keep doubling it.
    for (std::size_t at = 0; at < pattern.size(); at += unit) {
        set_memory(target.handle, to + at, unit, pattern.subspan(at, unit), site);
    }
    for (std::size_t done = pattern.size(); done < bytes; done *= 2) {
        copy_bytes(target, to, to + done, std::min(done, bytes - done), site);
    }
}

}  // namespace detail

/// Queues setting every element to `value`. That is one driver call if the value's bytes repeat
/// every four, as zeros do; otherwise one for each four bytes of it, and about log2(size) copies.
template <gpu_memory Memory>
    requires(!std::is_const_v<detail::element_of<Memory>>)
void fill(const stream& on, Memory&& memory, const detail::element_of<Memory>& value,
          std::source_location where = std::source_location::current()) {
    const detail::stream_ref& target = detail::access::state(on);
    const detail::stream_operation op{target, "filling", where};
    if (memory.empty()) return;
    detail::note_use(memory, target, op);
    detail::fill_pattern(target, detail::device_address(memory.data()), memory.size_bytes(),
                         std::as_bytes(std::span{&value, 1}), op);
}

}  // namespace cudrive::inline v2
