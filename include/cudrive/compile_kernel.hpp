/// From source to a typed kernel in one call.
#pragma once

#include <cudrive/gpu/context.hpp>
#include <cudrive/gpu/device.hpp>
#include <cudrive/jit/compile.hpp>
#include <cudrive/jit/compile_options.hpp>
#include <cudrive/kernel/kernel.hpp>
#include <cudrive/kernel/library.hpp>

#include <source_location>
#include <string>
#include <string_view>

namespace cudrive::inline v2 {

/// Compiles `source` for the GPU of `home`, loads it, and binds the kernel `name`, which may be an
/// instance of a template such as "sum<float>". Throws unless that has these parameters.
template <class Signature>
[[nodiscard]] kernel<Signature> compile_kernel(
    const context& home, std::string_view source, std::string_view name,
    jit::compile_options how = {}, std::source_location where = std::source_location::current()) {
    const arch target = home.device().arch(where);
    how.name_expressions.emplace_back(name);
    std::string text{source};
    // Even if a macro makes its name, this has the compiler asked for its type.
    if (name.find_first_not_of("0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ_abcdefghijklmnopqrstuvwxyz") ==
        std::string_view::npos)
        text += detail::concat("\n\n#if 0\n__global__ void ", name, "();\n#endif\n");
    const jit::image code = jit::compile(target, text, how, where);
    return {library{home, code, where}, code.lowered_name(name, where), where};
}

}  // namespace cudrive::inline v2
