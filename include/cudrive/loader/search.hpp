#pragma once

#include <cudrive/core/fixed_text.hpp>
#include <cudrive/core/os/library.hpp>
#include <cudrive/core/os/path.hpp>
#include <cudrive/core/os/types.hpp>

#include <string_view>
#include <system_error>

namespace cudrive::inline v2::detail {

/// Tries places for one shared library until it opens, and keeps a list of what failed and why.
/// It never takes a library from the working directory.
class library_search {
public:
    /// Opens exactly this path, or leaves a bare name to `try_system`.
    void try_file(const char* file) noexcept {
        if (os::folder_of(file).empty()) {
            try_system(file);
        } else {
            open(file);
        }
    }

    /// Asks the system's loader, and where that leaves out the library path, tries its absolute
    /// entries.
    void try_system(const char* name) noexcept {
        if (os::windows) {
            open(name);
        } else if (is_in_relative_entry(name)) {
            note(name, "not taken from a relative entry of LD_LIBRARY_PATH");
        } else {
            open(name);
            return;
        }
        for_each_on_library_path(name, [this](const os::path_text& file) {
            if (os::is_absolute(file.view())) open(file.c_str());
        });
    }

    /// Opens a library that is installed as part of Windows.
    void try_system_folder(const char* name) noexcept { open(name, os::open_system_library); }

    /// Takes a library of this name that the process has loaded, from whichever folder.
    void try_loaded(const char* name) noexcept {
        if (handle_ != nullptr) return;
        handle_ = os::loaded_library(name);
        note(name, "not loaded already");
    }

    /// Whether the search goes on and there is such a file or folder. Its absence is noted.
    bool try_existing(const char* place) noexcept {
        if (handle_ != nullptr) return false;
        if (os::exists(place)) return true;
        const bool denied = os::last_error() == std::errc::permission_denied;
        note(place, denied ? "permission denied" : "absent");
        return false;
    }

    /// Adds a line to the failures, unless the search is over.
    void note(const char* place, const char* why) noexcept {
        if (handle_ == nullptr) tried_.append("\n  ", place, ": ", why);
    }

    /// The library, or null. It is never closed.
    [[nodiscard]] void* handle() const noexcept { return handle_; }

    /// One indented line for each failure.
    [[nodiscard]] std::string_view tried() const noexcept { return tried_.view(); }

private:
    /// Visits the files of this name that exist there.
    template <class Visit>
    static void for_each_on_library_path(const char* name, Visit visit) noexcept {
        os::for_each_on_library_path([&](std::string_view folder) {
            os::path_text file;
            if (os::exists(file.append(folder.empty() ? "." : folder, "/", name).c_str())) {
                visit(file);
            }
        });
    }

    static bool is_in_relative_entry(const char* name) noexcept {
        bool found = false;
        for_each_on_library_path(
            name, [&](const os::path_text& file) { found |= !os::is_absolute(file.view()); });
        return found;
    }

    void open(const char* file, void* (*opener)(const char*) noexcept = os::open_library) noexcept {
        if (handle_ != nullptr) return;
        handle_ = opener(file);
        if (handle_ != nullptr) return;
        const os::path_text why = os::why_not_opened();
        // The message may start with the file at fault, which may be a dependency.
        tried_.append("\n  ");
        if (!why.view().starts_with(file)) tried_.append(file, ": ");
        tried_.append(why.view());
    }

    void* handle_ = nullptr;
    fixed_text<3071> tried_;
};

}  // namespace cudrive::inline v2::detail
