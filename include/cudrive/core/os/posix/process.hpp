#pragma once

#include <cudrive/core/immovable.hpp>

#include <pthread.h>
#include <signal.h>  // NOLINT(*-deprecated-headers): pthread_sigmask is POSIX, not C++
#include <unistd.h>

#include <initializer_list>

namespace cudrive::inline v2::detail::os {

/// Begins to watch the process. `in_child` runs in the child of each later fork.
inline void watch_process(void (*in_child)()) noexcept {
    ::pthread_atfork(nullptr, nullptr, in_child);
}

/// Whether exit has killed the other threads, wherever they were, and still runs this one.
constexpr bool exit_killed_threads() noexcept {
    return false;
}

/// Whether this is the main thread, whose variables are destroyed only by exit.
inline bool exits_with_this_thread() noexcept {
    return ::gettid() == ::getpid();
}

inline unsigned process_id() noexcept {
    return static_cast<unsigned>(::getpid());
}

/// Differs among the threads that are running, in every module. No thread has `thread_id{}`.
using thread_id = pthread_t;

inline thread_id this_thread() noexcept {
    return ::pthread_self();
}

/// Threads started while this lives take no signals, which stay with the program's own threads.
class [[nodiscard]] signals_blocked : immovable {
public:
    signals_blocked() noexcept {
        sigset_t blocked;
        sigfillset(&blocked);
        for (const int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL}) sigdelset(&blocked, fault);
        ::pthread_sigmask(SIG_BLOCK, &blocked, &before_);
    }
    ~signals_blocked() { ::pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

private:
    sigset_t before_{};
};

}  // namespace cudrive::inline v2::detail::os
