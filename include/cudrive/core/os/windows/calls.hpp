/// The functions of 64-bit Windows that cudrive calls. They have names of their own and are bound
/// by their symbols, so they neither need `<windows.h>` nor clash with it.
#pragma once

#include <array>
#include <cstdint>

namespace cudrive::inline v2::detail::os::win32 {

using u32 = std::uint32_t;
using u64 = std::uint64_t;
using name = const char16_t*;

inline bool is_valid(void* handle) noexcept {
    return reinterpret_cast<std::intptr_t>(handle) != -1;
}

/// A 64-bit number in two halves, where a structure does not align it.
struct halves {
    u32 first = 0;
    u32 second = 0;

    [[nodiscard]] u64 low_first() const noexcept { return (u64{second} << 32U) | first; }
    [[nodiscard]] u64 high_first() const noexcept { return (u64{first} << 32U) | second; }
};

/// OVERLAPPED
struct position {
    std::array<u64, 2> reserved{};
    u64 offset = 0;
    void* event = nullptr;
};

/// BY_HANDLE_FILE_INFORMATION
struct file_facts {
    u32 attributes = 0;
    halves created, read, written;
    u32 volume = 0;
    halves size;
    u32 links = 0;
    halves index;
};

/// FILE_BASIC_INFO
struct file_dates {
    u64 created = 0, read = 0, written = 0, changed = 0;
    u32 attributes = 0;
};

/// WIN32_FIND_DATAW
struct listed_file {
    u32 attributes = 0;
    halves created, read, written, size, reserved;
    std::array<char16_t, 260> name{};
    std::array<char16_t, 14> short_name{};
};

/// SECURITY_ATTRIBUTES
struct security {
    u32 size = sizeof(security);
    void* descriptor = nullptr;
    int inherited = 0;
};

/// ACCESS_ALLOWED_ACE
struct access_rule {
    std::uint8_t kind, flags;
    std::uint16_t size;
    u32 rights;
    u32 account;  ///< the first bytes of a SID
};

inline constexpr u32 utf8 = 65001;
inline constexpr u32 folder_attribute = 0x10, link_attribute = 0x400;
inline constexpr u32 reading = 0x8000'0000, writing = 0x4000'0000, setting_rules = 0x4'0000;
inline constexpr u32 share_all = 7, share_all_but_removal = 3;
inline constexpr u32 create_new = 1, create_always = 2, open_existing = 3, open_always = 4;
inline constexpr u32 folders_too = 0x0200'0000, link_itself = 0x0020'0000;

// clang-format off
u32 last_error() noexcept __asm__("GetLastError");
void set_last_error(u32) noexcept __asm__("SetLastError");
u32 describe_error(u32 flags, const void*, u32 code, u32 language, char16_t*, u32 size, void*) noexcept __asm__("FormatMessageW");
int set_error_mode(u32 mode, u32* before) noexcept __asm__("SetThreadErrorMode");
int widen(u32 encoding, u32 flags, const char*, int length, char16_t*, int size) noexcept __asm__("MultiByteToWideChar");
int narrow(u32 encoding, u32 flags, name, int length, char*, int size, const char*, int*) noexcept __asm__("WideCharToMultiByte");
u32 variable(name, char16_t*, u32 size) noexcept __asm__("GetEnvironmentVariableW");
u32 process_id() noexcept __asm__("GetCurrentProcessId");
u32 thread_id() noexcept __asm__("GetCurrentThreadId");
void* this_process() noexcept __asm__("GetCurrentProcess");
void time_now(u64*) noexcept __asm__("GetSystemTimePreciseAsFileTime");
void* free_local(void*) noexcept __asm__("LocalFree");
int close(void* handle) noexcept __asm__("CloseHandle");

void* load_library(name, void*, u32 flags) noexcept __asm__("LoadLibraryExW");
int find_module(u32 flags, const void* name_or_address, void** module) noexcept __asm__("GetModuleHandleExW");
u32 module_file(void* module, char16_t*, u32 size) noexcept __asm__("GetModuleFileNameW");
void* find_export(void* module, const char*) noexcept __asm__("GetProcAddress");

u32 full_path(name, u32 size, char16_t*, char16_t**) noexcept __asm__("GetFullPathNameW");
u32 final_path(void* file, char16_t*, u32 size, u32 flags) noexcept __asm__("GetFinalPathNameByHandleW");
u32 short_path(name, char16_t*, u32 size) noexcept __asm__("GetShortPathNameW");
u32 attributes(name) noexcept __asm__("GetFileAttributesW");
void* list_first(name pattern, listed_file*) noexcept __asm__("FindFirstFileW");
int list_next(void* list, listed_file*) noexcept __asm__("FindNextFileW");
int close_list(void* list) noexcept __asm__("FindClose");
int make_folder(name, security*) noexcept __asm__("CreateDirectoryW");
int remove(name) noexcept __asm__("DeleteFileW");
int move(name from, name to, u32 flags) noexcept __asm__("MoveFileExW");

void* open(name, u32 rights, u32 sharing, security*, u32 creation, u32 flags, void*) noexcept __asm__("CreateFileW");
int read(void* file, void*, u32 bytes, u32* moved, position*) noexcept __asm__("ReadFile");
int write(void* file, const void*, u32 bytes, u32* moved, position*) noexcept __asm__("WriteFile");
int flush(void* file) noexcept __asm__("FlushFileBuffers");
u32 file_type(void* file) noexcept __asm__("GetFileType");
int get_facts(void* file, file_facts*) noexcept __asm__("GetFileInformationByHandle");
int get_property(void* file, int which, void*, u32 size) noexcept __asm__("GetFileInformationByHandleEx");
int set_property(void* file, int which, void*, u32 size) noexcept __asm__("SetFileInformationByHandle");
int set_dates(void* file, const u64* created, const u64* read, const u64* written) noexcept __asm__("SetFileTime");
int lock(void* file, u32 flags, u32, u32 bytes, u32 high_bytes, position*) noexcept __asm__("LockFileEx");
int unlock(void* file, u32, u32 bytes, u32 high_bytes, position*) noexcept __asm__("UnlockFileEx");

int open_token(void* process, u32 rights, void** token) noexcept __asm__("OpenProcessToken");
int token_property(void* token, int which, void*, u32 size, u32* needed) noexcept __asm__("GetTokenInformation");
int account_text(void* account, char**) noexcept __asm__("ConvertSidToStringSidA");
int parse_security(const char*, u32 revision, void** descriptor, u32*) noexcept __asm__("ConvertStringSecurityDescriptorToSecurityDescriptorA");
u32 get_security(void* handle, int kind, u32 parts, void** owner, void**, void** rules, void**, void** descriptor) noexcept __asm__("GetSecurityInfo");
u32 set_security(void* handle, int kind, u32 parts, void* owner, void*, void* rules, void*) noexcept __asm__("SetSecurityInfo");
int get_rule(void* rules, u32 index, access_rule**) noexcept __asm__("GetAce");
// clang-format on

}  // namespace cudrive::inline v2::detail::os::win32
