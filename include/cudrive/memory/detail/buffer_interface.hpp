#pragma once

#include <cudrive/core/access.hpp>
#include <cudrive/gpu/stream.hpp>
#include <cudrive/lifetime/use.hpp>
#include <cudrive/memory/memory_kind.hpp>
#include <cudrive/memory/span.hpp>

#include <cstddef>
#include <source_location>
#include <span>

namespace cudrive::inline v2::detail {

/// What follows from the `data()`, `size()` and `used_resource()` of something that owns memory.
template <class Owner, class T, memory_kind Kind>
class buffer_interface {
    static constexpr bool on_host = Kind != memory_kind::device;

public:
    using value_type = basic_span<T, Kind>::value_type;  ///< the element

    /// The number of bytes.
    [[nodiscard]] std::size_t size_bytes() const noexcept { return owner().size() * sizeof(T); }

    /// Whether it has no elements.
    [[nodiscard]] bool empty() const noexcept { return owner().size() == 0; }

    /// A view of all of it.
    [[nodiscard]] auto span() noexcept {
        return access::make<basic_span<T, Kind>>(owner().data(), owner().size(), view_of(owner()));
    }
    [[nodiscard]] auto span() const noexcept {
        return access::make<basic_span<const T, Kind>>(owner().data(), owner().size(),
                                                       view_of(owner()));
    }

    // NOLINTBEGIN(*-explicit-*)
    /// It goes wherever a view of it is wanted.
    operator basic_span<T, Kind>() & noexcept { return span(); }
    operator basic_span<const T, Kind>() const& noexcept { return span(); }
    // NOLINTEND(*-explicit-*)

    /// A view of `count` elements from `offset`, or of all from there on.
    [[nodiscard]] auto subspan(std::size_t offset, std::size_t count = std::dynamic_extent,
                               std::source_location where = std::source_location::current()) {
        return span().subspan(offset, count, where);
    }
    [[nodiscard]] auto subspan(std::size_t offset, std::size_t count = std::dynamic_extent,
                               std::source_location where = std::source_location::current()) const {
        return span().subspan(offset, count, where);
    }

    /// A view of the first `count` elements.
    [[nodiscard]] auto first(std::size_t count,
                             std::source_location where = std::source_location::current()) {
        return span().first(count, where);
    }
    [[nodiscard]] auto first(std::size_t count,
                             std::source_location where = std::source_location::current()) const {
        return span().first(count, where);
    }

    // clang-format off
    /// Pinned or managed memory is a contiguous range for the host as well.
    [[nodiscard]] T* begin() noexcept requires on_host { return owner().data(); }
    [[nodiscard]] const T* begin() const noexcept requires on_host { return owner().data(); }

    /// The end of that range.
    [[nodiscard]] T* end() noexcept requires on_host { return begin() + owner().size(); }
    [[nodiscard]] const T* end() const noexcept requires on_host { return begin() + owner().size(); }

    /// An element of that range, unchecked.
    T& operator[](std::size_t at) noexcept requires on_host { return begin()[at]; }
    const T& operator[](std::size_t at) const noexcept requires on_host { return begin()[at]; }
    // clang-format on

    /// Counts as a use on `other`, for work that gets only its `data()`. Threads may call it at
    /// once.
    void used_on(const stream& other,
                 std::source_location where = std::source_location::current()) const {
        use_unseen(access::used_resource(owner()), timeline_of(other), where);
    }

private:
    [[nodiscard]] Owner& owner() noexcept { return static_cast<Owner&>(*this); }
    [[nodiscard]] const Owner& owner() const noexcept { return static_cast<const Owner&>(*this); }
};

}  // namespace cudrive::inline v2::detail
