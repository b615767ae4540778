#pragma once

#include <cudrive/core/os/types.hpp>
#include <cudrive/core/os/windows/calls.hpp>
#include <cudrive/core/os/windows/path.hpp>
#include <cudrive/core/os/windows/text.hpp>

#include <array>
#include <cstddef>
#include <string_view>

namespace cudrive::inline v2::detail::os {

namespace win32 {

// Where a library and those that it needs are sought. None is the working directory or PATH.
inline constexpr u32 beside_library = 0x100, system_folder = 0x800, program_and_system = 0x1000;

inline constexpr u32 pinned = 1, uncounted = 2, by_address = 4;

inline void* load(const wide_text& file, u32 places) noexcept {
    constexpr u32 no_dialogs = 1;  // a damaged file would show one, and wait for a click
    u32 before = 0;
    set_error_mode(no_dialogs, &before);
    void* library = load_library(file.data(), nullptr, places);
    const u32 why = last_error();
    set_error_mode(before, nullptr);
    set_last_error(why);
    return library;
}

}  // namespace win32

inline void* open_library(const char* file) noexcept {
    if (folder_of(file).empty()) return win32::load(win32::wide(file), win32::program_and_system);
    return win32::load(win32::system_path(file), win32::beside_library | win32::program_and_system);
}

inline void* open_system_library(const char* name) noexcept {
    return win32::load(win32::wide(name), win32::system_folder);
}

inline path_text why_not_opened() noexcept {
    switch (const win32::u32 code = win32::last_error()) {
        case 126: return path_text{}.append("absent, or a library that it needs is");
        case 193: return path_text{}.append("not a library for 64-bit Windows");
        default:
            constexpr win32::u32 one_line_from_the_system = 0x12FF;
            win32::wide_text text{};
            win32::describe_error(one_line_from_the_system, nullptr, code, 0, text.data(),
                                  win32::u32{text.size()}, nullptr);
            return win32::narrowed(text[0] != 0 ? text.data() : u"did not open");
    }
}

inline void* loaded_library(const char* name) noexcept {
    void* library = nullptr;
    win32::find_module(0, win32::wide(name).data(), &library);
    return library;
}

inline void* find_export(void* library, const char* name) noexcept {
    return win32::find_export(library, name);
}

inline path_text module_file(const void* address) noexcept {
    void* module = nullptr;
    if (win32::find_module(win32::by_address | win32::uncounted, address, &module) == 0) return {};
    win32::wide_text file{};
    win32::module_file(module, file.data(), win32::u32{file.size()});
    return win32::plain_path(file);
}

inline void pin_module(const void* address) noexcept {
    void* module = nullptr;
    win32::find_module(win32::by_address | win32::pinned, address, &module);
}

template <class Visit>
void for_each_on_library_path(Visit visit) noexcept {
    std::array<char16_t, 32768> list{};  // the longest that a variable can be
    if (win32::variable(u"PATH", list.data(), win32::u32{list.size()}) == 0) return;
    for (char16_t& c : list) {
        if (c == u';') c = 0;
    }
    for (std::size_t at = 0; at < list.size(); at += std::u16string_view{&list[at]}.size() + 1) {
        if (list[at] != 0) visit(win32::narrowed(&list[at]).view());
    }
}

}  // namespace cudrive::inline v2::detail::os
