#pragma once

#include <cudrive/core/immovable.hpp>
#include <cudrive/core/os/windows/calls.hpp>

#include <atomic>

// There, a std::stop_callback that is destroyed during a stop request can wait for ever.
#if defined(_WIN32) && defined(_GLIBCXX_RELEASE) && _GLIBCXX_RELEASE < 13
#error "on Windows, cudrive needs the standard library of g++ 13 or later"
#endif

namespace cudrive::inline v2::detail::os {

namespace win32 {

/// RtlDllShutdownInProgress. It is looked up, so that programs need not link to ntdll.
using shutdown_query = unsigned char (*)() noexcept;
inline constinit std::atomic<shutdown_query> is_shutting_down{nullptr};

}  // namespace win32

inline void watch_process(void (* /*in_child*/)()) noexcept {
    // Stop tokens use a static of libstdc++'s. A thread that first needs it during exit would wait
    // for the lock of `atexit`, which Windows holds while it runs the handlers.
    std::atomic<int>{}.notify_all();

    void* ntdll = nullptr;
    if (win32::find_module(0, u"ntdll.dll", &ntdll) == 0) return;
    win32::is_shutting_down.store(reinterpret_cast<win32::shutdown_query>(
        win32::find_export(ntdll, "RtlDllShutdownInProgress")));
}

/// That is how a DLL's statics and exit handlers find the process, and the driver may be gone too.
inline bool exit_killed_threads() noexcept {
    const win32::shutdown_query query = win32::is_shutting_down.load();
    return query != nullptr && query() != 0;
}

/// A library's statics outlast the threads here, so nothing needs to know.
constexpr bool exits_with_this_thread() noexcept {
    return false;
}

inline unsigned process_id() noexcept {
    return win32::process_id();
}

/// In g++, a `std::thread::id` is a handle, which another thread can get once this one is detached.
using thread_id = win32::u32;

inline thread_id this_thread() noexcept {
    return win32::thread_id();
}

/// Windows sends no signals to a thread.
class [[nodiscard]] signals_blocked : immovable {};

}  // namespace cudrive::inline v2::detail::os
