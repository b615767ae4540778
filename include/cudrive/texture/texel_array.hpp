#pragma once

#include <cudrive/core/access.hpp>
#include <cudrive/gpu/context.hpp>
#include <cudrive/lifetime/use.hpp>
#include <cudrive/memory/detail/box.hpp>
#include <cudrive/memory/extent.hpp>
#include <cudrive/memory/span.hpp>
#include <cudrive/texture/array_shape.hpp>
#include <cudrive/texture/detail/array_base.hpp>
#include <cudrive/texture/detail/array_rules.hpp>
#include <cudrive/texture/texel.hpp>

#include <cuda.h>

#include <source_location>

namespace cudrive::inline v2 {

template <gpu_element T>
class array_box;

/// Device memory in a layout of the GPU's own, which `copy`, textures and surfaces can reach. `T`
/// is a `texel`. Copies share it, and it can be dropped at any time and on any thread.
template <gpu_element T>
class texel_array : public detail::array_base {
public:
    using value_type = T;  ///< the element

    /// Allocates uninitialised memory, which any stream may use at once.
    texel_array(const cudrive::context& home, const array_shape& size, array_options wanted = {},
                std::source_location where = std::source_location::current())
        : array_base{home, size, wanted} {
        const detail::operation op = begin("creating an array", where);
        handle_ = allocate(op, detail::cu::Array3DCreate, detail::cu::ArrayDestroy, sizeof(T),
                           detail::describe_array(size, wanted, detail::format_of<T>(), op));
    }

    /// The driver's handle.
    [[nodiscard]] CUarray native() const noexcept { return handle_; }

    /// Its size as copies see it. Layers are slices, and so are a cube's faces: +x, -x, +y, -y, +z
    /// and -z.
    [[nodiscard]] extent3d extent() const noexcept { return detail::extent_of(shape()); }

    /// A part to copy to or from. Throws unless that is all inside.
    [[nodiscard]] array_box<T> box(
        offset3d origin, extent3d size,
        std::source_location where = std::source_location::current()) const {
        detail::require_inside(origin, size, extent(), where);
        return detail::access::make<array_box<T>>(*this, origin, size);
    }

private:
    friend detail::access;

    texel_array(const array_base& whole, unsigned level, CUarray handle)
        : array_base{whole, level}, handle_{handle} {}

    texel_array(const cudrive::context& home, const array_shape& size, array_options wanted,
                CUarray handle, detail::resource& lent)
        : array_base{home, size, wanted}, handle_{handle} {
        borrow(lent);
    }

    explicit operator detail::box_place() const noexcept {
        return {.type = CU_MEMORYTYPE_ARRAY, .array = handle_};
    }

    CUarray handle_ = nullptr;
};

/// A part of an array, for `copy`. It shares the array.
template <gpu_element T>
class array_box {
public:
    using value_type = T;  ///< the element

    /// Its size in elements.
    [[nodiscard]] extent3d extent() const noexcept { return extent_; }

private:
    friend detail::access;

    array_box(const texel_array<T>& whole, offset3d origin, extent3d size)
        : whole_{whole}, origin_{origin}, extent_{size} {}

    [[nodiscard]] detail::resource* used_resource() const noexcept {
        return detail::access::used_resource(whole_);
    }

    explicit operator detail::box_place() const noexcept {
        return {.type = CU_MEMORYTYPE_ARRAY, .array = whole_.native(), .origin = origin_};
    }

    texel_array<T> whole_;
    offset3d origin_;
    extent3d extent_;
};

}  // namespace cudrive::inline v2
