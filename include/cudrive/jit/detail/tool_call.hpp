/// What calls to NVRTC, nvJitLink, NVVM and nvFatbin have in common. Zero is success in them all.
#pragma once

#include <cudrive/core/error.hpp>
#include <cudrive/gpu/arch.hpp>
#include <cudrive/jit/compile_error.hpp>
#include <cudrive/jit/detail/compiler_use.hpp>
#include <cudrive/loader/entry_point.hpp>
#include <cudrive/loader/errc.hpp>

#include <cstddef>
#include <source_location>
#include <span>
#include <string>
#include <string_view>
#include <system_error>
#include <vector>

namespace cudrive::inline v2::detail {

inline std::string_view as_text(std::span<const std::byte> bytes) noexcept {
    return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

/// "90a" for sm_90a.
inline std::string arch_number(const arch& target) {
    return target.name().substr(std::string_view{"sm_"}.size());
}

inline std::string without_terminator(std::string text) {
    while (text.ends_with('\0')) text.pop_back();
    return text;
}

/// Adds a tool's messages to `log`, on lines of their own.
inline void append_messages(std::string& log, std::string_view more) {
    more = more.substr(0, more.find('\0'));
    while (more.ends_with('\n')) more.remove_suffix(1);
    if (!log.empty() && !more.empty()) log += '\n';
    log += more;
}

/// Why a flag that names an architecture is refused.
inline std::string arch_flag_message(std::string_view flag) {
    return concat("the flag '", flag,
                  "' conflicts with the target: pass the architecture as the first argument");
}

/// Why a part is absent from a program that was built without its header.
inline std::string missing_header_message(std::string_view header) {
    return concat("this program was built without ", header, ". Put it on the include path");
}

/// What the program was asking of one of these libraries, and where.
struct tool_call {
    std::string doing;  ///< such as "linking for sm_90"
    const std::error_category* category;
    std::source_location where;

    /// Calls a function whose failure is no fault of the user's code.
    template <class Function, class... Args>
    void call(const Function& function, Args... args) const {
        if (const int result = try_call(function, args...); result != 0) {
            const std::error_code code{result, *category};
            throw error{code, concat(doing, ": ", function.name(), " returned ", code.message()),
                        where, function.name()};
        }
    }

    /// Throws only if the function cannot be bound, or the process is exiting.
    template <class Function, class... Args>
    [[nodiscard]] int try_call(const Function& function, Args... args) const {
        require(function);
        compiler_exit::refuse_if_begun(where);
        compiler_exit::keep_first();
        return static_cast<int>(function(args...));
    }

    void require(const api::entry_point_base& function) const {
        if (function.available()) return;
        throw error{function.failure(), concat(doing, ": ", function.why_unavailable()), where,
                    function.name()};
    }

    /// Throws for code or options that `function` turned down.
    [[noreturn, gnu::cold]] void reject(const api::entry_point_base& function, int result,
                                        std::string_view log) const {
        const std::error_code code{result, *category};
        throw jit::compile_error{code, concat(doing, " failed with ", code.message()), where,
                                 function.name(), log};
    }

    template <class Handle, class GetSize, class Get>
    [[nodiscard]] std::string fetch(Handle handle, const GetSize& get_size, const Get& get) const {
        std::size_t size = 0;
        call(get_size, handle, &size);
        std::string content(size, '\0');
        if (size != 0) call(get, handle, content.data());
        return content;
    }

    /// `text` as C takes it, which would otherwise stop at a zero byte.
    [[nodiscard]] const char* whole(const std::string& text) const {
        refuse_zero_byte(text, where, doing, ": '", text, "' has a zero byte in it");
        return text.c_str();
    }

    /// The same for `flags`; valid while they live.
    template <class Flags>
    [[nodiscard]] std::vector<const char*> pointers(const Flags& flags) const {
        std::vector<const char*> all;
        all.reserve(flags.size());
        for (const auto& flag : flags) all.push_back(whole(flag));
        return all;
    }
};

}  // namespace cudrive::inline v2::detail
