/// A stream can write an integer in memory, or wait for one, with no kernel.
#pragma once

#include <cudrive/driver/address.hpp>
#include <cudrive/gpu/stream.hpp>
#include <cudrive/lifetime/use.hpp>
#include <cudrive/memory/memory_concepts.hpp>

#include <cuda.h>

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <source_location>
#include <system_error>
#include <type_traits>

namespace cudrive::inline v2 {

/// Memory whose elements are integers of 32 or 64 bits. The driver refuses managed memory and that
/// of a pool, where a `device_buffer` usually comes from.
template <class Memory>
concept word_memory =
    gpu_memory<Memory> && std::integral<detail::element_of<Memory>> &&
    (sizeof(detail::element_of<Memory>) == 4 || sizeof(detail::element_of<Memory>) == 8);

/// What `wait_value` waits for the element to be, compared with its value.
enum class value_comparison : std::uint8_t {
    /// Their difference, taken as signed, is not negative: a counter may wrap.
    at_least = CU_STREAM_WAIT_VALUE_GEQ,
    equal = CU_STREAM_WAIT_VALUE_EQ,          ///< the same
    any_bit_set = CU_STREAM_WAIT_VALUE_AND,   ///< it has one of the value's bits
    any_bit_clear = CU_STREAM_WAIT_VALUE_NOR  ///< it lacks one of the value's bits
};

/// Where `write_value` writes.
struct write_value_options {
    std::size_t index = 0;  ///< of the element
};

/// Where and how `wait_value` looks.
struct wait_value_options {
    std::size_t index = 0;                                ///< of the element
    value_comparison until = value_comparison::at_least;  ///< what ends the wait
};

namespace detail {

/// Queues whichever of the two functions suits the width of the elements.
template <class Memory, class Narrow, class Wide>
void enqueue_on_word(const Narrow& narrow, const Wide& wide, stream_operation& op,
                     const Memory& memory, std::size_t index, std::uint64_t value, unsigned flags,
                     bool writes) {
    if (index >= memory.size()) {
        op.refuse(std::errc::result_out_of_range, "there is no element ", index, " among ",
                  memory.size());
    }
    const used_resource held = use(memory, op);
    const CUdeviceptr address = device_address(memory.data() + index);
    if (writes) refuse_overwriting(held.used, address, sizeof *memory.data(), op);
    const auto call = [&](const auto& function, auto word) {
        const stream_lock::guard turn = op.admit();
        const CUresult result = try_call(function, op.stream(), address, word, flags);
        if (result == CUDA_ERROR_NOT_SUPPORTED) {
            op.fail(function, result, " (the device lacks stream memory operations of ",
                    8 * sizeof word, " bits",
                    flags == CU_STREAM_WAIT_VALUE_NOR ? ", or any_bit_clear)" : ")");
        }
        if (result == CUDA_ERROR_INVALID_VALUE) {
            op.fail(
                function, result,
                " (the driver takes no managed memory, and none from a pool as a device_buffer's "
                "is: use a pinned_buffer, a growing_buffer or ipc::allocate)");
        }
        op.check(function, result);
    };
    if constexpr (sizeof *memory.data() == 4) {
        call(narrow, static_cast<cuuint32_t>(value));
    } else {
        call(wide, cuuint64_t{value});
    }
}

}  // namespace detail

/// Queues setting one element. Whoever sees it also sees what the stream wrote before. It is one
/// enqueueing call.
template <word_memory Memory>
    requires(!std::is_const_v<detail::element_of<Memory>>)
void write_value(const stream& on, Memory&& memory, detail::element_of<Memory> value,
                 write_value_options options = {},
                 std::source_location where = std::source_location::current()) {
    detail::stream_operation op{detail::timeline_of(on), "writing a value", where};
    detail::enqueue_on_word(detail::cu::StreamWriteValue32, detail::cu::StreamWriteValue64, op,
                            memory, options.index, static_cast<std::uint64_t>(value), 0,
                            /*writes=*/true);
}

/// Makes later work in the stream wait until one element compares with `value` as asked. The host
/// does not wait. The driver cannot see this dependency, so queue whatever writes the element
/// first.
template <word_memory Memory>
void wait_value(const stream& on, const Memory& memory, detail::element_of<Memory> value,
                wait_value_options options = {},
                std::source_location where = std::source_location::current()) {
    detail::stream_operation op{detail::timeline_of(on), "making a stream wait for a value", where};
    const bool clear = options.until == value_comparison::any_bit_clear;
    if (value == 0 && (clear || options.until == value_comparison::any_bit_set)) {
        op.refuse(std::errc::invalid_argument,
                  "the value has no bits to test, so the wait would never end");
    }
    // For a clear bit, the driver takes the bits to ignore.
    const auto bits = static_cast<std::uint64_t>(clear ? ~value : value);
    detail::enqueue_on_word(detail::cu::StreamWaitValue32, detail::cu::StreamWaitValue64, op,
                            memory, options.index, bits, static_cast<unsigned>(options.until),
                            /*writes=*/false);
}

}  // namespace cudrive::inline v2
