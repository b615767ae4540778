/// The drop-in's functions of `nvrtc.h` and `nvJitLink.h`, where those headers are present.
#pragma once

#include <cudrive/api/driver_binding.hpp>
#include <cudrive/api/dropin/define.hpp>
#include <cudrive/api/nvjitlink.hpp>
#include <cudrive/loader/compiler_search.hpp>
#include <cudrive/loader/entry_point.hpp>
#include <cudrive/loader/lazy_library.hpp>
#include <cudrive/loader/search.hpp>
#include <cudrive/loader/symbol.hpp>

namespace cudrive::inline v2::detail {

/// A program that used to link a compiler must get the same copy, so the system's loader goes
/// first.
template <const library_spec& Usual, const compiler_files& Files>
struct as_if_linked {
    static void search(library_search& for_it) noexcept {
        for_it.try_system(Files.name.c_str());
        Usual.search(for_it);
    }

    static constexpr library_spec spec{Usual.title, Usual.variable,     Usual.landmark,
                                       search,      Usual.read_version, Usual.prepare};
    static inline constinit lazy_library library{spec};

    template <literal Name>
    static inline constinit symbol exported{library, Name.text, CUDA_VERSION};

    template <literal Name, class Result, class... Args>
    static Result call(Args... args) noexcept {
        return api::entry_point<Result(Args...)>{exported<Name>}(args...);
    }
};

}  // namespace cudrive::inline v2::detail

#if __has_include(<nvrtc.h>)
#include <cudrive/api/nvrtc.hpp>

namespace cudrive::inline v2::detail {
using linked_nvrtc = as_if_linked<nvrtc_spec, nvrtc_files>;
}

#define CUDRIVE_FUNCTION(name) CUDRIVE_DETAIL_DEFINE(name, linked_nvrtc::call, decltype(name))
#include <cudrive/api/generated/nvrtc.inc>
#undef CUDRIVE_FUNCTION
#endif

#if CUDRIVE_HAS_NVJITLINK
namespace cudrive::inline v2::detail {
using linked_nvjitlink = as_if_linked<nvjitlink_spec, nvjitlink_files>;
}

// The header's own functions are inline, and call exports that are named after its release. That
// may not be the release of cuda.h: `::name` then finds a placeholder, and linking is as it was.
namespace cudrive_placeholders {}
using namespace cudrive_placeholders;  // NOLINT(*-using-namespace)
#include <cudrive/api/generated/nvjitlink_exports.inc>
#ifdef CUDRIVE_DETAIL_NVJITLINK_EXPORT
#define CUDRIVE_DETAIL_DEFINE_EXPORT(name) \
    namespace cudrive_placeholders {       \
    nvJitLinkResult name();                \
    }                                      \
    CUDRIVE_DETAIL_DEFINE(name, linked_nvjitlink::call, decltype(::name))
#define CUDRIVE_FUNCTION(name) CUDRIVE_DETAIL_DEFINE_EXPORT(CUDRIVE_DETAIL_NVJITLINK_EXPORT(name))
#include <cudrive/api/generated/nvjitlink.inc>
#undef CUDRIVE_FUNCTION
#undef CUDRIVE_DETAIL_DEFINE_EXPORT
#endif
#if CUDA_VERSION >= 12030
CUDRIVE_DETAIL_DEFINE(nvJitLinkVersion, linked_nvjitlink::call, decltype(nvJitLinkVersion))
#endif
#endif
