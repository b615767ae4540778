#pragma once

#include <cudrive/texture/detail/number.hpp>
#include <cudrive/texture/tensor_layout.hpp>

#include <cstddef>
#include <optional>

namespace cudrive::inline v2::detail {

/// Signed types that the engine lacks go as unsigned ones, which copy alike.
constexpr std::optional<tensor_type> tensor_type_of(number element) noexcept {
    using enum tensor_type;
    if (element.kind == number_kind::none) return std::nullopt;
    if (element.kind == number_kind::bfloat) return bfloat16;
    const auto choose = [&](tensor_type no_sign, tensor_type sign, tensor_type floating) {
        if (!element.is_integer()) return floating;
        return element.kind == number_kind::signed_integer ? sign : no_sign;
    };
    switch (element.bytes) {
        case 1: return uint8;
        case 2: return choose(uint16, uint16, float16);
        case 4: return choose(uint32, int32, float32);
        case 8: return choose(uint64, int64, float64);
        default: return std::nullopt;
    }
}

constexpr std::size_t bits_of(tensor_type type) noexcept {
    using enum tensor_type;
    switch (type) {
        case uint4:
        case uint4_padded: return 4;
        case uint6_padded: return 6;
        case uint8: return 8;
        case uint16:
        case float16:
        case bfloat16: return 16;
        case uint64:
        case int64:
        case float64: return 64;
        default: return 32;
    }
}

}  // namespace cudrive::inline v2::detail
