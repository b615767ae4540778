#pragma once

#include <cudrive/core/access.hpp>
#include <cudrive/gpu/detail/stream_uses.hpp>
#include <cudrive/memory/memory_concepts.hpp>

#include <array>
#include <cstddef>
#include <cstring>
#include <memory>
#include <span>
#include <type_traits>

namespace cudrive::inline v2 {

/// One argument of an `untyped_kernel`, for lists that are built at run time.
class kernel_argument {
public:
    // NOLINTBEGIN(*-explicit-*)

    /// A buffer or a span, passed as its pointer. A buffer must stay where it is until the launch.
    template <gpu_memory Memory>
    kernel_argument(const Memory& memory) noexcept
        : kernel_argument{static_cast<const void*>(memory.data())} {
        state_ = detail::access::uses(memory);
    }

    /// A texture or a surface, passed as its handle.
    template <detail::tracked_handle Object>
    kernel_argument(const Object& object) noexcept : kernel_argument{object.native()} {
        state_ = detail::access::uses(object);
    }

    /// A value. One of up to 16 bytes is copied; a larger one must live until the launch.
    template <class Value>
        requires(std::is_trivially_copyable_v<std::remove_reference_t<Value>> &&
                 !std::is_array_v<std::remove_reference_t<Value>> && !gpu_memory<Value> &&
                 !std::is_same_v<std::remove_cvref_t<Value>, kernel_argument>)
    kernel_argument(Value&& value) noexcept  // NOLINT(bugprone-forwarding-reference-overload)
        : size_{sizeof(Value)} {             // NOLINT(bugprone-sizeof-expression)
        if constexpr (sizeof(Value) <= small_size) {  // NOLINT(bugprone-sizeof-expression)
            std::memcpy(small_.data(), static_cast<const void*>(std::addressof(value)), size_);
        } else {
            static_assert(std::is_lvalue_reference_v<Value>,
                          "cudrive: a kernel_argument of over 16 bytes cannot be a temporary");
            large_ = std::addressof(value);
        }
    }

    // NOLINTEND(*-explicit-*)

    /// A value given as its bytes, which must live until the launch.
    [[nodiscard]] static kernel_argument from_bytes(std::span<const std::byte> value) noexcept {
        kernel_argument made;
        made.large_ = value.data();
        made.size_ = value.size();
        return made;
    }

    /// What the kernel will receive.
    [[nodiscard]] std::span<const std::byte> bytes() const noexcept {
        return {large_ != nullptr ? static_cast<const std::byte*>(large_) : small_.data(), size_};
    }

private:
    friend detail::access;

    static constexpr std::size_t small_size = 16;

    kernel_argument() = default;

    alignas(small_size) std::array<std::byte, small_size> small_{};
    const void* large_ = nullptr;
    std::size_t size_ = 0;
    const detail::stream_uses* state_ = nullptr;
};

}  // namespace cudrive::inline v2
