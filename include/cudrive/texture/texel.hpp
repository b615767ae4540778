#pragma once

#include <cudrive/memory/span.hpp>
#include <cudrive/texture/detail/number.hpp>

#include <cuda.h>

#include <array>
#include <cstddef>
#include <type_traits>

namespace cudrive::inline v2 {

namespace detail {

/// The type of each of an element's channels.
template <class T>
struct channel_of : std::type_identity<T> {};

template <class Channel, std::size_t Count>
struct channel_of<std::array<Channel, Count>> : std::type_identity<Channel> {};

template <class Vector>
    requires requires { &Vector::x; }
struct channel_of<Vector> : std::type_identity<decltype(Vector::x)> {};

struct texel_format {
    number channel;
    unsigned channels;

    [[nodiscard]] constexpr bool has_valid_channel() const noexcept {
        return (channel.is_integer() || channel.kind == number_kind::ieee) && channel.bytes <= 4;
    }

    [[nodiscard]] constexpr bool has_valid_count() const noexcept {
        return channels == 1 || channels == 2 || channels == 4;
    }

    [[nodiscard]] constexpr std::size_t bytes() const noexcept { return channel.bytes * channels; }

    [[nodiscard]] constexpr CUarray_format native() const noexcept {
        const bool sign = channel.kind == number_kind::signed_integer;
        if (!channel.is_integer())
            return channel.bytes == 2 ? CU_AD_FORMAT_HALF : CU_AD_FORMAT_FLOAT;
        if (channel.bytes == 1) return sign ? CU_AD_FORMAT_SIGNED_INT8 : CU_AD_FORMAT_UNSIGNED_INT8;
        if (channel.bytes == 2) {
            return sign ? CU_AD_FORMAT_SIGNED_INT16 : CU_AD_FORMAT_UNSIGNED_INT16;
        }
        return sign ? CU_AD_FORMAT_SIGNED_INT32 : CU_AD_FORMAT_UNSIGNED_INT32;
    }
};

template <class T, class Channel = typename channel_of<std::remove_const_t<T>>::type>
inline constexpr texel_format layout_of{number_of<Channel>(),
                                        sizeof(T) / number_of<Channel>().bytes};

/// The format of `T`, or a compile error that says why it has none.
template <class T>
constexpr texel_format format_of() noexcept {
    static_assert(layout_of<T>.has_valid_channel(),
                  "cudrive: a texel's channels are integers of up to 32 bits, float or __half");
    static_assert(layout_of<T>.has_valid_count(),
                  "cudrive: a texel has 1, 2 or 4 channels; pad three channels to four");
    return layout_of<T>;
}

}  // namespace detail

/// What can be in an array or a texture: an integer of up to 32 bits, a `float` or a `__half`; or 2
/// or 4 of one of these, as a `std::array` or a vector type such as `uchar4`.
template <class T>
concept texel = gpu_element<T> && detail::layout_of<T>.has_valid_channel() &&
                detail::layout_of<T>.has_valid_count();

}  // namespace cudrive::inline v2
