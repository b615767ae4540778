#pragma once

#include <cudrive/core/access.hpp>
#include <cudrive/core/error.hpp>
#include <cudrive/core/scope_guard.hpp>
#include <cudrive/gpu/context.hpp>
#include <cudrive/lifetime/use.hpp>
#include <cudrive/memory/detail/buffer_interface.hpp>
#include <cudrive/memory/detail/registration.hpp>
#include <cudrive/memory/memory_concepts.hpp>
#include <cudrive/memory/memory_kind.hpp>

#include <concepts>
#include <cstddef>
#include <iterator>
#include <memory>
#include <ranges>
#include <source_location>
#include <span>
#include <system_error>
#include <type_traits>
#include <utility>

namespace cudrive::inline v2 {

/// The program's own host memory, pinned where it is, so that kernels and copies take it as they
/// take a `pinned_buffer`. It is move-only, and is unregistered after the work that uses it.
template <host_range Range>
    requires std::movable<Range>
class registered_memory
    : public detail::buffer_interface<registered_memory<Range>, detail::element_of<Range>,
                                      memory_kind::pinned> {
public:
    using element_type = detail::element_of<Range>;  ///< if `const`, the GPU may only read it

    /// Holds nothing, as a moved-from one does.
    registered_memory() = default;

    /// Takes over a container, so that this can be dropped at any time: the container is destroyed
    /// later, on another thread. If this throws, `range` still has its elements.
    registered_memory(const context& home, Range&& range,
                      std::source_location where = std::source_location::current())
        : range_{std::make_shared<Range>(std::move(range))} {
        if (std::size(*range_) == 0) return;
        // NOLINTNEXTLINE(bugprone-use-after-move): it is assigned to
        const detail::scope_fail undo{[&] { range = std::move(*range_); }};
        registration_ = detail::owning_ref{detail::make_ref<detail::registration>(
            *detail::access::state(home), std::as_bytes(std::span{data(), size()}),
            std::is_const_v<element_type>, std::ranges::borrowed_range<Range> ? nullptr : range_,
            where)};
    }

    /// Borrows what a view such as `std::span` shows. Dropping this then blocks as `unregister()`
    /// does, so that the memory can go next.
    registered_memory(const context& home, const Range& view,
                      std::source_location where = std::source_location::current())
        requires std::ranges::borrowed_range<Range>
        : registered_memory{home, Range{view}, where} {}

    /// Blocks until the work that uses it is done and the driver has let go of the memory, and
    /// gives the range back. A graph that used it no longer launches. If this throws, it keeps the
    /// range, for the host alone, and can be called again.
    Range unregister(std::source_location where = std::source_location::current()) {
        if (!range_) detail::refuse(std::errc::invalid_argument, where, "nothing is registered");
        if (registration_) registration_->end(/*despite_captures=*/false, where);
        registration_ = {};
        return std::move(*std::exchange(range_, nullptr));
    }

    /// The first element, for the host and the GPU alike.
    [[nodiscard]] element_type* data() noexcept { return range_ ? std::data(*range_) : nullptr; }
    [[nodiscard]] const element_type* data() const noexcept {
        return range_ ? std::data(*range_) : nullptr;
    }

    /// The number of elements.
    [[nodiscard]] std::size_t size() const noexcept { return range_ ? std::size(*range_) : 0; }

private:
    friend detail::access;

    [[nodiscard]] detail::resource* used_resource() const noexcept { return registration_.get(); }

    std::shared_ptr<Range> range_;
    detail::owning_ref<detail::registration> registration_;  // empty if the range is
};

}  // namespace cudrive::inline v2
