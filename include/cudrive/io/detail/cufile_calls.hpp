/// The cuFile functions of `io::file`: `cufile::Read` is `cuFileRead`. Their types are spelled
/// out, so that inline code is the same in files that can see `cufile.h` and in those that cannot.
#pragma once

#include <cudrive/core/os/file.hpp>
#include <cudrive/core/os/path.hpp>
#include <cudrive/core/process.hpp>
#include <cudrive/loader/cufile_library.hpp>
#include <cudrive/loader/entry_point.hpp>
#include <cudrive/loader/errc.hpp>
#include <cudrive/loader/symbol.hpp>

#include <cstddef>
#include <cstdio>

namespace cudrive::inline v2::detail {

template <>
struct unbound_result<cufile_status> {
    static constexpr cufile_status of(loader_errc /*why*/) noexcept {
        return {cufile_not_initialised};
    }
};

namespace cufile {

/// The layout of `CUfileDescr_t`, for a file descriptor.
struct description {
    int kind = 1;
    alignas(void*) os::file::handle descriptor{};
    const void* operations = nullptr;
};

inline constexpr int already_open = 5026;

#define CUDRIVE_CALL(name, ...)                                               \
    inline constinit symbol name##_symbol{cufile_library, "cuFile" #name, 0}; \
    inline constexpr api::entry_point<__VA_ARGS__> name{name##_symbol};

CUDRIVE_CALL(DriverOpen, cufile_status())
CUDRIVE_CALL(HandleDeregister, void(void* handle))
CUDRIVE_CALL(HandleRegister, cufile_status(void** handle, description*))
CUDRIVE_CALL(Read, long(void* handle, void* base, std::size_t, long in_file, long in_memory))
CUDRIVE_CALL(Write, long(void* handle, const void* base, std::size_t, long in_file, long in_memory))

#undef CUDRIVE_CALL

/// Opens cuFile's driver, which is slow, for all files; zero, or why that failed. It is never
/// closed: closing races with other users' opening, and crashes once exit has begun.
inline int open_driver() noexcept {
    static const int outcome = [] {
        // It starts a log in the working directory unless it is told of another place. Only the
        // environment can tell it, and setting that would race with other threads.
        const char* log = "cufile.log";
        const bool stray = os::trusted_variable("CUFILE_LOGFILE_PATH").empty() && !os::exists(log);
        const int code = DriverOpen().code;
        if (stray) (void)std::remove(log);
        process::precede_exit_handlers();  // our threads must end before cuFile's state does
        return code == already_open ? 0 : code;
    }();
    return outcome;
}

}  // namespace cufile
}  // namespace cudrive::inline v2::detail
