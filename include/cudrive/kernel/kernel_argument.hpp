#pragma once

#include <cudrive/core/access.hpp>
#include <cudrive/core/gpu_copyable.hpp>
#include <cudrive/core/separate.hpp>
#include <cudrive/kernel/detail/value_type.hpp>
#include <cudrive/lifetime/record.hpp>
#include <cudrive/lifetime/use.hpp>
#include <cudrive/memory/memory_concepts.hpp>

#include <algorithm>
#include <array>
#include <cstddef>
#include <memory>
#include <source_location>
#include <span>
#include <type_traits>
#include <vector>

namespace cudrive::inline v2 {

namespace detail {

/// What a kernel gets for `arg` if nothing is known of the parameter.
template <class Arg>
decltype(auto) untyped_value(const Arg& arg) noexcept {
    if constexpr (gpu_memory<Arg>) {
        return arg.data();
    } else if constexpr (tracked_handle<Arg>) {
        return arg.native();
    } else {
        return arg;
    }
}

template <class Arg>
concept untyped_argument =
    gpu_memory<Arg> || tracked_handle<Arg> || (is_gpu_copyable<Arg> && !std::is_array_v<Arg>);

/// The type of an argument that is not converted. A number that both signs have may go as either.
template <class Value>
constexpr value_type type_of_value(const Value& value) noexcept {
    value_type type = type_of<Value>();
    if constexpr (std::is_integral_v<Value> && !std::is_same_v<Value, bool>) {
        if (type.base != value_type::family::address &&
            static_cast<std::make_signed_t<Value>>(value) >= 0)
            type.base = value_type::family::integer;
    }
    return type;
}

/// The bytes of a value that a kernel gets. A view ends with its reference, which stays behind.
template <class Value>
inline constexpr std::size_t parameter_size =  // NOLINTNEXTLINE(bugprone-sizeof-expression)
    sizeof(Value) - (tracked_view<Value> ? sizeof(weak_ref<resource>) : 0);

template <class Value>
std::span<const std::byte> bytes_of(const Value& value) noexcept {
    return {reinterpret_cast<const std::byte*>(std::addressof(value)), parameter_size<Value>};
}

}  // namespace detail

/// One argument of an `untyped_kernel`, for lists that are built at run time. It has a copy of its
/// value, and keeps what that refers to alive. One of over 16 bytes allocates.
class kernel_argument {
public:
    /// A buffer or a span, passed as its pointer; a texture or a surface, as its handle; or a
    /// value.
    template <detail::untyped_argument Arg>
    kernel_argument(const Arg& arg,  // NOLINT(*-explicit-*)
                    std::source_location where = std::source_location::current())
        : state_{detail::keep_resource(arg, {.doing = "listing an argument", .where = where})} {
        store(detail::bytes_of(detail::untyped_value(arg)));
        type_ = detail::type_of_value(detail::untyped_value(arg));
    }

    /// A value given as its bytes.
    [[nodiscard]] static kernel_argument from_bytes(std::span<const std::byte> value) {
        kernel_argument made;
        made.store(value);
        return made;
    }

    /// What the kernel will receive.
    [[nodiscard]] std::span<const std::byte> bytes() const noexcept {
        if (large_.empty()) return {small_.data(), small_size_};
        return {large_.data(), large_.size()};
    }

private:
    friend detail::access;

    friend detail::value_type type_of_value(const kernel_argument& listed) noexcept {
        return listed.type_;
    }

    kernel_argument() = default;

    [[nodiscard]] const detail::used_resource& used_resource() const noexcept { return state_; }

    void store(std::span<const std::byte> value);

    alignas(16) std::array<std::byte, 16> small_{};
    std::size_t small_size_ = 0;
    detail::value_type type_;
    std::vector<std::byte> large_;
    detail::used_resource state_;
};

namespace detail {

inline std::span<const std::byte> bytes_of(const kernel_argument& listed) noexcept {
    return listed.bytes();
}

}  // namespace detail

}  // namespace cudrive::inline v2

#if CUDRIVE_DEFINITIONS

namespace cudrive::inline v2 {

CUDRIVE_OUT_OF_LINE void kernel_argument::store(std::span<const std::byte> value) {
    if (value.size() > small_.size())
        return large_.assign(value.data(), value.data() + value.size());
    small_size_ = value.size();
    std::copy_n(value.data(), value.size(), small_.data());
}

}  // namespace cudrive::inline v2

#endif
