#pragma once

#include <cudrive/api/nvrtc.hpp>
#include <cudrive/core/error.hpp>
#include <cudrive/core/immovable.hpp>
#include <cudrive/gpu/arch.hpp>
#include <cudrive/jit/compile_error.hpp>
#include <cudrive/jit/compile_options.hpp>
#include <cudrive/jit/detail/compiler_use.hpp>
#include <cudrive/jit/detail/locale_keeper.hpp>
#include <cudrive/jit/detail/signature_probe.hpp>
#include <cudrive/jit/detail/tool_call.hpp>
#include <cudrive/jit/image.hpp>
#include <cudrive/loader/symbol.hpp>

#include <cuda.h>
#include <nvrtc.h>

#include <algorithm>
#include <cstddef>
#include <set>
#include <source_location>
#include <stop_token>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>
#include <vector>

namespace cudrive::inline v2::detail {

struct nvrtc_input {
    jit::header source{};
    std::vector<jit::header> headers{};
    std::vector<std::string> flags{};
    std::set<std::string> kernels{};  ///< to ask the types of; see signature_probe.hpp
};

/// The newest architecture that NVRTC knows, and whose PTX runs on `gpu`.
template <class = void>
arch nearest_known(const arch& gpu, const tool_call& tool) {
    int count = 0;
    tool.call(api::nvrtcGetNumSupportedArchs, &count);
    std::vector<int> known(static_cast<std::size_t>(count));
    tool.call(api::nvrtcGetSupportedArchs, known.data());

    const int wanted = (gpu.major_version() * 10) + gpu.minor_version();
    const auto refusal = [&](const auto&... why) {
        const std::error_code code{NVRTC_ERROR_INVALID_OPTION, *tool.category};
        return jit::compile_error{code, concat(tool.doing, " failed"), tool.where,
                                  "nvrtcCompileProgram",
                                  concat("NVRTC ", version_text(nvrtc_library.version()), why...)};
    };
    const auto next = std::upper_bound(known.begin(), known.end(), wanted);  // the list is in order
    if (next == known.begin()) {
        throw refusal(" has no ", gpu.name(), ": its oldest is sm_", known.at(0),
                      ". Use an older NVRTC");
    }
    const int nearest = next[-1];
    if (nearest == wanted) return gpu;
    if (gpu.suffix() != '\0') {
        throw refusal(" does not know ", gpu.name(), ": its nearest is sm_", nearest,
                      ". Use a newer NVRTC");
    }
    return {nearest / 10, nearest % 10};
}

/// One run of NVRTC.
template <class = void>
class nvrtc_program : immovable {
public:
    [[nodiscard]] static compiled_code compile(const nvrtc_input& input,
                                               const jit::compile_options& how,
                                               const tool_call& tool) {
        const locale_keeper locale{nvrtc_library.version() < 13000};
        try {
            return nvrtc_program{input, input.kernels, tool}.run(input.flags, how);
        } catch (const jit::compile_error& failure) {
            // The source may be one that the probe does not suit, or may end in a fault.
            if (std::string_view{failure.log()}.find(probe_file) == std::string_view::npos) throw;
        }
        return nvrtc_program{input, {}, tool}.run(input.flags, how);
    }

    ~nvrtc_program() { api::nvrtcDestroyProgram(&handle_); }

private:
    nvrtc_program(const nvrtc_input& input, std::set<std::string> probed, const tool_call& tool)
        : tool_{&tool}, probed_{std::move(probed)} {
        const std::string text = input.source.text + signature_probe(probed_);
        std::vector<const char*> names;
        std::vector<const char*> texts;
        for (const jit::header& each : input.headers) {
            names.push_back(tool_->whole(each.name));
            texts.push_back(each.text.c_str());
        }
        tool_->call(api::nvrtcCreateProgram, &handle_, text.c_str(),
                    tool_->whole(input.source.name), static_cast<int>(names.size()), texts.data(),
                    names.data());
    }

    compiled_code run(const std::vector<std::string>& flags, const jit::compile_options& how) {
        for (const std::string& expression : how.name_expressions) {
            tool_->call(api::nvrtcAddNameExpression, handle_, tool_->whole(expression));
        }
        const std::vector<const char*> arguments = tool_->pointers(flags);
        stop_ = how.stop;
        watch_for_stop();
        const int result = tool_->try_call(api::nvrtcCompileProgram, handle_,
                                           static_cast<int>(arguments.size()), arguments.data());
        if (stop_.stop_requested()) throw cancelled{tool_->where};

        compiled_code made;
        append_messages(
            made.log, tool_->fetch(handle_, api::nvrtcGetProgramLogSize, api::nvrtcGetProgramLog));
        if (result != 0) {
            if (made.log.find("open source file") != std::string::npos)
                append_messages(made.log, places_searched(flags));
            tool_->reject(api::nvrtcCompileProgram, result, made.log);
        }

#if CUDA_VERSION >= 12080
        if (flags.back().starts_with("--create-pch="))
            tool_->call(api::nvrtcGetPCHCreateStatus, handle_);
#endif

        made.code = output(how.output);
        if (made.code.empty()) {
            refuse(std::errc::invalid_argument, tool_->where,
                   "compiling gave no code of the kind asked for: choose it with "
                   "compile_options::output, not with a flag such as -dlto");
        }
        if (how.output == jit::format::cubin)
            made.code += c_entries(output(jit::format::ptx), probed_);
        for (const std::string& expression : how.name_expressions) {
            const char* lowered = nullptr;
            tool_->call(api::nvrtcGetLoweredName, handle_, expression.c_str(), &lowered);
            made.names.push_back({expression, lowered});
        }
        return made;
    }

    static std::string places_searched(const std::vector<std::string>& flags) {
        constexpr std::string_view option = "--include-path=";
        std::string text =
            "cudrive looked among compile_options::headers, beside the including file "
            "for a quoted name, among its standard headers, and in:";
        for (const std::string& flag : flags) {
            if (flag.starts_with(option)) text += concat("\n  ", flag.substr(option.size()));
        }
        return text.ends_with(':') ? text + " no folder, since the toolkit's headers were not found"
                                   : text;
    }

    void watch_for_stop() {
#if CUDA_VERSION >= 12080
        if (!api::nvrtcSetFlowCallback.available()) return;
        const auto should_stop = [](void* token, void* /*reserved*/) {
            compiler_exit::keep_first();
            const bool stopped = static_cast<const std::stop_token*>(token)->stop_requested();
            return stopped || compiler_exit::has_begun() ? 1 : 0;
        };
        tool_->call(api::nvrtcSetFlowCallback, handle_, +should_stop, &stop_);
#endif
    }

    [[nodiscard]] std::string output(jit::format kind) const {
        if (kind == jit::format::cubin) {
            return tool_->fetch(handle_, api::nvrtcGetCUBINSize, api::nvrtcGetCUBIN);
        }
        if (kind == jit::format::lto_ir) {
            return tool_->fetch(handle_, api::nvrtcGetLTOIRSize, api::nvrtcGetLTOIR);
        }
        return without_terminator(tool_->fetch(handle_, api::nvrtcGetPTXSize, api::nvrtcGetPTX));
    }

    const tool_call* tool_;
    std::set<std::string> probed_;
    nvrtcProgram handle_ = nullptr;
    std::stop_token stop_;
};

}  // namespace cudrive::inline v2::detail
