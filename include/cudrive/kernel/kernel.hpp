#pragma once

#include <cudrive/core/access.hpp>
#include <cudrive/core/error.hpp>
#include <cudrive/core/gpu_copyable.hpp>
#include <cudrive/kernel/detail/value_type.hpp>
#include <cudrive/kernel/kernel_argument.hpp>
#include <cudrive/kernel/library.hpp>
#include <cudrive/kernel/untyped_kernel.hpp>

#include <array>
#include <cstddef>
#include <source_location>
#include <string>
#include <string_view>
#include <type_traits>

namespace cudrive::inline v2 {

/// A kernel with a signature, such as `kernel<void(float*, unsigned)>`.
template <class Signature>
class kernel {
    static_assert(sizeof(Signature*) == 0,
                  "cudrive: a kernel's signature has the form void(Parameters...)");
};

/// It is an `untyped_kernel` whose arguments are checked at compile time.
template <class... Params>
class kernel<void(Params...)> : public untyped_kernel {
    static_assert((is_gpu_copyable<Params> && ...),
                  "cudrive: a kernel's parameters are trivially copyable values, not references");

public:
    /// Finds and loads the kernel. Throws if its parameters differ from these in number or size,
    /// or in type wherever its symbol or its image tells that.
    kernel(const library& code, std::string_view symbol,
           std::source_location where = std::source_location::current())
        : kernel{untyped_kernel{code, symbol, where}, where} {}

    /// Gives a signature to a kernel that is bound already, with the same check.
    explicit kernel(const untyped_kernel& bound,
                    std::source_location where = std::source_location::current())
        : untyped_kernel{bound} {
        static constexpr std::array<std::size_t, sizeof...(Params)> sizes{
            detail::parameter_size<Params>...};
        const std::string doing = detail::concat("checking the signature of '", name(), "'");
        const detail::call_site site{.doing = doing, .where = where};
        const detail::kernel_state& state = *detail::access::state(untyped());
        state.check_sizes(sizes.size(), [](std::size_t i) { return sizes.at(i); }, site);
        [[maybe_unused]] std::size_t index = 0;
        (state.check_type(index++, detail::type_of<Params>(), site), ...);
    }

    /// The same kernel without its signature.
    [[nodiscard]] const untyped_kernel& untyped() const noexcept { return *this; }
};

}  // namespace cudrive::inline v2
