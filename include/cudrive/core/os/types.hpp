/// What the systems have in common. `core/os/X.hpp` is `posix/X.hpp` or `windows/X.hpp`: the two
/// declare the same names, and the comments on the first hold for both.
#pragma once

#include <cudrive/core/fixed_text.hpp>

#include <cstdint>
#include <string_view>
#include <utility>

namespace cudrive::inline v2::detail::os {

// CUDRIVE_DETAIL_HIDDEN keeps a function out of a shared object's exports. A DLL's need no hiding:
// nothing binds to them unless it names that DLL.
#ifdef _WIN32
inline constexpr bool windows = true;
#define CUDRIVE_DETAIL_HIDDEN
#else
inline constexpr bool windows = false;
#define CUDRIVE_DETAIL_HIDDEN __attribute__((visibility("hidden")))
#endif

using path_text = fixed_text<4095>;

inline constexpr std::string_view separators = windows ? "/\\" : "/";

/// Whether a path starts at a root, and not in a working directory.
constexpr bool is_absolute(std::string_view path) noexcept {
    if (windows && path.find(':') == 1) path.remove_prefix(2);
    return path.find_first_of(separators) == 0;
}

/// Up to and including the last separator.
constexpr std::string_view folder_of(std::string_view path) noexcept {
    return path.substr(0, path.find_last_of(separators) + 1);
}

/// Calls `visit` with each part of `list`, the empty ones too.
template <class Visit>
constexpr void for_each_part(std::string_view list, std::string_view dividers, Visit visit) {
    for (;;) {
        const auto end = list.find_first_of(dividers);
        visit(list.substr(0, end));
        if (end == std::string_view::npos) return;
        list.remove_prefix(end + 1);
    }
}

/// A volume, and a file's number on it.
using file_id = std::pair<std::uint64_t, std::uint64_t>;

/// Seconds since 1970, and nanoseconds.
using file_time = std::pair<std::int64_t, std::int64_t>;

enum class file_kind : std::uint8_t { regular, folder, pipe, other };

struct file_status {
    file_kind kind = file_kind::other;
    std::uint64_t size = 0;
    file_id id{};
    file_time modified{};
    file_time changed{};  ///< in any way; setting `modified` back moves this on
};

enum class opening : std::uint8_t {
    read,
    update,          ///< to read and write; it is made if it is missing
    existing,        ///< the same, but it is not made
    append,          ///< like `update`, for `file::append`
    create,          ///< like `update`, and it must be missing
    create_private,  ///< the same, for its owner alone until `file::take_access_from`
    unnamed,  ///< a new one in this folder, which is gone once it is closed unless it gets a name
};

}  // namespace cudrive::inline v2::detail::os
