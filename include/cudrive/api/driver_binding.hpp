#pragma once

#include <cudrive/loader/driver_library.hpp>
#include <cudrive/loader/entry_point.hpp>
#include <cudrive/loader/errc.hpp>
#include <cudrive/loader/symbol.hpp>

#include <cuda.h>

#include <cstddef>
#include <string_view>

namespace cudrive::inline v2 {

namespace detail {

template <>
struct unbound_result<CUresult> {
    static constexpr CUresult of(loader_errc why) noexcept {
        switch (why) {
            case loader_errc::stub_library: return CUDA_ERROR_STUB_LIBRARY;
            case loader_errc::symbol_not_found: return CUDA_ERROR_SHARED_OBJECT_SYMBOL_NOT_FOUND;
            case loader_errc::not_supported: return CUDA_ERROR_NOT_SUPPORTED;
            default: return CUDA_ERROR_SHARED_OBJECT_INIT_FAILED;
        }
    }
};

inline constinit symbol get_proc_address_symbol{driver_library, "cuGetProcAddress_v2", 12000};
inline constexpr api::entry_point<CUresult(const char*, void**, int, cuuint64_t,
                                           CUdriverProcAddressQueryResult*)>
    get_proc_address{get_proc_address_symbol};

inline CUresult get_proc_address_per_thread(const char* name, void** address, int release,
                                            cuuint64_t flags,
                                            CUdriverProcAddressQueryResult* status) {
    const bool chose_legacy = (flags & cuuint64_t{CU_GET_PROC_ADDRESS_LEGACY_STREAM}) != 0;
    if (!chose_legacy) flags |= cuuint64_t{CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM};
    return get_proc_address(name, address, release, flags, status);
}

inline void* find_driver_export(const symbol& wanted) noexcept {
    // The one function of cuda.h that is no export: the header defines it inline.
    if (std::string_view{wanted.name()} == "cuGetProcAddress_v2_ptsz") {
        return get_proc_address.available() ? reinterpret_cast<void*>(get_proc_address_per_thread)
                                            : nullptr;
    }
    return symbol::find_export(wanted);
}

inline void* find_at_version(const symbol& wanted) noexcept {
    void* address = nullptr;
    if (driver_library.version() >= wanted.release()) {
        get_proc_address(wanted.name(), &address, wanted.release(),
                         CU_GET_PROC_ADDRESS_LEGACY_STREAM, nullptr);
    }
    return address;
}

/// A string literal as a template argument.
template <std::size_t Size>
struct literal {
    // NOLINTBEGIN(*-avoid-c-arrays, *-explicit-*)
    consteval literal(const char (&from)[Size]) { std::string_view{from}.copy(text, Size); }
    char text[Size]{};
    // NOLINTEND(*-avoid-c-arrays, *-explicit-*)
};

template <literal Name, int Version>
inline constinit symbol symbol_at_version{driver_library, Name.text, Version, find_at_version};

}  // namespace detail

namespace api {

/// A driver function that is newer than the program's `cuda.h`, as CUDA `Version` (12040 for 12.4)
/// defines it. `Name` has no suffix; the null stream is the legacy one.
template <detail::literal Name, int Version, class Signature>
inline constexpr entry_point<Signature> at_version{detail::symbol_at_version<Name, Version>};

}  // namespace api
}  // namespace cudrive::inline v2
