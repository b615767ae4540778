#pragma once

#include <cudrive/api/nvjitlink.hpp>
#include <cudrive/jit/detail/tool_call.hpp>
#include <cudrive/loader/errc.hpp>

#include <string>

namespace cudrive::inline v2::detail {

/// What keeps nvJitLink from being used; a zero `code` if nothing does.
struct nvjitlink_absence {
    loader_errc code;
    std::string why;
};

inline nvjitlink_absence probe_nvjitlink() {
#if CUDRIVE_HAS_NVJITLINK
    return {api::nvJitLinkCreate.failure(), api::nvJitLinkCreate.why_unavailable()};
#else
    return {loader_errc::library_not_found, missing_header_message("nvJitLink.h")};
#endif
}

}  // namespace cudrive::inline v2::detail
