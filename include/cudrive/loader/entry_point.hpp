#pragma once

#include <cudrive/core/separate.hpp>
#include <cudrive/loader/errc.hpp>
#include <cudrive/loader/lazy_library.hpp>
#include <cudrive/loader/library_info.hpp>
#include <cudrive/loader/symbol.hpp>

#include <string>

namespace cudrive::inline v2 {

namespace detail {

/// Each library specialises this: `of(loader_errc)` is what its unbound functions return.
template <class Result>
struct unbound_result;

template <>
struct unbound_result<void> {
    static constexpr void of(loader_errc /*why*/) noexcept {}
};

template <>
struct unbound_result<const char*> {
    static constexpr const char* of(loader_errc /*why*/) noexcept {
        return "the library is not available";
    }
};

}  // namespace detail

namespace api {

/// What every entry point can say of itself, whatever its signature. Any thread may ask.
class entry_point_base {
public:
    /// For the tables of `cudrive::api`. Their entries are aggregates, which compile faster.
    constexpr entry_point_base(detail::symbol& symbol) noexcept  // NOLINT(*-explicit-*)
        : symbol_{&symbol} {}

    /// Whether a call would reach the library. Binds the function, and does not call it.
    [[nodiscard]] bool available() const noexcept { return address() != nullptr; }

    /// Why it is not available, for a person to read; empty if it is.
    [[nodiscard]] std::string why_unavailable() const { return symbol_->why_unavailable(); }

    /// Why it is not available, as a `loader_errc`; zero if it is.
    [[nodiscard]] loader_errc failure() const noexcept { return symbol_->failure(); }

    /// The name that is looked up, such as "cuMemAlloc_v2".
    [[nodiscard]] constexpr const char* name() const noexcept { return symbol_->name(); }

    /// Opens the function's library, and says which file and version that is, or what was tried.
    [[nodiscard]] library_info library() const;

protected:
    [[nodiscard, gnu::always_inline]] void* address() const noexcept { return symbol_->address(); }

private:
    detail::symbol* symbol_;
};

/// Defined for function types alone.
template <class Signature>
class entry_point;

/// A CUDA function that binds itself on first use, from any number of threads at once. After that
/// a call costs one load and an indirect call.
template <class Result, class... Args>
class entry_point<Result(Args...)> : public entry_point_base {
public:
    /// Calls the function, or returns its library's code for a call that cannot be bound.
    Result operator()(Args... args) const noexcept {
        void* function = address();
        if (function == nullptr) [[unlikely]] {
            return detail::unbound_result<Result>::of(failure());
        }
        return reinterpret_cast<Result (*)(Args...)>(function)(args...);
    }
};

}  // namespace api
}  // namespace cudrive::inline v2

// A table passes each name through these. By then the CUDA header's own macros have turned it into
// the name that linking would bind (cuMemAlloc_v2, cuLaunchKernel_ptsz), and a call through
// cudrive::api is renamed in the same way. So files that differ in their default stream use
// different objects, and no object has two definitions.
#define CUDRIVE_DETAIL_SYMBOL(library, find, name) \
    inline constinit symbol name{library, #name, CUDA_VERSION, find};
#define CUDRIVE_DETAIL_ENTRY_POINT(name) \
    inline constexpr entry_point<decltype(::name)> name{detail::symbols::name};

#if CUDRIVE_DEFINITIONS

namespace cudrive::inline v2::api {

CUDRIVE_OUT_OF_LINE library_info entry_point_base::library() const {
    detail::lazy_library& from = symbol_->library();
    const bool open = from.open() == loader_errc{};
    const std::string text{from.description()};
    return open ? library_info{from.title(), text, from.version(), {}}
                : library_info{from.title(), {}, 0, text};
}

}  // namespace cudrive::inline v2::api

#endif
