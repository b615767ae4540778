#pragma once

#include <cudrive/core/os/types.hpp>

#include <dirent.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <climits>
#include <cstdlib>
#include <string_view>
#include <system_error>

namespace cudrive::inline v2::detail::os {

/// Why this thread's latest call to the system failed.
inline std::error_code last_error() noexcept {
    return {errno != 0 ? errno : EIO, std::generic_category()};
}

/// An environment variable; empty if it is unset, or if the program is set-uid.
inline path_text trusted_variable(const char* name) noexcept {
    const char* value = ::secure_getenv(name);
    return path_text{}.append(value != nullptr ? value : "");
}

inline bool exists(const char* path) noexcept {
    return ::access(path, F_OK) == 0;
}

/// The absolute path, with no links and only forward slashes; empty if there is no such file.
inline path_text real_path(const char* path) noexcept {
    std::array<char, PATH_MAX> real{};
    return path_text{}.append(::realpath(path, real.data()) != nullptr ? real.data() : "");
}

/// Another path to the same place, for a library that reads paths in a legacy code page.
inline path_text legacy_path(const char* path) noexcept {
    return path_text{}.append(path);
}

/// Calls `visit` with each name in a folder, the dots too.
template <class Visit>
void for_each_name_in(const char* folder, Visit visit) noexcept {
    DIR* list = ::opendir(folder);
    if (list == nullptr) return;
    // NOLINTNEXTLINE(concurrency-mt-unsafe): no other thread has this stream
    while (const dirent* each = ::readdir(list)) visit(std::string_view{each->d_name});
    ::closedir(list);
}

}  // namespace cudrive::inline v2::detail::os
