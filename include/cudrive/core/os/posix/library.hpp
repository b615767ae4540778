#pragma once

#include <cudrive/core/os/posix/path.hpp>
#include <cudrive/core/os/types.hpp>

#include <dlfcn.h>

#include <cstdlib>

namespace cudrive::inline v2::detail::os {

/// Opens a path, or leaves a bare name to the system's loader. Null if that fails.
inline void* open_library(const char* file) noexcept {
    return ::dlopen(file, RTLD_NOW | RTLD_LOCAL);
}

/// Opens a library that is installed as part of the system.
inline void* open_system_library(const char* name) noexcept {
    return open_library(name);
}

/// Why this thread's latest attempt to open a library failed.
inline path_text why_not_opened() noexcept {
    const char* said = ::dlerror();  // NOLINT(concurrency-mt-unsafe): each thread has its own
    return path_text{}.append(said != nullptr ? said : "did not open");
}

/// The library of this name that the process has loaded, from whichever folder; or null.
inline void* loaded_library(const char* name) noexcept {
    return ::dlopen(name, RTLD_NOW | RTLD_LOCAL | RTLD_NOLOAD);
}

inline void* find_export(void* library, const char* name) noexcept {
    return ::dlsym(library, name);
}

/// The absolute path of the module that holds `address`; empty if that is unknown.
inline path_text module_file(const void* address) noexcept {
    Dl_info module{};
    if (::dladdr(address, &module) == 0 || module.dli_fname == nullptr) return {};
    return is_absolute(module.dli_fname) ? path_text{}.append(module.dli_fname)
                                         : real_path(module.dli_fname);
}

/// Keeps the module that holds `address` loaded for the life of the process.
inline void pin_module(const void* address) noexcept {
    Dl_info module{};
    if (::dladdr(address, &module) != 0 && module.dli_fname != nullptr) {
        ::dlopen(module.dli_fname, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE);
    }
}

/// Calls `visit` with each entry of the variable that lists the folders of libraries.
template <class Visit>
void for_each_on_library_path(Visit visit) noexcept {
    if (const char* list = ::secure_getenv("LD_LIBRARY_PATH"); list != nullptr && *list != '\0') {
        for_each_part(list, ":;", visit);
    }
}

}  // namespace cudrive::inline v2::detail::os
