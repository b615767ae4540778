/// How elements and shapes are described in DLPack.
#pragma once

#include <cudrive/core/error.hpp>
#include <cudrive/driver/call_site.hpp>

#if __has_include(<dlpack/dlpack.h>) || !__has_include(<ATen/dlpack.h>)
#include <dlpack/dlpack.h>
#else
#include <ATen/dlpack.h>
#endif

#include <algorithm>
#include <array>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <span>
#include <string>
#include <system_error>
#include <type_traits>
#include <vector>

namespace cudrive::inline v2 {

/// `DLManagedTensor`, or the `DLManagedTensorVersioned` of DLPack 1.0 and later.
template <class Managed>
concept dlpack_managed = requires(Managed* managed) {
    { managed->dl_tensor } -> std::same_as<DLTensor&>;
    managed->deleter(managed);
};

namespace detail {

template <class Managed>
concept dlpack_versioned = requires(Managed managed) { managed.version; };

// Spelled out, since older headers lack them.
inline constexpr std::uint32_t dlpack_major = 1;
inline constexpr std::uint64_t dlpack_read_only = 1;
inline constexpr std::uint8_t dlpack_bool = 6;

template <class T>
consteval DLDataType builtin_dlpack_type() {
    static_assert((std::is_arithmetic_v<T> || std::same_as<T, std::byte>) && sizeof(T) <= 8,
                  "cudrive: specialise dlpack_type for this element");
    std::uint8_t code = std::is_signed_v<T> ? kDLInt : kDLUInt;
    if (std::floating_point<T>) code = kDLFloat;
    if (std::same_as<T, bool>) code = dlpack_bool;
    return {code, 8 * sizeof(T), 1};
}

/// Such as "float32", or "int8x4".
inline std::string dlpack_name(DLDataType type) {
    constexpr std::array kinds{"int", "uint", "float", "handle", "bfloat", "complex", "bool"};
    const std::string kind =
        type.code < kinds.size() ? kinds[type.code] : concat("code", type.code, "_");
    return concat(kind, type.bits, type.lanes == 1 ? "" : concat("x", type.lanes));
}

/// Such as "[2, 3]".
inline std::string list_text(std::span<const std::int64_t> numbers) {
    std::string text;
    for (const std::int64_t each : numbers) text += concat(text.empty() ? "" : ", ", each);
    return concat("[", text, "]");
}

/// How many elements a shape has. Refuses one that no memory can have, even without its zeros.
inline std::size_t count_elements(std::span<const std::int64_t> shape, std::size_t element_size,
                                  const call_site& site) {
    const std::size_t most = std::size_t{std::numeric_limits<std::ptrdiff_t>::max()} / element_size;
    std::size_t count = 1;
    for (const std::int64_t extent : shape) {
        if (extent < 0) {
            site.refuse(std::errc::invalid_argument, "the shape ", list_text(shape),
                        " is negative");
        }
        const auto factor = std::max(static_cast<std::size_t>(extent), std::size_t{1});
        if (factor > most / count) {
            site.refuse(std::errc::value_too_large, "the shape ", list_text(shape), " overflows");
        }
        count *= factor;
    }
    return std::find(shape.begin(), shape.end(), 0) == shape.end() ? count : 0;
}

inline std::vector<std::int64_t> row_major_strides(std::span<const std::int64_t> shape) {
    std::vector<std::int64_t> strides(shape.size(), 1);
    for (std::size_t i = shape.size(); i > 1; --i) {
        strides[i - 2] = strides[i - 1] * std::max(shape[i - 1], std::int64_t{1});
    }
    return strides;
}

}  // namespace detail

/// What DLPack calls an element. It is defined for numbers, `bool` and `std::byte`; specialise it
/// for others: `template <> inline constexpr DLDataType cudrive::dlpack_type<__half>{kDLFloat, 16,
/// 1};`
template <class T>
inline constexpr DLDataType dlpack_type = detail::builtin_dlpack_type<T>();

}  // namespace cudrive::inline v2
