#pragma once

#include <cudrive/api/nvjitlink.hpp>
#include <cudrive/core/access.hpp>
#include <cudrive/core/error.hpp>
#include <cudrive/core/immovable.hpp>
#include <cudrive/gpu/arch.hpp>
#include <cudrive/jit/detail/tool_call.hpp>
#include <cudrive/jit/image.hpp>
#include <cudrive/jit/link_input.hpp>
#include <cudrive/jit/link_options.hpp>
#include <cudrive/jit/nvjitlink_category.hpp>

#include <cstddef>
#include <cstdint>
#include <optional>
#include <source_location>
#include <string>
#include <system_error>
#include <utility>
#include <vector>

#if CUDRIVE_HAS_NVJITLINK
namespace cudrive::inline v2::detail {

/// One run of nvJitLink.
template <class = void>
class nvjitlink_linker : immovable {
public:
    nvjitlink_linker(const arch& target, std::source_location where)
        : target_{target},
          tool_{concat("linking for ", target.name()), &jit::nvjitlink_category(), where} {}

    ~nvjitlink_linker() {
        if (handle_ != nullptr) api::nvJitLinkDestroy(&handle_);
    }

    jit::image link(const std::vector<jit::link_input>& inputs, const jit::link_options& options,
                    bool lto) {
        const bool to_ptx = options.output == jit::format::ptx;
        std::vector<std::string> flags{concat("-arch=", target_.name())};
        if (lto) flags.emplace_back("-lto");
        if (to_ptx) flags.emplace_back("-ptx");
        flags.insert(flags.end(), options.flags.begin(), options.flags.end());
        std::vector<const char*> pointers = tool_.pointers(flags);
        step(api::nvJitLinkCreate, &handle_, static_cast<std::uint32_t>(pointers.size()),
             pointers.data());

        std::vector<std::string> names;
        names.reserve(inputs.size());
        for (const jit::link_input& input : inputs) {
            const link_source& source = access::state(input);
            names.push_back(source.name_at(names.size()));
            step(api::nvJitLinkAddData, handle_, type_of(source.kind), source.code.data(),
                 source.size(), names.back().c_str());
        }
        step(api::nvJitLinkComplete, handle_);

        std::string code =
            to_ptx ? without_terminator(tool_.fetch(handle_, api::nvJitLinkGetLinkedPtxSize,
                                                    api::nvJitLinkGetLinkedPtx))
                   : tool_.fetch(handle_, api::nvJitLinkGetLinkedCubinSize,
                                 api::nvJitLinkGetLinkedCubin);
        return access::make<jit::image>(std::move(code), log(), options.output,
                                        std::optional{target_});
    }

private:
    static nvJitLinkInputType type_of(input_kind kind) noexcept {
        switch (kind) {
            case input_kind::cubin: return NVJITLINK_INPUT_CUBIN;
            case input_kind::ptx: return NVJITLINK_INPUT_PTX;
            case input_kind::lto_ir: return NVJITLINK_INPUT_LTOIR;
            case input_kind::fatbin: return NVJITLINK_INPUT_FATBIN;
            case input_kind::object: return NVJITLINK_INPUT_OBJECT;
            case input_kind::archive: return NVJITLINK_INPUT_LIBRARY;
        }
        return NVJITLINK_INPUT_NONE;
    }

    template <class Function, class... Args>
    void step(const Function& function, Args... args) const {
        if (const int result = tool_.try_call(function, args...); result != 0) {
            tool_.reject(function, result, log());
        }
    }

    [[nodiscard]] std::string log() const {
        std::string text;
        if (handle_ == nullptr) return text;
        append_messages(
            text, tool_.fetch(handle_, api::nvJitLinkGetErrorLogSize, api::nvJitLinkGetErrorLog));
        append_messages(
            text, tool_.fetch(handle_, api::nvJitLinkGetInfoLogSize, api::nvJitLinkGetInfoLog));
        return text;
    }

    arch target_;
    tool_call tool_;
    nvJitLinkHandle handle_ = nullptr;
};

}  // namespace cudrive::inline v2::detail
#endif
