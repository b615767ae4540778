/// Where cuFile is, for the raw layer and for `io::file`. Nothing here needs `cufile.h`.
#pragma once

#include <cudrive/core/fixed_text.hpp>
#include <cudrive/core/os/types.hpp>
#include <cudrive/loader/compiler_search.hpp>
#include <cudrive/loader/entry_point.hpp>
#include <cudrive/loader/errc.hpp>
#include <cudrive/loader/lazy_library.hpp>
#include <cudrive/loader/search.hpp>

namespace cudrive::inline v2::detail {

/// The layout of `CUfileError_t`.
struct cufile_status {
    int code = 0;
    int driver_code = 0;
};

/// `CU_FILE_DRIVER_NOT_INITIALIZED`.
inline constexpr int cufile_not_initialised = 5001;

/// cuFile's functions that return a count give their errors negated.
template <>
struct unbound_result<long> {
    static constexpr long of(loader_errc /*why*/) noexcept { return -cufile_not_initialised; }
};

// cuFile counts its own versions, and has had one soname since the first.
inline constexpr compiler_files cufile_files{.name = fixed_text<31>{}.append("libcufile.so.0"),
                                             .cuda12_wheel = "cufile/lib"};

inline void search_for_cufile(library_search& search) noexcept {
    if (os::windows) {
        search.note("nothing", "there is no cuFile for Windows");
    } else {
        search_for_compiler<cufile_files>(search);
    }
}

inline int read_cufile_version(const lazy_library& cufile) noexcept {
    int version = 0;  // the first releases state none
    if (void* function = cufile.find("cuFileGetVersion")) {
        reinterpret_cast<cufile_status (*)(int*)>(function)(&version);
    }
    return version;
}

inline constexpr library_spec cufile_spec{.title = "cuFile",
                                          .variable = "CUDRIVE_CUFILE_LIBRARY",
                                          .landmark = "cuFileDriverOpen",
                                          .search = search_for_cufile,
                                          .read_version = read_cufile_version};

inline constinit lazy_library cufile_library{cufile_spec};

}  // namespace cudrive::inline v2::detail
