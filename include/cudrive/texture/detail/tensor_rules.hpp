/// The rules of the bulk copy engine. The driver would say only "invalid value".
#pragma once

#include <cudrive/driver/address.hpp>
#include <cudrive/driver/call_site.hpp>
#include <cudrive/gpu/arch.hpp>
#include <cudrive/memory/detail/box.hpp>
#include <cudrive/texture/detail/number.hpp>
#include <cudrive/texture/detail/tensor_types.hpp>
#include <cudrive/texture/tensor_layout.hpp>

#include <cuda.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>
#include <system_error>
#include <type_traits>
#include <vector>

namespace cudrive::inline v2::detail {

/// The memory under a tensor.
struct tensor_memory {
    const void* first;
    std::size_t bytes;
    number element;
};

/// A tensor and its options, in the form that the driver takes. Making one checks the rules that
/// tiled and im2col maps share.
class checked_tensor {
public:
    static constexpr std::size_t max_rank = 5;

    template <class Number>
    using list = std::array<Number, max_rank>;

    checked_tensor(const tensor_memory& memory, const tensor_layout& layout,
                   const tensor_map_options& options, const call_site& site)
        : first{memory.first},
          bytes{memory.bytes},
          interleave{layout.interleave},
          swizzle{options.swizzle},
          l2_fetch{options.l2_fetch},
          nan_fill{options.nan_fill},
          site_{site} {
        const auto known = layout.type ? layout.type : tensor_type_of(memory.element);
        require(known.has_value(), "the memory's elements have no tensor_type: set the layout's");
        type = *known;
        take_sizes(layout.sizes);
        take_strides(layout.strides, memory);
        take_options(options);
    }

    /// Checks the box of a tiled map.
    [[nodiscard]] list<cuuint32_t> box(const std::vector<std::size_t>& given) const {
        require_count("box", given.size(), rank);
        list<cuuint32_t> all{};
        for (std::size_t i = 0; i < rank; ++i) {
            all[i] = in_range<cuuint32_t>("box", i, given[i], 1, 256);
        }
        check_row("box[0]", given[0]);
        require(interleaved() || given[0] * bits_of(type) % 128 == 0, "box[0] is ", given[0],
                " elements of ", bits_of(type), " bits, which is not a multiple of 16 bytes");
        return all;
    }

    /// Checks the window of an im2col map.
    void check(const im2col_window& window) const {
        require(rank >= 3, "im2col needs 3 to 5 dimensions, not ", rank);
        require_count("lower", window.lower.size(), rank - 2);
        require_count("upper", window.upper.size(), rank - 2);
        const int limit = 1 << (16 / (rank - 2) - 1);  // a corner's offsets share 16 bits
        for (std::size_t i = 0; i < rank - 2; ++i) {
            const auto lower =
                in_range<std::int64_t>("lower", i, window.lower[i], -limit, limit - 1);
            const auto upper =
                in_range<std::int64_t>("upper", i, window.upper[i], -limit, limit - 1);
            require(static_cast<std::int64_t>(sizes[i + 1]) + upper > lower, "lower[", i,
                    "] = ", lower, " and upper[", i, "] = ", upper, " leave nothing of a size of ",
                    sizes[i + 1]);
        }
        require(window.channels >= 1 && window.channels <= 256, "channels is ", window.channels,
                ", not from 1 to 256");
        require(window.pixels >= 1 && window.pixels <= 1024, "pixels is ", window.pixels,
                ", not from 1 to 1024");
        check_row("channels", window.channels);
    }

    /// Checks that a GPU has the engine, and all of it that is asked for.
    void check(const arch& gpu) const {
        const auto needs = [&](bool wanted, std::string_view what, const arch& oldest) {
            if (!wanted || gpu >= oldest) return;
            site_.refuse(std::errc::not_supported, what, " need ", oldest.name(),
                         " or later, and the device is ", gpu.name());
        };
        needs(true, "tensor maps", {9, 0});
        needs(bits_of(type) < 8, "elements of 4 and 6 bits", {10, 0});
        needs(swizzle > tensor_swizzle::bytes_128, "swizzles with atoms", {10, 0});
    }

    const void* first;
    std::size_t bytes;  ///< of its memory
    tensor_type type{};
    tensor_interleave interleave;
    tensor_swizzle swizzle;
    tensor_l2_fetch l2_fetch;
    bool nan_fill;
    cuuint32_t rank = 0;
    list<cuuint64_t> sizes{};
    list<cuuint64_t> strides{};
    list<cuuint32_t> steps{1, 1, 1, 1, 1};

private:
    template <class... Parts>
    void require(bool rule, const Parts&... otherwise) const {
        if (!rule) site_.refuse(std::errc::invalid_argument, otherwise...);
    }

    void require_count(std::string_view name, std::size_t count, std::size_t wanted) const {
        require(count == wanted, name, " has ", count, " entries, and ", rank, " dimensions need ",
                wanted);
    }

    template <class Result, class Value>
    Result in_range(std::string_view name, std::size_t index, Value value,
                    std::type_identity_t<Value> least, std::type_identity_t<Value> most) const {
        require(value >= least && value <= most, name, "[", index, "] is ", value, ", not from ",
                least, " to ", most);
        return static_cast<Result>(value);
    }

    [[nodiscard]] bool interleaved() const noexcept {
        return interleave != tensor_interleave::none;
    }

    [[nodiscard]] bool padded() const noexcept { return type >= tensor_type::uint4_padded; }

    void take_sizes(const std::vector<std::size_t>& given) {
        require(!given.empty() && given.size() <= max_rank, "a tensor has 1 to 5 dimensions, not ",
                given.size());
        rank = static_cast<cuuint32_t>(given.size());
        require(!interleaved() || rank >= 3, "interleaving needs 3 to 5 dimensions, not ", rank);
        for (std::size_t i = 0; i < rank; ++i) {
            sizes[i] = in_range<cuuint64_t>("sizes", i, given[i], 1, std::size_t{1} << 31U);
        }
        const std::size_t multiple = padded() ? 128 : std::max<std::size_t>(8 / bits_of(type), 1);
        require(sizes[0] % multiple == 0, "sizes[0] is ", sizes[0],
                ", and this packed type needs a multiple of ", multiple);
    }

    void take_strides(const std::vector<std::size_t>& given, const tensor_memory& memory) {
        const std::size_t alignment =
            padded() || interleave == tensor_interleave::bytes_32 ? 32 : 16;
        const std::size_t past = device_address(memory.first) % alignment;
        require(past == 0, "the memory must start at a multiple of ", alignment, " bytes, and is ",
                past, " past one");
        if (!given.empty()) require_count("strides", given.size(), rank - 1);

        std::size_t inner = sizes[0] * bits_of(type) / 8;  // all that one step of i + 1 passes over
        std::size_t reach = inner;
        for (std::size_t i = 0; i + 1 < rank; ++i) {
            const std::size_t stride = given.empty() ? inner : given[i];
            const auto require_stride = [&](bool rule, const auto&... fault) {
                require(rule, "strides[", i, "] is ", stride, " bytes",
                        given.empty() ? " with no padding" : "", ", which is ", fault...);
            };
            require_stride(stride < std::size_t{1} << 40U, "not below 2^40");
            require_stride(stride % alignment == 0, "not a multiple of ", alignment);
            require_stride(stride >= inner, "less than the ", inner,
                           " of the dimensions inside it");
            strides[i] = stride;
            inner = saturating_mul(stride, sizes[i + 1]);
            reach = saturating_add(reach, saturating_mul(stride, sizes[i + 1] - 1));
        }
        require_bytes(reach, memory.bytes, site_);
    }

    void take_options(const tensor_map_options& options) {
        if (!options.steps.empty()) require_count("steps", options.steps.size(), rank);
        for (std::size_t i = 0; i < options.steps.size(); ++i) {
            steps[i] = in_range<cuuint32_t>("steps", i, options.steps[i], 1, 8);
        }
        require(interleaved() || steps[0] == 1, "steps[0] is ", steps[0],
                ", and the engine would ignore it: only an interleaved layout can have one");

        using enum tensor_swizzle;
        const bool six_bits = type == tensor_type::uint6_padded;
        require(interleave != tensor_interleave::bytes_32 || swizzle == bytes_32,
                "an interleave of 32 bytes needs the swizzle bytes_32");
        require(!six_bits || !interleaved(), "uint6_padded cannot be interleaved");
        require(!padded() || swizzle == none || swizzle == bytes_128 ||
                    swizzle == bytes_128_atom_32 || (six_bits && swizzle == bytes_128_atom_64),
                "this padded type takes only the swizzles none, bytes_128, bytes_128_atom_32",
                six_bits ? ", bytes_128_atom_64" : "");
        require(!options.nan_fill || (type >= tensor_type::float16 && type < tensor_type::uint4),
                "nan_fill needs a floating-point type");
    }

    // The rules for the innermost run of elements in shared memory.
    void check_row(std::string_view name, std::size_t count) const {
        require(!padded() || count == 128, name, " is ", count, ", and a padded type needs 128");
        if (interleaved() || swizzle == tensor_swizzle::none) return;
        const std::size_t span = 16U << std::min(static_cast<unsigned>(swizzle), 3U);
        require(count * bits_of(type) <= span * 8, name, " is ", count, " elements of ",
                bits_of(type), " bits, which is more than the swizzle's ", span, " bytes");
    }

    call_site site_;
};

}  // namespace cudrive::inline v2::detail
