/// The drop-in's functions of `cuda.h`.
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
#include <cudrive/api/dropin/define.hpp>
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

template <literal Name, class Result, class... Args>
Result call_export(Args... args) noexcept {
    constexpr api::entry_point<Result(Args...)> function{exported_symbol<Name>};
    constexpr bool names_error = std::string_view{Name.text} == "cuGetErrorName";
    if constexpr (names_error || std::string_view{Name.text} == "cuGetErrorString") {
        if (!function.available()) return describe_unbound(names_error, args...);
    }
    return function(args...);
}

}  // namespace cudrive::inline v2::detail

/// Stands for the legacy form of a function that is newer than the table, which nothing declares.
template <cudrive::detail::literal Name>
struct cudrive_unlisted {
    /// Calls the export, with the parameters of the function that it is given.
    template <class... Args>
    static consteval auto like(CUresult (* /*form*/)(Args...)) {
        return +[](Args... args) { return cudrive::detail::call_export<Name, CUresult>(args...); };
    }

    /// That as a function of this type.
    template <class Function>
    static constexpr Function& function = *like(static_cast<Function*>(nullptr));
};

#define CUDRIVE_DETAIL_DEFINE_LIKE(name, like) \
    CUDRIVE_DETAIL_DEFINE(name, call_export, decltype(like))
#define CUDRIVE_DETAIL_DEFINE_EACH(declared, ...)  \
    CUDRIVE_DETAIL_DEFINE_LIKE(declared, declared) \
    __VA_OPT__(CUDRIVE_DETAIL_DEFINE_LIKE(__VA_ARGS__, declared))

// The second of several arguments, or the only one.
#define CUDRIVE_DETAIL_SECOND(...) CUDRIVE_DETAIL_SECOND_OF(__VA_ARGS__, __VA_ARGS__, )
#define CUDRIVE_DETAIL_SECOND_OF(first, second, ...) second

// For the table, such a name stands for both its functions. It may pass through twice.
#undef __CUDA_API_PTDS
#undef __CUDA_API_PTSZ
#define __CUDA_API_PTDS(name) name##_ptds, CUDRIVE_DETAIL_SECOND(name)
#define __CUDA_API_PTSZ(name) name##_ptsz, CUDRIVE_DETAIL_SECOND(name)
#undef cuGetProcAddress_v2  // cuda.h defines the per-thread one itself

#define CUDRIVE_FUNCTION(name) CUDRIVE_DETAIL_DEFINE_EACH(name)
#include <cudrive/api/generated/driver.inc>
#undef CUDRIVE_FUNCTION
#undef CUDRIVE_DETAIL_DEFINE_LIKE
#undef CUDRIVE_DETAIL_DEFINE_EACH

// From here on, it stands for the one that the file has chosen by the time it uses the name. A
// `flag` that is no macro stays as it is, and so spells the macro that puts `legacy` second.
#define CUDRIVE_DETAIL_CHOOSE(flag, per_thread, legacy) \
    CUDRIVE_DETAIL_SECOND(CUDRIVE_DETAIL_WITHOUT(flag)(legacy), per_thread)
#define CUDRIVE_DETAIL_WITHOUT(flag) CUDRIVE_DETAIL_WITHOUT_##flag
#define CUDRIVE_DETAIL_WITHOUT_CUDA_API_PER_THREAD_DEFAULT_STREAM(legacy) , legacy

// In the same way, a function that the table lists has a macro that puts its own name second.
#include <cudrive/api/generated/stream_dependent.inc>
#define CUDRIVE_DETAIL_BY_STREAM(name, per_thread)                \
    CUDRIVE_DETAIL_CHOOSE(                                        \
        CUDA_API_PER_THREAD_DEFAULT_STREAM, per_thread,           \
        CUDRIVE_DETAIL_SECOND(CUDRIVE_DETAIL_LISTED_##name(name), \
                              cudrive_unlisted<#name>::function<decltype(per_thread)>))

#undef __CUDA_API_PTDS
#undef __CUDA_API_PTSZ
#define __CUDA_API_PTDS(name) CUDRIVE_DETAIL_BY_STREAM(name, name##_ptds)
#define __CUDA_API_PTSZ(name) CUDRIVE_DETAIL_BY_STREAM(name, name##_ptsz)
#define cuGetProcAddress_v2 __CUDA_API_PTSZ(cuGetProcAddress_v2)
