#pragma once

#include <cudrive/core/access.hpp>
#include <cudrive/graph/detail/graph_state.hpp>
#include <cudrive/lifetime/use.hpp>

#include <utility>

namespace cudrive::inline v2 {

/// The number that steers one conditional node; `graph::make_condition` makes it. A kernel sets it
/// with `cudaGraphSetConditional(handle, value)`.
class graph_condition {
public:
    /// The type of a kernel's parameter that takes one, the same as `cudaGraphConditionalHandle`.
    using handle = unsigned long long;

    /// The driver's handle. As a kernel's argument, a condition becomes this.
    [[nodiscard]] handle native() const noexcept { return handle_; }

private:
    friend detail::access;

    graph_condition(detail::graph_ref in, handle made) noexcept
        : state_{std::move(in)}, handle_{made} {}

    [[nodiscard]] detail::resource* used_resource() const noexcept { return nullptr; }

    detail::graph_ref state_;
    handle handle_;
};

}  // namespace cudrive::inline v2
