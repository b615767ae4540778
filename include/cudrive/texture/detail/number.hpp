#pragma once

#include <cudrive/core/version.hpp>

#include <concepts>
#include <cstddef>
#include <cstdint>

// CUDA's 16-bit floats, which can be recognised without their large headers.
struct __half;
struct __nv_bfloat16;

namespace cudrive::inline v2::detail {

enum class number_kind : std::uint8_t { none, unsigned_integer, signed_integer, ieee, bfloat };

/// What the hardware needs to know of a scalar type.
struct number {
    number_kind kind = number_kind::none;
    std::size_t bytes = 0;

    [[nodiscard]] constexpr bool is_integer() const noexcept {
        return kind == number_kind::unsigned_integer || kind == number_kind::signed_integer;
    }

    friend constexpr bool operator==(const number&, const number&) = default;
};

template <class T>
constexpr number number_of() noexcept {
    using enum number_kind;
    if (std::unsigned_integral<T> || std::same_as<T, std::byte>) {
        return {unsigned_integer, sizeof(T)};
    }
    if (std::signed_integral<T>) return {signed_integer, sizeof(T)};
    if (std::floating_point<T> || std::same_as<T, __half>) return {ieee, sizeof(T)};
    return {std::same_as<T, __nv_bfloat16> ? bfloat : none, sizeof(T)};
}

}  // namespace cudrive::inline v2::detail
