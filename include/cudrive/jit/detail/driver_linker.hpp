#pragma once

#include <cudrive/core/access.hpp>
#include <cudrive/core/error.hpp>
#include <cudrive/core/immovable.hpp>
#include <cudrive/driver/address.hpp>
#include <cudrive/driver/call_site.hpp>
#include <cudrive/driver/calls.hpp>
#include <cudrive/driver/driver_error.hpp>
#include <cudrive/driver/guards.hpp>
#include <cudrive/gpu/arch.hpp>
#include <cudrive/gpu/context.hpp>
#include <cudrive/gpu/device.hpp>
#include <cudrive/jit/compile_error.hpp>
#include <cudrive/jit/detail/tool_call.hpp>
#include <cudrive/jit/image.hpp>
#include <cudrive/jit/link_input.hpp>

#include <cuda.h>

#include <charconv>
#include <cstddef>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>
#include <vector>

namespace cudrive::inline v2::detail {

/// The driver's form of one of nvJitLink's flags, if it has one.
template <class = void>
std::optional<std::pair<CUjit_option, unsigned>> driver_link_option(std::string_view flag) {
    if (flag == "-g") return std::pair{CU_JIT_GENERATE_DEBUG_INFO, 1U};
    if (flag == "-lineinfo") return std::pair{CU_JIT_GENERATE_LINE_INFO, 1U};
    for (const auto& [prefix, option] :
         {std::pair{std::string_view{"-O"}, CU_JIT_OPTIMIZATION_LEVEL},
          std::pair{std::string_view{"-maxrregcount="}, CU_JIT_MAX_REGISTERS}}) {
        if (!flag.starts_with(prefix)) continue;
        unsigned value = 0;
        const char* end = flag.data() + flag.size();
        const auto parsed = std::from_chars(flag.data() + prefix.size(), end, value);
        if (parsed.ec == std::errc{} && parsed.ptr == end) return std::pair{option, value};
    }
    return std::nullopt;
}

/// The driver links only in a context: the caller's, else that of a device like the target.
template <class = void>
CUcontext linking_context(const arch& target, const call_site& site) {
    const int count = device::count(site.where);
    CUcontext current = nullptr;
    if (count > 0) site.call(cu::CtxGetCurrent, &current);
    if (current != nullptr) return current;

    const arch plain{target.major_version(), target.minor_version()};
    int chosen = count - 1;
    while (chosen > 0 && device{chosen, site.where}.arch(site.where) != plain) --chosen;
    return context{device{chosen < 0 ? 0 : chosen, site.where}, site.where}.native();
}

/// One run of the driver's linker.
template <class = void>
class driver_linker : immovable {
public:
    driver_linker(const arch& target, const call_site& site)
        : target_{target}, site_{site}, current_{linking_context(target, site), site} {}

    ~driver_linker() {
        if (state_ != nullptr) cu::LinkDestroy(state_);
    }

    /// No input is LTO-IR, and `driver_link_option` knows every flag.
    jit::image link(const std::vector<jit::link_input>& inputs,
                    const std::vector<std::string>& flags) {
        std::map<CUjit_option, void*> settings{
            {CU_JIT_ERROR_LOG_BUFFER, errors_.data()},
            {CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES, to_pointer(log_size - 1)},
            {CU_JIT_INFO_LOG_BUFFER, notes_.data()},
            {CU_JIT_INFO_LOG_BUFFER_SIZE_BYTES, to_pointer(log_size - 1)},
            {CU_JIT_TARGET, to_pointer(target_code())}};
        for (const std::string& flag : flags) {
            const auto [option, value] = driver_link_option(flag).value();
            settings[option] = to_pointer(value);
        }
        for (const auto& [option, value] : settings) {
            options_.push_back(option);
            values_.push_back(value);
        }
        site_.call(cu::LinkCreate, static_cast<unsigned>(options_.size()), options_.data(),
                   values_.data(), &state_);

        names_.reserve(inputs.size());
        for (std::size_t i = 0; i < inputs.size(); ++i) {
            const link_source& source = access::state(inputs[i]);
            names_.push_back(source.name_at(i));
            // The driver only reads the code, though it does not say so with const.
            check(cu::LinkAddData, try_call(cu::LinkAddData, state_, type_of(source.kind),
                                            const_cast<char*>(source.code.data()), source.size(),
                                            names_.back().c_str(), 0, nullptr, nullptr));
        }
        void* cubin = nullptr;
        std::size_t size = 0;
        check(cu::LinkComplete, try_call(cu::LinkComplete, state_, &cubin, &size));
        if (errors_.find("error") != std::string::npos)
            check(cu::LinkComplete, CUDA_ERROR_INVALID_SOURCE);
        return access::make<jit::image>(std::string{static_cast<const char*>(cubin), size}, log(),
                                        jit::format::cubin, std::optional{target_});
    }

private:
    static constexpr std::size_t log_size = 65536;

    static CUjitInputType type_of(input_kind kind) noexcept {
        if (kind == input_kind::ptx) return CU_JIT_INPUT_PTX;
        if (kind == input_kind::fatbin) return CU_JIT_INPUT_FATBINARY;
        if (kind == input_kind::object) return CU_JIT_INPUT_OBJECT;
        if (kind == input_kind::archive) return CU_JIT_INPUT_LIBRARY;
        return CU_JIT_INPUT_CUBIN;
    }

    /// A `CUjit_target`, which older headers cannot name for every architecture.
    [[nodiscard]] unsigned target_code() const {
        auto code = static_cast<unsigned>((target_.major_version() * 10) + target_.minor_version());
        if (target_.name().ends_with('a')) code += 0x10000;
        if (target_.name().ends_with('f')) code += 0x20000;
        return code;
    }

    void check(const api::entry_point_base& function, CUresult result) const {
        if (result == CUDA_SUCCESS) return;
        if (!function.available() || result == CUDA_ERROR_OUT_OF_MEMORY) {
            site_.fail(function, result);
        }
        const std::error_code code = driver_code(result);
        const std::string_view name = function.name();
        throw jit::compile_error{code, concat(site_.subject(), " failed with ", code.message()),
                                 site_.where, name.substr(0, name.find('_')), log()};
    }

    [[nodiscard]] std::string log() const {
        std::string text;
        append_messages(text, errors_);
        append_messages(text, notes_);
        return text;
    }

    arch target_;
    call_site site_;
    context_guard current_;
    // The driver may use these for as long as the link lives.
    std::string errors_ = std::string(log_size, '\0');
    std::string notes_ = std::string(log_size, '\0');
    std::vector<CUjit_option> options_;
    std::vector<void*> values_;
    std::vector<std::string> names_;
    CUlinkState state_ = nullptr;
};

}  // namespace cudrive::inline v2::detail
