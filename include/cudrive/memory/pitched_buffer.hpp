#pragma once

#include <cudrive/core/access.hpp>
#include <cudrive/core/error.hpp>
#include <cudrive/gpu/device_attributes.hpp>
#include <cudrive/gpu/stream.hpp>
#include <cudrive/lifetime/use.hpp>
#include <cudrive/memory/buffer.hpp>
#include <cudrive/memory/detail/box.hpp>
#include <cudrive/memory/extent.hpp>
#include <cudrive/memory/pitched_span.hpp>
#include <cudrive/memory/span.hpp>

#include <cstddef>
#include <numeric>
#include <source_location>
#include <system_error>
#include <type_traits>
#include <utility>

namespace cudrive::inline v2 {

/// A `device_buffer` in rows and slices. Rows are padded to a whole number of elements such that a
/// texture or a tensor map can start at any of them.
template <gpu_element T>
    requires(!std::is_const_v<T>)
class pitched_buffer {
public:
    using value_type = T;  ///< the element

    /// An empty buffer with no stream, as a moved-from one is.
    pitched_buffer() = default;

    /// Allocates in the order of `home`, and keeps it alive. Never waits for the GPU.
    pitched_buffer(const stream& home, extent3d size,
                   std::source_location where = std::source_location::current()) {
        const auto alignment = home.device().attribute(device_attributes::texture_alignment, where);
        const std::size_t step = std::lcm(alignment, sizeof(T)) / sizeof(T);
        const std::size_t row =
            detail::saturating_add(size.width, (step - size.width % step) % step);
        const std::size_t count = detail::element_count({row, size.height, size.depth});
        if (count == detail::saturated) {
            detail::refuse(std::errc::value_too_large, where, "the size of a pitched buffer of ",
                           detail::to_text(size), " elements overflows");
        }
        storage_ = device_buffer<T>{home, count, where};
        view_ = pitched_span<T>{storage_, size, {.row = row * sizeof(T)}, where};
    }

    /// Leaves `other` empty.
    pitched_buffer(pitched_buffer&& other) noexcept
        : storage_{std::move(other.storage_)}, view_{std::exchange(other.view_, {})} {}

    /// Drops its own memory, and leaves `other` empty.
    pitched_buffer& operator=(pitched_buffer&& other) noexcept {
        storage_ = std::move(other.storage_);
        view_ = std::exchange(other.view_, {});
        return *this;
    }

    ~pitched_buffer() = default;

    /// The first element. Only kernels and raw calls may follow it.
    [[nodiscard]] T* data() noexcept { return view_.data(); }
    [[nodiscard]] const T* data() const noexcept { return view_.data(); }

    /// Its size in elements, without the padding.
    [[nodiscard]] extent3d extent() const noexcept { return view_.extent(); }

    /// How far apart its rows and slices start, in bytes.
    [[nodiscard]] pitches pitch() const noexcept { return view_.pitch(); }

    /// All its memory, padding included, for `launch`, `fill` and `used_on`. Do not replace it.
    [[nodiscard]] device_buffer<T>& storage() noexcept { return storage_; }
    [[nodiscard]] const device_buffer<T>& storage() const noexcept { return storage_; }

    /// A view of all of it.
    [[nodiscard]] pitched_span<T> span() noexcept { return view_; }
    [[nodiscard]] pitched_span<const T> span() const noexcept { return view_; }

    /// A view of a part. Throws unless that is all inside.
    [[nodiscard]] auto box(offset3d origin, extent3d size,
                           std::source_location where = std::source_location::current()) {
        return span().box(origin, size, where);
    }
    [[nodiscard]] auto box(offset3d origin, extent3d size,
                           std::source_location where = std::source_location::current()) const {
        return span().box(origin, size, where);
    }

private:
    friend detail::access;

    [[nodiscard]] detail::resource* used_resource() const noexcept {
        return detail::access::used_resource(storage_);
    }

    explicit operator detail::box_place() const noexcept {
        return detail::access::make<detail::box_place>(view_);
    }

    device_buffer<T> storage_;
    pitched_span<T> view_;
};

}  // namespace cudrive::inline v2
