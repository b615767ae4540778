/// Defines the functions of `cuda.h` themselves, so that an existing program needs no `-lcuda` and
/// starts where there is no driver. Compile each of its files with
/// `-include cudrive/api/dropin.hpp`. Calls bind and fail as those of `cudrive::api` do.
#pragma once

#ifdef __cuda_cuda_h__
#error "cudrive/api/dropin.hpp must come before cuda.h: use -include cudrive/api/dropin.hpp"
#endif

// The file has yet to say which default stream it wants. Read this way, cuda.h passes every name
// that depends on it through the two macros that are redefined below.
#pragma push_macro("CUDA_API_PER_THREAD_DEFAULT_STREAM")
#undef CUDA_API_PER_THREAD_DEFAULT_STREAM
#define CUDA_API_PER_THREAD_DEFAULT_STREAM
#include <cuda.h>
#undef CUDA_API_PER_THREAD_DEFAULT_STREAM
#pragma pop_macro("CUDA_API_PER_THREAD_DEFAULT_STREAM")

#include <cudrive/api/driver_binding.hpp>
#include <cudrive/core/os/types.hpp>
#include <cudrive/loader/driver_library.hpp>
#include <cudrive/loader/entry_point.hpp>
#include <cudrive/loader/symbol.hpp>

#include <string_view>

namespace cudrive::inline v2::detail {

template <literal Name>
inline constinit symbol exported_symbol{driver_library, Name.text, CUDA_VERSION};

/// Programs print a result's name or text without asking whether they were given one.
inline CUresult describe_unbound(bool as_name, CUresult result, const char** text) noexcept {
    if (text == nullptr) return CUDA_ERROR_INVALID_VALUE;
    if (!as_name) {
        *text = driver_library.description().data();  // NOLINT(*-stringview-data-usage): a C string
    } else if (result == CUDA_ERROR_SHARED_OBJECT_INIT_FAILED) {
        *text = "CUDA_ERROR_SHARED_OBJECT_INIT_FAILED";
    } else if (result == CUDA_ERROR_STUB_LIBRARY) {
        *text = "CUDA_ERROR_STUB_LIBRARY";
    } else {
        *text = "(no driver to name it)";
        return CUDA_ERROR_INVALID_VALUE;
    }
    return CUDA_SUCCESS;
}

template <literal Name, class... Args>
CUresult call_export(Args... args) noexcept {
    constexpr api::entry_point<CUresult(Args...)> function{exported_symbol<Name>};
    constexpr bool names_error = std::string_view{Name.text} == "cuGetErrorName";
    if constexpr (names_error || std::string_view{Name.text} == "cuGetErrorString") {
        if (!function.available()) return describe_unbound(names_error, args...);
    }
    return function(args...);
}

}  // namespace cudrive::inline v2::detail

// A friend can define a function whose parameters only a template knows. It is inline, so only
// those that are used are compiled, and hidden, so that no library offers it as the driver's.
#define CUDRIVE_DETAIL_DEFINE(name, like)                        \
    extern "C" CUDRIVE_DETAIL_HIDDEN decltype(like) name;        \
    template <class>                                             \
    struct cudrive_defines_##name;                               \
    template <class... Args>                                     \
    struct cudrive_defines_##name<CUresult(Args...)> {           \
        friend CUresult name(Args... args) {                     \
            return cudrive::detail::call_export<#name>(args...); \
        }                                                        \
    };                                                           \
    static_assert(alignof(cudrive_defines_##name<decltype(like)>) == 1, "instantiates it");
#define CUDRIVE_DETAIL_DEFINE_EACH(declared, ...) \
    CUDRIVE_DETAIL_DEFINE(declared, declared)     \
    __VA_OPT__(CUDRIVE_DETAIL_DEFINE(__VA_ARGS__, declared))

// The second of several arguments, or the only one.
#define CUDRIVE_DETAIL_SECOND(...) CUDRIVE_DETAIL_SECOND_OF(__VA_ARGS__, __VA_ARGS__, )
#define CUDRIVE_DETAIL_SECOND_OF(first, second, ...) second

// For the table, such a name stands for both its functions. It may pass through twice.
#undef __CUDA_API_PTDS
#undef __CUDA_API_PTSZ
#define __CUDA_API_PTDS(name) name##_ptds, CUDRIVE_DETAIL_SECOND(name)
#define __CUDA_API_PTSZ(name) name##_ptsz, CUDRIVE_DETAIL_SECOND(name)
#undef cuGetProcAddress_v2  // cuda.h defines the per-thread one itself

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
#pragma GCC diagnostic ignored "-Wredundant-decls"
#define CUDRIVE_FUNCTION(name) CUDRIVE_DETAIL_DEFINE_EACH(name)
#include <cudrive/api/generated/driver.inc>
#undef CUDRIVE_FUNCTION
#pragma GCC diagnostic pop

#undef CUDRIVE_DETAIL_DEFINE
#undef CUDRIVE_DETAIL_DEFINE_EACH

// From here on, it stands for the one that the file has chosen by the time it uses the name. A
// `flag` that is no macro stays as it is, and so spells the macro that puts `legacy` second.
#define CUDRIVE_DETAIL_CHOOSE(flag, per_thread, legacy) \
    CUDRIVE_DETAIL_SECOND(CUDRIVE_DETAIL_WITHOUT(flag)(legacy), per_thread)
#define CUDRIVE_DETAIL_WITHOUT(flag) CUDRIVE_DETAIL_WITHOUT_##flag
#define CUDRIVE_DETAIL_WITHOUT_CUDA_API_PER_THREAD_DEFAULT_STREAM(legacy) , legacy

#undef __CUDA_API_PTDS
#undef __CUDA_API_PTSZ
#define __CUDA_API_PTDS(name) \
    CUDRIVE_DETAIL_CHOOSE(CUDA_API_PER_THREAD_DEFAULT_STREAM, name##_ptds, name)
#define __CUDA_API_PTSZ(name) \
    CUDRIVE_DETAIL_CHOOSE(CUDA_API_PER_THREAD_DEFAULT_STREAM, name##_ptsz, name)
#define cuGetProcAddress_v2 __CUDA_API_PTSZ(cuGetProcAddress_v2)
