#pragma once

#include <cudrive/core/access.hpp>
#include <cudrive/driver/operation.hpp>
#include <cudrive/gpu/context.hpp>
#include <cudrive/lifetime/handle_resource.hpp>
#include <cudrive/memory/span.hpp>
#include <cudrive/texture/array_shape.hpp>
#include <cudrive/texture/detail/array_base.hpp>
#include <cudrive/texture/detail/array_rules.hpp>
#include <cudrive/texture/texel.hpp>
#include <cudrive/texture/texel_array.hpp>

#include <cuda.h>

#include <cstddef>
#include <optional>
#include <source_location>
#include <system_error>

namespace cudrive::inline v2 {

namespace detail {

/// Where an array is in another API's memory, if it is.
struct external_place {
    handle_resource<CUexternalMemory>* memory = nullptr;
    std::size_t offset = 0;
    bool color_target = false;
};

}  // namespace detail

/// Arrays that each have half the width, height and depth of the one before, and as many layers.
/// Copies and levels share it, and it can be dropped at any time and on any thread.
template <gpu_element T>
class mipmapped_array : public detail::array_base {
public:
    using value_type = T;  ///< the element

    /// Allocates `count` uninitialised levels, or all down to a single element.
    mipmapped_array(const cudrive::context& home, const array_shape& size,
                    std::optional<unsigned> count = {}, array_options wanted = {},
                    std::source_location where = std::source_location::current())
        : mipmapped_array{home,
                          size,
                          count.value_or(detail::full_level_count(size)),
                          wanted,
                          detail::external_place{},
                          where} {}

    /// The driver's handle.
    [[nodiscard]] CUmipmappedArray native() const noexcept { return handle_; }

    /// How many levels it has.
    [[nodiscard]] unsigned levels() const noexcept { return levels_; }

    /// One level, counted from the largest. It keeps all of them alive.
    [[nodiscard]] texel_array<T> level(
        unsigned index, std::source_location where = std::source_location::current()) const {
        const detail::operation op = begin("taking a mip level", where);
        if (index >= levels_) {
            op.refuse(std::errc::result_out_of_range, "there is no level ", index,
                      "; the array has ", levels_);
        }
        CUarray found = nullptr;
        op.call(detail::cu::MipmappedArrayGetLevel, &found, handle_, index);
        return detail::access::make<texel_array<T>>(*this, index, found);
    }

private:
    friend detail::access;

    mipmapped_array(const cudrive::context& home, const array_shape& size, unsigned count,
                    array_options wanted, detail::external_place place, std::source_location where)
        : array_base{home, size, wanted}, levels_{count} {
        const detail::operation op = begin("creating a mipmapped array", where);
        const auto description = detail::describe_array(size, wanted, detail::format_of<T>(), op);
        if (const unsigned most = detail::full_level_count(size); levels_ == 0 || levels_ > most) {
            op.refuse(std::errc::invalid_argument, "its shape allows 1 to ", most, " levels, not ",
                      levels_);
        }
        if (place.memory == nullptr) {
            handle_ = allocate(op, detail::cu::MipmappedArrayCreate,
                               detail::cu::MipmappedArrayDestroy, sizeof(T), description, levels_);
            return;
        }
        CUDA_EXTERNAL_MEMORY_MIPMAPPED_ARRAY_DESC part{place.offset, description, levels_, {}};
        if (place.color_target) part.arrayDesc.Flags |= CUDA_ARRAY3D_COLOR_ATTACHMENT;
        handle_ = create(op, {place.memory}, bytes_of(sizeof(T)),
                         detail::cu::ExternalMemoryGetMappedMipmappedArray,
                         detail::cu::MipmappedArrayDestroy, place.memory->handle, &part);
    }

    unsigned levels_;
    CUmipmappedArray handle_ = nullptr;
};

}  // namespace cudrive::inline v2
