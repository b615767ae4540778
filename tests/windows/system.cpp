#include "support/system.hpp"

#include <windows.h>

#include <array>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <mutex>

namespace test {
namespace {

namespace fs = std::filesystem;

// A path converts between UTF-8 and UTF-16.
std::wstring utf16(const std::string& text) {
    return fs::path{text}.wstring();
}

/// No argument of the tests has a backslash before a quote, or at its end.
std::wstring command_line(const std::vector<std::string>& command) {
    std::string line;
    for (const std::string& argument : command) {
        line += '"';
        for (const char c : argument) line += c == '"' ? std::string{"\\\""} : std::string{c};
        line += "\" ";
    }
    return utf16(line);
}

}  // namespace

std::vector<std::string> environment() {
    std::vector<std::string> all;
    wchar_t* block = GetEnvironmentStringsW();
    for (const wchar_t* each = block; *each != 0; each += lstrlenW(each) + 1) {
        all.push_back(fs::path{each}.string());
    }
    FreeEnvironmentStringsW(block);
    return all;
}

void set_variable(const char* name, const std::string& value) {
    _wputenv_s(utf16(name).c_str(), utf16(value).c_str());
}

std::optional<outcome> spawn(std::vector<std::string> command, std::vector<std::string> variables,
                             const std::string& directory) {
    std::wstring block;
    for (const std::string& each : variables) block += utf16(each) + L'\0';

    // One at a time, or a child would inherit another's pipe and keep it open.
    static std::mutex starting;
    std::unique_lock lock{starting};
    STARTUPINFOW start{};
    start.cb = sizeof start;
    start.dwFlags = STARTF_USESTDHANDLES;
    HANDLE output = nullptr;
    CreatePipe(&output, &start.hStdOutput, nullptr, 0);
    SetHandleInformation(start.hStdOutput, HANDLE_FLAG_INHERIT, HANDLE_FLAG_INHERIT);
    start.hStdError = start.hStdOutput;
    PROCESS_INFORMATION child{};
    const bool started =
        CreateProcessW(nullptr, command_line(command).data(), nullptr, nullptr, TRUE,
                       CREATE_UNICODE_ENVIRONMENT, block.data(),
                       directory.empty() ? nullptr : utf16(directory).c_str(), &start, &child) != 0;
    CloseHandle(start.hStdOutput);
    lock.unlock();

    outcome result;
    std::array<char, 4096> piece{};
    for (DWORD size = 0; ReadFile(output, piece.data(), piece.size(), &size, nullptr) != 0;) {
        result.output.append(piece.data(), size);
    }
    CloseHandle(output);
    if (!started) return std::nullopt;
    std::erase(result.output, '\r');
    DWORD status = 0;
    WaitForSingleObject(child.hProcess, INFINITE);
    GetExitCodeProcess(child.hProcess, &status);
    CloseHandle(child.hProcess);
    CloseHandle(child.hThread);
    result.status = static_cast<int>(status);
    return result;
}

std::string own_program() {
    std::array<wchar_t, MAX_PATH> path{};
    GetModuleFileNameW(nullptr, path.data(), MAX_PATH);
    return fs::path{path.data()}.generic_string();
}

std::string make_temporary_folder() {
    for (DWORD number = GetCurrentProcessId() * 1000;; ++number) {
        const fs::path path = fs::temp_directory_path() / ("cudrive-" + std::to_string(number));
        if (CreateDirectoryW(path.c_str(), nullptr) != 0) return path.generic_string();
        if (GetLastError() != ERROR_ALREADY_EXISTS) std::abort();
    }
}

void set_watchdog(unsigned seconds) {
    static HANDLE timer = nullptr;
    if (timer != nullptr) DeleteTimerQueueTimer(nullptr, timer, nullptr);
    const auto expire = [](void*, BOOLEAN) { TerminateProcess(GetCurrentProcess(), 124); };
    CreateTimerQueueTimer(&timer, nullptr, expire, nullptr, seconds * 1000, 0, 0);
}

}  // namespace test
