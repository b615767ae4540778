#pragma once

#include <cudrive/api/nvjitlink.hpp>
#include <cudrive/api/nvrtc.hpp>
#include <cudrive/core/access.hpp>
#include <cudrive/core/error.hpp>
#include <cudrive/core/immovable.hpp>
#include <cudrive/gpu/arch.hpp>
#include <cudrive/gpu/detail/image.hpp>
#include <cudrive/jit/detail/ptx_symbols.hpp>
#include <cudrive/jit/detail/tool_call.hpp>
#include <cudrive/jit/image.hpp>
#include <cudrive/jit/link_input.hpp>
#include <cudrive/jit/link_options.hpp>
#include <cudrive/jit/nvjitlink_category.hpp>
#include <cudrive/loader/symbol.hpp>

#include <algorithm>
#include <charconv>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <list>
#include <map>
#include <optional>
#include <source_location>
#include <span>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>
#include <vector>

#if CUDRIVE_HAS_NVJITLINK
namespace cudrive::inline v2::detail {

/// One run of nvJitLink.
template <class = void>
class nvjitlink_linker : immovable {
public:
    nvjitlink_linker(const arch& target, std::span<const jit::link_input> inputs,
                     std::source_location where)
        : target_{target},
          inputs_{inputs},
          tool_{concat("linking for ", target.name()), &jit::nvjitlink_category(), where} {}

    ~nvjitlink_linker() {
        if (handle_ != nullptr) api::nvJitLinkDestroy(&handle_);
    }

    jit::image link(const jit::link_options& options, bool lto) {
        const bool to_ptx = options.output == jit::format::ptx;
        std::vector<std::string> flags = options.flags;
        if (to_ptx) flags.insert(flags.begin(), "-ptx");
        if (lto) flags.insert(flags.begin(), "-lto");
        require(api::nvJitLinkCreate, start(flags));

        const std::string faults = unreported_faults();
        if (!faults.empty()) {
            tool_.reject(api::nvJitLinkAddData, NVJITLINK_ERROR_INVALID_INPUT, faults);
        }

        for (std::size_t i = 0; i < inputs_.size(); ++i) {
            const link_source& source = access::state(inputs_[i]);
            require(api::nvJitLinkAddData,
                    add(source.kind, {source.code.data(), source.size()}, name_of(i)));
        }
        require(api::nvJitLinkComplete, tool_.try_call(api::nvJitLinkComplete, handle_));
        // A symbol that LTO-IR defines a second time is only logged.
        if (error_log().find("error   :") != std::string::npos) {
            require(api::nvJitLinkComplete, NVJITLINK_ERROR_INVALID_INPUT);
        }

        std::string code =
            to_ptx ? without_terminator(tool_.fetch(handle_, api::nvJitLinkGetLinkedPtxSize,
                                                    api::nvJitLinkGetLinkedPtx))
                   : cubin();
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

    [[nodiscard]] int start(std::vector<std::string> flags) {
        flags.insert(flags.begin(), concat("-arch=", target_.name()));
        flags_ = std::move(flags);
        std::vector<const char*> pointers = tool_.pointers(flags_);
        return tool_.try_call(api::nvJitLinkCreate, &handle_,
                              static_cast<std::uint32_t>(pointers.size()), pointers.data());
    }

    [[nodiscard]] int add(input_kind kind, std::string_view code, std::string name) {
        return tool_.try_call(api::nvJitLinkAddData, handle_, type_of(kind), code.data(),
                              code.size(), names_.emplace_back(std::move(name)).c_str());
    }

    [[nodiscard]] std::string cubin() const {
        return tool_.fetch(handle_, api::nvJitLinkGetLinkedCubinSize, api::nvJitLinkGetLinkedCubin);
    }

    /// What a link takes from `code`, as a cubin. Empty if that fails, which the real link then
    /// explains. Release 12.9 has no `-r`, but with `-g` it keeps unused code, and it gives its
    /// result despite undefined symbols. Earlier ones would print those.
    [[nodiscard]] std::string taken_from(input_kind kind, std::string_view code) const {
        const int release = nvjitlink_library.version();
        if (release < 12090) return {};
        nvjitlink_linker alone{target_, {}, tool_.where};
        if ((release < 13000 ? alone.start({"-g"}) : alone.start({"-r", "-O0"})) != 0) return {};
        if (!code.empty() && alone.add(kind, code, "part") != 0) return {};
        const bool complete = tool_.try_call(api::nvJitLinkComplete, alone.handle_) == 0;
        const bool needs_others = alone.error_log().find("Undefined ref") != std::string::npos;
        return complete || needs_others ? alone.cubin() : "";
    }

    /// The same for each part of a fatbin, an object or an archive, which only nvJitLink can
    /// unpack.
    [[nodiscard]] std::vector<std::string> unpacked(const link_source& source,
                                                    std::string_view name) const {
        if (source.kind != input_kind::archive) return {taken_from(source.kind, source.code)};
        std::vector<std::string> cubins;
        for (const std::string_view member :
             image_reader{source.code, name, tool_.where}.members()) {
            if (member.starts_with(elf_magic))
                cubins.push_back(taken_from(input_kind::object, member));
        }
        return cubins;
    }

    /// nvJitLink reports success when it passes over a fatbin, and from 12.6 when a
    /// symbol is defined twice.
    [[nodiscard]] std::string unreported_faults() const {
        std::string faults;
        std::map<std::string, std::size_t, std::less<>> definers;
        std::optional<std::string> nothing;  // what a link of no input gives
        for (std::size_t i = 0; i < inputs_.size(); ++i) {
            const link_source& source = access::state(inputs_[i]);
            const std::string name = name_of(i);
            const auto note = [&](const std::vector<std::string_view>& symbols) {
                for (const std::string_view symbol : symbols) {
                    const auto [first, added] = definers.emplace(symbol, i);
                    if (added) continue;
                    append_messages(faults,
                                    concat("'", symbol, "' is defined in ", name_of(first->second),
                                           ", and again in ", name));
                }
            };
            if (source.kind == input_kind::ptx) {
                note(strong_definitions_in_ptx(source.code));
            } else if (source.kind == input_kind::cubin) {
                note(image_reader{source.code, name, tool_.where}.strong_definitions());
            } else if (source.kind != input_kind::lto_ir) {
                if (!nothing) nothing = taken_from(input_kind::cubin, {});
                if (nothing->empty()) continue;
                bool left_out = source.code.find(fatbin_magic) != std::string::npos;
                for (const std::string& cubin : unpacked(source, name)) {
                    left_out = left_out && cubin == *nothing;
                    if (!cubin.empty())
                        note(image_reader{cubin, name, tool_.where}.strong_definitions());
                }
                if (!left_out) continue;
                append_messages(faults, concat(name,
                                               " has no relocatable code, and would be left "
                                               "out: compile it with -rdc=true"));
            }
        }
        return faults;
    }

    /// nvJitLink calls code from a later release "bad input", and says no more.
    [[nodiscard]] std::string advice() const {
        const int own = nvjitlink_library.version();
        for (std::size_t i = 0; i < inputs_.size(); ++i) {
            const link_source& source = access::state(inputs_[i]);
            std::string release{version_after(source.code, "tools, release")};
            const char* origin = " is from CUDA ";
            if (source.kind == input_kind::lto_ir && api::nvrtcVersion.available()) {
                release = version_text(nvrtc_library.version());  // LTO-IR does not say
                origin = " may be from this program's NVRTC ";
            }
            if (version_number(release) <= own) continue;
            return concat(name_of(i), origin, release, ", and nvJitLink ", version_text(own),
                          " cannot read code of a later release");
        }
        return {};
    }

    [[nodiscard]] std::string name_of(std::size_t i) const {
        return access::state(inputs_[i]).name_at(i);
    }

    static int version_number(const std::string& text) noexcept {
        int major = 0;
        int minor = 0;
        const char* end = text.data() + text.size();
        const char* dot = std::from_chars(text.data(), end, major).ptr;
        if (dot != end) std::from_chars(dot + 1, end, minor);
        return (std::min(major, 999) * 1000) + (std::min(minor, 99) * 10);
    }

    void require(const api::entry_point_base& function, int result) const {
        if (result == 0) return;
        std::string text = log();
        append_messages(text, advice());
        tool_.reject(function, result, text);
    }

    [[nodiscard]] std::string error_log() const {
        return tool_.fetch(handle_, api::nvJitLinkGetErrorLogSize, api::nvJitLinkGetErrorLog);
    }

    [[nodiscard]] std::string log() const {
        std::string text;
        if (handle_ == nullptr) return text;
        append_messages(text, error_log());
        append_messages(
            text, tool_.fetch(handle_, api::nvJitLinkGetInfoLogSize, api::nvJitLinkGetInfoLog));
        return text;
    }

    arch target_;
    std::span<const jit::link_input> inputs_;
    tool_call tool_;
    // nvJitLink 12.0 keeps pointers to texts that it is given, and reads them when it completes.
    std::vector<std::string> flags_;
    std::list<std::string> names_;
    nvJitLinkHandle handle_ = nullptr;
};

}  // namespace cudrive::inline v2::detail
#endif
