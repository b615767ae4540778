#pragma once

#include <cudrive/api/nvrtc.hpp>
#include <cudrive/core/error.hpp>
#include <cudrive/gpu/arch.hpp>
#include <cudrive/jit/compile_options.hpp>
#include <cudrive/jit/detail/include_scanner.hpp>
#include <cudrive/jit/detail/tool_call.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdlib>
#include <source_location>
#include <string>
#include <string_view>
#include <system_error>
#include <vector>

namespace cudrive::inline v2::detail {

/// NVRTC's options for one compile, and what they mean for the search for headers.
template <class Deferred = void>
class command_line {
public:
    command_line(const arch& target, const jit::compile_options& how, std::source_location where) {
        if (how.output == jit::format::fatbin) {
            refuse(std::errc::invalid_argument, where,
                   "compiling gives a cubin, PTX or LTO-IR: bundle those to make a fatbin");
        }
        for (const std::string& folder : how.include_paths) add_folder(folder);
        for (const std::string& macro : how.defines) add_macro(macro);
        for (std::size_t next = 0; next < how.flags.size();) add_flag(how.flags, next, where);
        for (const std::string& expression : how.name_expressions) {
            if (include_scanner<Deferred>::scan(expression).unpredictable) cacheable = false;
        }

        // NVRTC reads this for itself, even in a set-uid program.
        const char* hidden = std::getenv("NVRTC_APPEND_FLAGS");  // NOLINT(concurrency-mt-unsafe)
        if (hidden != nullptr && *hidden != '\0') cacheable = false;

        // From 12.9 NVRTC has a cache of its own.
        if (!how.cache && nvrtc_library.version() >= 12090) flags.emplace_back("--no-cache");
        if (!language_chosen_) flags.emplace_back("--std=c++20");
        if (how.output == jit::format::lto_ir) flags.emplace_back("-dlto");
        flags.push_back(
            concat("--gpu-architecture=", how.output == jit::format::cubin ? "sm" : "compute",
                   target.name().substr(2)));
    }

    std::vector<std::string> flags;  ///< all but the next two
    std::vector<std::string> folders;
    std::vector<std::string> pre_includes;
    bool searches_beside_includer = true;
    bool records_working_folder = false;
    bool takes_host_functions = false;
    bool cacheable = true;

private:
    /// Whether `name` is one of the words of `list`, which has a space at each end.
    static bool among(std::string_view name, std::string_view list) {
        return name.find(' ') == std::string_view::npos &&
               list.find(concat(" ", name, " ")) != std::string_view::npos;
    }

    static std::string_view trimmed(std::string_view text) noexcept {
        while (text.starts_with(' ') || text.starts_with('\t')) text.remove_prefix(1);
        while (text.ends_with(' ') || text.ends_with('\t')) text.remove_suffix(1);
        return text;
    }

    /// Options known to touch no file. Any other, such as one of a later NVRTC, may do.
    static bool is_self_contained(std::string_view name) {
        return among(
            name,
            " --device-c -dc --device-w -dw --relocatable-device-code -rdc"
            " --extensible-whole-program -ewp --dopt -dopt --Ofast-compile -Ofc"
            " --maxrregcount -maxrregcount --ftz -ftz --prec-sqrt -prec-sqrt"
            " --prec-div -prec-div --fmad -fmad --use_fast_math -use_fast_math"
            " --extra-device-vectorization -extra-device-vectorization"
            " --modify-stack-limit -modify-stack-limit --dlink-time-opt -dlto"
            " --gen-opt-lto -gen-opt-lto --jump-table-density -jtd"
            " --device-stack-protector -device-stack-protector --undefine-macro"
            " --builtin-move-forward -builtin-move-forward"
            " --builtin-initializer-list -builtin-initializer-list"
            " --disable-warnings -w --warning-as-error -Werror --restrict -restrict"
            " --Wreorder -Wreorder --Wno-deprecated-gpu-targets -Wno-deprecated-gpu-targets"
            " --device-int128 -device-int128 --device-float128 -device-float128"
            " --optimization-info -opt-info --display-error-number -err-no"
            " --no-display-error-number -no-err-no --diag-error -diag-error"
            " --diag-suppress -diag-suppress --diag-warn -diag-warn"
            " --brief-diagnostics -brief-diag --split-compile -split-compile"
            " --minimal -minimal --frandom-seed -frandom-seed --no-cache -no-cache ");
    }

    static bool are_self_contained_for_assembler(std::string_view list) {
        while (!list.empty()) {
            const std::string_view option = list.substr(0, list.find_first_of(", "));
            if (!among(option.substr(0, option.find('=')),
                       " -v --verbose -O0 -O1 -O2 -O3 --opt-level -dlcm --def-load-cache -dscm"
                       " --def-store-cache -warn-spills --warn-on-spills -warn-lmem-usage"
                       " --warn-on-local-memory-usage -maxrregcount --maxrregcount ")) {
                return false;
            }
            list.remove_prefix(std::min(option.size() + 1, list.size()));
        }
        return true;
    }

    void add_folder(std::string_view folder) {
        folder = trimmed(folder);  // as NVRTC would
        folders.emplace_back(folder.empty() ? "." : folder);
    }

    void add_macro(std::string_view macro) {
        if (include_scanner<Deferred>::scan(concat("#define ", macro)).unpredictable)
            cacheable = false;
        flags.push_back("--define-macro=" + std::string{macro});
    }

    /// Takes "-Ivalue", "-I=value", "-I value", or "-I" with the value in the next string.
    void add_flag(const std::vector<std::string>& all, std::size_t& next,
                  std::source_location where) {
        const std::string_view flag = trimmed(all[next++]);
        if (flag.empty()) return;
        const std::string_view name = among(flag.substr(0, 2), " -I -D -U ")
                                          ? flag.substr(0, 2)
                                          : flag.substr(0, flag.find_first_of("= \t"));
        std::string_view value = trimmed(flag.substr(name.size()));
        const bool assembler = among(name, " --ptxas-options -Xptxas ");
        const bool apart = value.empty() && next < all.size() &&
                           (assembler || !trimmed(all[next]).starts_with('-'));
        if (apart) value = trimmed(all[next++]);
        if (value.starts_with('=')) value = trimmed(value.substr(1));

        if (among(name, " --gpu-architecture -arch ")) {
            refuse(std::errc::invalid_argument, where, arch_flag_message(flag));
        }
        if (among(name, " --include-path -I ")) return add_folder(value);
        if (among(name, " --define-macro -D ")) return add_macro(value);
        if (among(name, " --pre-include -include ")) {
            pre_includes.emplace_back(value);
            return;
        }

        flags.emplace_back(flag);
        if (apart) flags.emplace_back(value);
        if (among(name, " --std -std ")) {
            language_chosen_ = true;
        } else if (among(name, " --no-source-include -no-source-include ")) {
            searches_beside_includer = false;
        } else if (among(name, " --device-as-default-execution-space -default-device ")) {
            takes_host_functions = true;
        } else if (among(name, " --device-debug -G --generate-line-info -lineinfo ")) {
            records_working_folder = true;
        } else if (assembler ? !are_self_contained_for_assembler(value)
                             : name != "-U" && !is_self_contained(name)) {
            cacheable = false;
        }
    }

    bool language_chosen_ = false;
};

}  // namespace cudrive::inline v2::detail
