/// How a launch becomes a command, with the array of addresses that the driver takes.
#pragma once

#include <cudrive/core/gpu_copyable.hpp>
#include <cudrive/kernel/detail/kernel_state.hpp>
#include <cudrive/kernel/kernel_argument.hpp>
#include <cudrive/kernel/launch_config.hpp>
#include <cudrive/lifetime/use.hpp>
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
    tracked_handle<Arg> &&
    (std::same_as<decltype(std::declval<Arg>().native()), Param> ||
     std::same_as<const std::remove_pointer_t<decltype(std::declval<Arg>().native())>*, Param>);

/// NVIDIA's halves convert to and from any number.
template <class Arg, class Param>
concept narrows_half = !std::same_as<std::remove_cvref_t<Arg>, Param> &&
                       (half_type<Param> || (half_type<Arg> && !std::is_floating_point_v<Param>));

/// Other values must convert without loss.
template <class Arg, class Param>
concept fits_as_value =
    !std::is_array_v<std::remove_reference_t<Arg>> && !narrows_half<Arg, Param> &&
    std::convertible_to<Arg, Param> &&
    (std::is_class_v<Param> || requires(Arg&& arg) { Param{std::forward<Arg>(arg)}; });

template <class Arg, class Param>
concept fits_parameter = fits_as_pointer<Arg, Param> || fits_as_span<Arg, Param> ||
                         fits_as_handle<Arg, Param> || fits_as_value<Arg, Param>;

/// The compiler names this in its error, and so says which argument it is, counting from 1.
template <std::size_t Number, class Argument, class Parameter>
void check_argument() {
    static_assert(fits_parameter<Argument, Parameter>,
                  "cudrive: a kernel's argument does not fit its parameter: it has another "
                  "type, would narrow, or would lose its const");
}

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

/// Checks, uses and converts `args` for a kernel with these parameters, and returns `take(void**)`.
template <class... Params, class Target, class Take, class... Args>
auto with_typed_arguments(std::type_identity<void(Params...)> /*signature*/, Target& target,
                          const Take& take, Args&&... args) {
    if constexpr (sizeof...(Args) != sizeof...(Params)) {
        static_assert(sizeof...(Args) == sizeof...(Params),
                      "cudrive: a kernel needs one argument for each of its parameters");
    } else if constexpr (!(fits_parameter<Args, Params> && ...)) {
        []<std::size_t... I>(std::index_sequence<I...>) {
            (check_argument<I + 1, Args, Params>(), ...);
        }(std::index_sequence_for<Args...>{});
    } else {
        const auto converted = [&take](Params... values) {
            std::array<void*, sizeof...(Params) + 1> addresses{
                static_cast<void*>(std::addressof(values))...};
            return take(addresses.data());
        };
        // What `use` gives lasts to the end of this expression.
        return ((void)use(args, target), ...),
               converted(to_parameter<Params>(std::forward<Args>(args))...);
    }
}

/// Whether a pack is one list of arguments.
template <class... Args>
concept argument_list = sizeof...(Args) == 1 &&
                        (std::convertible_to<const Args&, std::span<const kernel_argument>> && ...);

/// The same for `count` values that are checked now. Up to 64 need no allocation.
template <class Take, class BytesOf, class TypeOf>
auto with_checked_values(const kernel_state& kernel, const call_site& site, const Take& take,
                         std::size_t count, BytesOf bytes, TypeOf type) {
    kernel.check_sizes(count, [&](std::size_t i) { return bytes(i).size(); }, site);
    std::array<void*, 64> few{};
    std::vector<void*> many(count > few.size() ? count : 0);
    void** addresses = many.empty() ? few.data() : many.data();
    for (std::size_t i = 0; i < count; ++i) {
        kernel.check_type(i, type(i), site);
        addresses[i] = const_cast<std::byte*>(bytes(i).data());  // the driver only reads
    }
    return take(addresses);
}

/// The same for the arguments of an `untyped_kernel`, as one list or written out.
template <class Target, class Take, class... Args>
auto with_untyped_arguments(const kernel_state& kernel, Target& target, const Take& take,
                            const Args&... args) {
    if constexpr (argument_list<Args...>) {
        const std::span<const kernel_argument> list(args...);
        for (const kernel_argument& each : list) (void)use(each, target);
        return with_checked_values(
            kernel, target, take, list.size(), [&](std::size_t i) { return list[i].bytes(); },
            [&](std::size_t i) { return type_of_value(list[i]); });
    } else {
        static_assert(
            ((untyped_argument<Args> || std::same_as<Args, kernel_argument>) && ...),
            "cudrive: a kernel's argument is a buffer, a span or a trivially copyable value");
        [[maybe_unused]] const std::array<used_resource, sizeof...(Args)> held{
            use(args, target)...};
        return [&](const auto&... values) {
            const std::array<std::span<const std::byte>, sizeof...(Args)> all{bytes_of(values)...};
            const std::array<value_type, sizeof...(Args)> types{type_of_value(values)...};
            return with_checked_values(
                kernel, target, take, all.size(), [&](std::size_t i) { return all[i]; },
                [&](std::size_t i) { return types[i]; });
        }(untyped_value(args)...);
    }
}

/// A launch whose arguments have been checked, for a stream or a graph to take.
struct launch_command {
    const kernel_state& kernel;
    const launch_config& config;
    void** values;
};

/// `Signature` is void for an `untyped_kernel`.
template <class Signature, class Target, class... Args>
auto submit_launch(Target& target, const kernel_state& kernel, const launch_config& config,
                   Args&&... args) {
    const auto take = [&](void** values) {
        return submit(target, launch_command{kernel, config, values});
    };
    if constexpr (std::is_void_v<Signature>) {
        return with_untyped_arguments(kernel, target, take, args...);
    } else {
        return with_typed_arguments(std::type_identity<Signature>{}, target, take,
                                    std::forward<Args>(args)...);
    }
}

}  // namespace cudrive::inline v2::detail
