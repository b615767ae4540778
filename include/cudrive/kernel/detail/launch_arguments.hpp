/// How the arguments of a launch become the array of addresses that the driver takes.
#pragma once

#include <cudrive/driver/call_site.hpp>
#include <cudrive/kernel/detail/kernel_state.hpp>
#include <cudrive/kernel/kernel_argument.hpp>
#include <cudrive/memory/memory_concepts.hpp>

#include <array>
#include <concepts>
#include <cstddef>
#include <memory>
#include <span>
#include <type_traits>
#include <utility>
#include <vector>

namespace cudrive::inline v2::detail {

/// Memory fits a pointer to its own element or to void.
template <class Arg, class Param>
concept fits_as_pointer = gpu_memory<Arg> && std::is_pointer_v<Param> &&
                          (std::same_as<std::remove_cv_t<std::remove_pointer_t<Param>>,
                                        std::remove_cv_t<element_of<Arg>>> ||
                           std::is_void_v<std::remove_pointer_t<Param>>) &&
                          std::convertible_to<element_of<Arg>*, Param>;

/// It fits a view such as `cuda::std::span` likewise, unless that has a size of its own.
template <class Arg, class Param>
concept fits_as_span =
    fits_as_pointer<Arg, typename Param::pointer> && Param::extent == std::dynamic_extent;

template <class Arg, class Param>
concept fits_as_handle =
    tracked_handle<Arg> && std::same_as<decltype(std::declval<Arg>().native()), Param>;

/// Other values must convert without loss.
template <class Arg, class Param>
concept fits_as_value =
    !std::is_array_v<std::remove_reference_t<Arg>> && std::convertible_to<Arg, Param> &&
    (std::is_class_v<Param> || requires(Arg&& arg) { Param{std::forward<Arg>(arg)}; });

template <class Arg, class Param>
concept fits_parameter = fits_as_pointer<Arg, Param> || fits_as_span<Arg, Param> ||
                         fits_as_handle<Arg, Param> || fits_as_value<Arg, Param>;

template <class Param, class Arg>
Param to_parameter(Arg&& arg) {
    if constexpr (fits_as_pointer<Arg, Param>) {
        return arg.data();
    } else if constexpr (fits_as_span<Arg, Param>) {
        return Param{arg.data(), arg.size()};
    } else if constexpr (fits_as_handle<Arg, Param>) {
        return arg.native();
    } else {
        return std::forward<Arg>(arg);
    }
}

/// Checks and converts `args` for a kernel with these parameters, and returns `use(void**)`.
template <class... Params, class Use, class... Args>
auto with_typed_arguments(std::type_identity<void(Params...)> /*signature*/, Use use,
                          Args&&... args) {
    if constexpr (sizeof...(Args) != sizeof...(Params)) {
        static_assert(sizeof...(Args) == sizeof...(Params),
                      "cudrive: a kernel needs one argument for each of its parameters");
    } else if constexpr (!(fits_parameter<Args, Params> && ...)) {
        static_assert((fits_parameter<Args, Params> && ...),
                      "cudrive: a kernel's argument does not fit its parameter: it has another "
                      "type, would narrow, or would lose its const");
    } else {
        return [&use](Params... values) {
            std::array<void*, sizeof...(Params) + 1> addresses{
                static_cast<void*>(std::addressof(values))...};
            return use(addresses.data());
        }(to_parameter<Params>(std::forward<Args>(args))...);
    }
}

/// The same for a list, checked now. Up to 64 arguments need no allocation.
template <class Use>
auto with_listed_arguments(const kernel_state& kernel, std::span<const kernel_argument> args,
                           const call_site& site, Use use) {
    kernel.check_sizes(args.size(), [&](std::size_t i) { return args[i].bytes().size(); }, site);
    std::array<void*, 64> few{};
    std::vector<void*> many(args.size() > few.size() ? args.size() : 0);
    void** addresses = many.empty() ? few.data() : many.data();
    for (std::size_t i = 0; i < args.size(); ++i) {
        addresses[i] = const_cast<std::byte*>(args[i].bytes().data());  // the driver only reads
    }
    return use(addresses);
}

/// Whether a pack is one list of arguments.
template <class... Args>
concept argument_list = sizeof...(Args) == 1 &&
                        (std::convertible_to<const Args&, std::span<const kernel_argument>> && ...);

/// The arguments of an `untyped_kernel` as a list, whether they came as one or were written out.
template <class... Args>
auto to_list(const Args&... args) {
    if constexpr (argument_list<Args...>) {
        return std::span<const kernel_argument>(args...);
    } else {
        static_assert(
            (std::constructible_from<kernel_argument, const Args&> && ...),
            "cudrive: a kernel's argument is a buffer, a span or a trivially copyable value");
        return std::array<kernel_argument, sizeof...(Args)>{kernel_argument{args}...};
    }
}

}  // namespace cudrive::inline v2::detail
