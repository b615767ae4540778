#pragma once

#include <cudrive/core/separate.hpp>
#include <cudrive/driver/address.hpp>
#include <cudrive/gpu/stream.hpp>
#include <cudrive/lifetime/use.hpp>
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

/// A fill, for a stream or a graph to take.
struct fill_command {
    /// The widest memset that both the address and the pattern allow.
    [[nodiscard]] std::size_t unit() const noexcept {
        std::size_t width = 4;
        while (to % width != 0 || pattern.size() % width != 0) width /= 2;
        return width;
    }

    /// Whether one memset does it all.
    [[nodiscard]] bool is_memset() const noexcept {
        return std::memcmp(pattern.data(), pattern.data() + unit(), pattern.size() - unit()) == 0;
    }

    CUdeviceptr to;
    std::size_t bytes;
    std::span<const std::byte> pattern;
    const resource* written;
    bool pinned;
};

/// Repeats `unit`, of 1, 2 or 4 bytes, over `bytes` bytes.
void set_memory(const stream_operation& op, CUdeviceptr to, std::size_t bytes,
                std::span<const std::byte> unit);

inline void submit(stream_operation& op, const fill_command& command) {
    const auto& [to, bytes, pattern, written, pinned] = command;
    if (bytes == 0) return;
    refuse_overwriting(written, to, bytes, op);
    if (op.try_listing(command)) return;
    const std::size_t unit = command.unit();
    if (command.is_memset()) {
        set_memory(op, to, bytes, pattern.first(unit));
        if (op.capturing()) op.assign_to_node();
        return;
    }

    // No memset is that wide. Write one element, and keep doubling it.
    for (std::size_t at = 0; at < pattern.size(); at += unit) {
        set_memory(op, to + at, unit, pattern.subspan(at, unit));
    }
    for (std::size_t done = pattern.size(); done < bytes; done *= 2) {
        copy_bytes(op, to, to + done, std::min(done, bytes - done), pinned);
    }
}

template <class Target, class Memory>
auto submit_fill(Target& target, Memory& memory, const element_of<Memory>& value) {
    const used_resource held = memory.empty() ? used_resource{} : use(memory, target);
    return submit(target, fill_command{device_address(memory.data()), memory.size_bytes(),
                                       std::as_bytes(std::span{&value, 1}), held.used,
                                       is_pinned(memory, held.used)});
}

}  // namespace detail

/// Queues setting every element to `value`. That is one enqueueing call if the value's bytes repeat
/// every four, as zeros do; otherwise one for each four bytes of it, and about log2(size) copies.
template <gpu_memory Memory>
    requires(!std::is_const_v<detail::element_of<Memory>>)
void fill(const stream& on, Memory&& memory, const detail::fill_value<Memory>& value,
          std::source_location where = std::source_location::current()) {
    detail::stream_operation op{detail::timeline_of(on), "filling", where,
                                detail::batch_place::listed};
    detail::submit_fill(op, memory, value);
}

}  // namespace cudrive::inline v2

#if CUDRIVE_DEFINITIONS

namespace cudrive::inline v2::detail {

CUDRIVE_OUT_OF_LINE void set_memory(const stream_operation& op, CUdeviceptr to, std::size_t bytes,
                                    std::span<const std::byte> unit) {
    const auto set = [&]<class Word>(const auto& function, Word word) {
        std::memcpy(&word, unit.data(), sizeof word);
        op.enqueue(function, to, word, bytes / sizeof word, op.stream());
    };
    switch (unit.size()) {
        case 4: set(cu::MemsetD32Async, std::uint32_t{}); break;
        case 2: set(cu::MemsetD16Async, std::uint16_t{}); break;
        default: set(cu::MemsetD8Async, std::uint8_t{});
    }
}

}  // namespace cudrive::inline v2::detail

#endif
