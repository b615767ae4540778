#pragma once

#include <cudrive/core/version.hpp>

#include <concepts>
#include <type_traits>

// NVIDIA's half-precision types, from cuda_fp16.h and cuda_bf16.h.
struct __half;
struct __half2;
struct __nv_bfloat16;
struct __nv_bfloat162;

namespace cudrive::inline v2 {

namespace detail {

template <class T>
concept ieee_half = std::same_as<T, __half> || std::same_as<T, __half2>;

template <class T>
concept brain_half = std::same_as<T, __nv_bfloat16> || std::same_as<T, __nv_bfloat162>;

template <class T>
concept half_type = ieee_half<std::remove_cvref_t<T>> || brain_half<std::remove_cvref_t<T>>;

template <class T>
concept plain_aggregate = std::is_aggregate_v<T> && std::is_trivially_destructible_v<T> &&
                          std::is_copy_constructible_v<std::remove_all_extents_t<T>>;

}  // namespace detail

/// Whether a copy of a `T`'s bytes is a copy of the `T`, so that it can be in a buffer or be a
/// kernel's argument. That is so for trivially copyable types; and for `__half2`, `__nv_bfloat162`
/// and aggregates of them, which have copy constructors. Specialise it for a class of your own.
template <class T>
inline constexpr bool is_gpu_copyable =
    std::is_trivially_copyable_v<T> || detail::half_type<T> || detail::plain_aggregate<T>;

}  // namespace cudrive::inline v2
