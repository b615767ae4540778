#pragma once

#include <cudrive/core/access.hpp>
#include <cudrive/driver/address.hpp>
#include <cudrive/lifetime/use.hpp>
#include <cudrive/memory/detail/box.hpp>
#include <cudrive/memory/extent.hpp>
#include <cudrive/memory/memory_concepts.hpp>
#include <cudrive/memory/span.hpp>

#include <concepts>
#include <cstddef>
#include <source_location>
#include <system_error>
#include <type_traits>

namespace cudrive::inline v2 {

namespace detail {

/// Memory that a view of `T` can be taken of: not a buffer that is about to be dropped.
template <class Memory, class T>
concept viewable_as =
    (std::same_as<element_of<Memory>, T> || std::same_as<const element_of<Memory>, T>) &&
    (std::is_lvalue_reference_v<Memory> || std::is_trivially_copyable_v<Memory>);

}  // namespace detail

/// A view of rows and slices, which may be padded, in any memory that the GPU can reach. Like any
/// span it owns nothing, and work that is given it counts as a use of what it views.
template <gpu_element T>
class pitched_span {
public:
    using element_type = T;                  ///< with its `const`, if any
    using value_type = std::remove_cv_t<T>;  ///< without

    /// An empty view.
    constexpr pitched_span() = default;

    /// Views a buffer or a span from its start. Throws unless the box is all inside it.
    template <gpu_memory Memory>
        requires detail::viewable_as<Memory, T>
    pitched_span(Memory&& memory, extent3d size, pitches apart = {},
                 std::source_location where = std::source_location::current())
        : data_{memory.data()},
          extent_{size},
          pitch_{detail::completed(apart, size, sizeof(T))},
          viewed_{detail::view_of(memory)} {
        check(memory.size() * sizeof(T), {.doing = "making a pitched view", .where = where});
    }

    /// Adds `const`.
    template <std::same_as<value_type> Mutable>
        requires std::is_const_v<T>
    constexpr pitched_span(const pitched_span<Mutable>& other) noexcept  // NOLINT(*-explicit-*)
        : data_{other.data()},
          extent_{other.extent()},
          pitch_{other.pitch()},
          viewed_{detail::view_of(other)} {}

    /// The first element. Only kernels and raw calls may follow a device pointer.
    [[nodiscard]] constexpr T* data() const noexcept { return data_; }

    /// Its size in elements.
    [[nodiscard]] constexpr extent3d extent() const noexcept { return extent_; }

    /// How far apart its rows and slices start, in bytes.
    [[nodiscard]] constexpr pitches pitch() const noexcept { return pitch_; }

    /// A view of a part, with the same pitches. Throws unless that is all inside.
    [[nodiscard]] pitched_span box(
        offset3d origin, extent3d size,
        std::source_location where = std::source_location::current()) const {
        detail::require_inside(origin, size, extent_, where);
        const std::size_t skipped =
            origin.z * pitch_.slice + origin.y * pitch_.row + origin.x * sizeof(T);
        pitched_span part = *this;
        part.data_ = static_cast<T*>(detail::to_pointer(detail::device_address(data_) + skipped));
        part.extent_ = size;
        return part;
    }

private:
    friend detail::access;

    void check(std::size_t available, const detail::call_site& site) const {
        if (extent_.empty()) return;
        constexpr auto invalid = std::errc::invalid_argument;
        detail::require_bytes(detail::reach(extent_, pitch_, sizeof(T)), available, site);
        if (pitch_.row < extent_.width * sizeof(T)) {
            site.refuse(invalid, "the row pitch of ", pitch_.row, " bytes is less than a row of ",
                        extent_.width * sizeof(T));
        }
        if (pitch_.row % alignof(T) != 0) {
            site.refuse(invalid, "the row pitch of ", pitch_.row,
                        " bytes is not a multiple of the element's alignment, ", alignof(T));
        }
        if (pitch_.slice % pitch_.row != 0 || pitch_.slice / pitch_.row < extent_.height) {
            site.refuse(invalid, "the slice pitch of ", pitch_.slice, " bytes is not ",
                        extent_.height, " or more whole rows of ", pitch_.row);
        }
    }

    [[nodiscard]] detail::weak_ref<detail::resource> used_resource() const noexcept {
        return viewed_;
    }

    explicit operator detail::box_place() const noexcept {
        return {.first = data_, .pitch = pitch_};
    }

    T* data_ = nullptr;
    extent3d extent_;
    pitches pitch_;
    detail::weak_ref<detail::resource> viewed_;
};

/// The element is that of the memory.
template <gpu_memory Memory>
pitched_span(Memory&&, extent3d, pitches = {}, std::source_location = {})
    -> pitched_span<detail::element_of<Memory>>;

}  // namespace cudrive::inline v2
