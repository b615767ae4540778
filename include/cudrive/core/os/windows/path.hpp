#pragma once

#include <cudrive/core/os/types.hpp>
#include <cudrive/core/os/windows/calls.hpp>
#include <cudrive/core/os/windows/text.hpp>

#include <system_error>

namespace cudrive::inline v2::detail::os {

inline std::error_code last_error() noexcept {
    using enum std::errc;
    switch (const win32::u32 code = win32::last_error()) {
        case 2:    // no such file
        case 3:    // no such folder
        case 123:  // no file can have such a name
            return make_error_code(no_such_file_or_directory);
        case 5: return make_error_code(permission_denied);
        case 19: return make_error_code(read_only_file_system);
        case 32: return make_error_code(device_or_resource_busy);
        case 112: return make_error_code(no_space_on_device);
        case 267: return make_error_code(not_a_directory);
        default: return {static_cast<int>(code), std::system_category()};
    }
}

inline path_text trusted_variable(const char* name) noexcept {
    win32::wide_text value{};
    win32::variable(win32::wide(name).data(), value.data(), win32::u32{value.size()});
    return win32::narrowed(value.data());
}

inline bool exists(const char* path) noexcept {
    return win32::attributes(win32::system_path(path).data()) != ~win32::u32{};
}

inline path_text real_path(const char* path) noexcept {
    const win32::wide_text full = win32::system_path(path);
    void* handle = win32::open(full.data(), 0, win32::share_all, nullptr, win32::open_existing,
                               win32::folders_too, nullptr);
    if (!win32::is_valid(handle)) return {};
    win32::wide_text real{};
    const win32::u32 length = win32::final_path(handle, real.data(), win32::u32{real.size()}, 0);
    win32::close(handle);
    // Some volumes, such as RAM disks, cannot say.
    return win32::plain_path(length != 0 && length < real.size() ? real : full);
}

/// The short name, where the volume keeps one.
inline path_text legacy_path(const char* path) noexcept {
    win32::wide_text brief{};
    const win32::u32 length =
        win32::short_path(win32::system_path(path).data(), brief.data(), win32::u32{brief.size()});
    return length != 0 && length < brief.size() ? win32::plain_path(brief)
                                                : path_text{}.append(path);
}

template <class Visit>
void for_each_name_in(const char* folder, Visit visit) noexcept {
    win32::listed_file each;
    void* list = win32::list_first(
        win32::system_path(path_text{}.append(folder, "/*").c_str()).data(), &each);
    if (!win32::is_valid(list)) return;
    do {
        visit(win32::narrowed(each.name.data()).view());
    } while (win32::list_next(list, &each) != 0);
    win32::close_list(list);
}

}  // namespace cudrive::inline v2::detail::os
