#pragma once

#include <cudrive/core/access.hpp>
#include <cudrive/gpu/context.hpp>
#include <cudrive/lifetime/record.hpp>
#include <cudrive/lifetime/use.hpp>
#include <cudrive/memory/span.hpp>
#include <cudrive/texture/detail/number.hpp>
#include <cudrive/texture/detail/tensor_rules.hpp>
#include <cudrive/texture/tensor_layout.hpp>

#include <cuda.h>

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <source_location>
#include <type_traits>
#include <vector>

namespace cudrive::inline v2 {

/// Describes a tensor to the bulk copy engine of sm_90 and later. It is a plain value, which a
/// kernel takes as a `const __grid_constant__ CUtensorMap`. It is a view, like the span that it is
/// made from: a launch with it counts as a use of the buffer.
class tensor_map {
public:
    /// A map by which each copy moves one `box` of elements. Throws if a rule of the engine is
    /// broken, or if the tensor is not all inside `memory`.
    template <class T, auto Kind>
    [[nodiscard]] static tensor_map tiled(
        const context& home, basic_span<T, Kind> memory, const tensor_layout& layout,
        const std::vector<std::size_t>& box, const tensor_map_options& options = {},
        std::source_location where = std::source_location::current()) {
        const detail::operation op = begin(home, where);
        const detail::checked_tensor tensor{untyped(memory), layout, options, op};
        const auto checked_box = tensor.box(box);
        return encode(detail::cu::TensorMapEncodeTiled, home, detail::view_of(memory), tensor, op,
                      checked_box.data());
    }

    /// A map by which each copy gathers a `window` of pixels, for a convolution.
    template <class T, auto Kind>
    [[nodiscard]] static tensor_map im2col(
        const context& home, basic_span<T, Kind> memory, const tensor_layout& layout,
        const im2col_window& window, const tensor_map_options& options = {},
        std::source_location where = std::source_location::current()) {
        const detail::operation op = begin(home, where);
        const detail::checked_tensor tensor{untyped(memory), layout, options, op};
        tensor.check(window);
        return encode(detail::cu::TensorMapEncodeIm2col, home, detail::view_of(memory), tensor, op,
                      window.lower.data(), window.upper.data(),
                      static_cast<cuuint32_t>(window.channels),
                      static_cast<cuuint32_t>(window.pixels));
    }

    /// The driver's type, for a struct or a buffer. Work that gets only this needs `used_on`.
    [[nodiscard]] CUtensorMap native() const noexcept { return std::bit_cast<CUtensorMap>(words_); }

private:
    friend detail::access;

    // Not a CUtensorMap: headers differ on its alignment, which coroutine frames would not honour
    // anyway. A launch copies the bytes to where the kernel wants them.
    using words = std::array<std::uint64_t, 16>;

    using view = detail::weak_ref<detail::resource>;

    tensor_map(const words& encoded, view viewed) noexcept : words_{encoded}, viewed_{viewed} {}

    [[nodiscard]] view used_resource() const noexcept { return viewed_; }

    static detail::operation begin(const context& home, std::source_location where) {
        return {*detail::access::state(home), "making a tensor map", where};
    }

    template <class T, auto Kind>
    static detail::tensor_memory untyped(basic_span<T, Kind> memory) noexcept {
        return {memory.data(), memory.size_bytes(), detail::number_of<std::remove_const_t<T>>()};
    }

    // The two functions differ only in the arguments that say what one copy moves.
    template <class Function, class... Moved>
    static tensor_map encode(const Function& function, const context& home, view viewed,
                             const detail::checked_tensor& tensor, const detail::call_site& site,
                             Moved... moved) {
        const arch target = home.device().arch(site.where);
        tensor.check(target);
        alignas(128) CUtensorMap made{};
        site.call(function, &made, static_cast<int>(tensor.type), tensor.rank,
                  const_cast<void*>(tensor.first), tensor.sizes.data(), tensor.strides.data(),
                  moved..., tensor.steps.data(), static_cast<int>(tensor.interleave),
                  static_cast<int>(tensor.swizzle), static_cast<int>(tensor.l2_fetch),
                  tensor.nan_fill ? 1 : 0);
        auto encoded = std::bit_cast<words>(made);
        // On Blackwell, bit 85 lets the engine touch the 128 KiB from the start. Drivers up to 595
        // at least set it for some tensors whose memory is smaller, which then fault now and then.
        if (target >= arch{10, 0} && target < arch{13, 0} && tensor.bytes < 128 * std::size_t{1024})
            encoded[1] &= ~(std::uint64_t{1} << 21U);
        return tensor_map{encoded, viewed};
    }

    words words_;
    view viewed_;
};

}  // namespace cudrive::inline v2
