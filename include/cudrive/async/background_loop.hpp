#pragma once

#include <cudrive/async/run_loop.hpp>
#include <cudrive/core/access.hpp>
#include <cudrive/core/error.hpp>
#include <cudrive/core/process.hpp>
#include <cudrive/core/separate.hpp>

#include <source_location>
#include <thread>

namespace cudrive::inline v2 {

/// The loop that serves other libraries' coroutines. Its thread starts on first use, and stops at
/// exit, leaving what is still suspended as it is. Do not block it, and do not run it yourself.
run_loop& background_loop(std::source_location where = std::source_location::current());

}  // namespace cudrive::inline v2

#if CUDRIVE_DEFINITIONS

#include <cudrive/core/immortal.hpp>
#include <cudrive/core/service.hpp>

namespace cudrive::inline v2 {

namespace detail {

class background final : service {
public:
    background() {
        // An exception would end the process if the coroutine that gets it is a detached one.
        access::state(loop).freezes_at_exit = true;
        start_thread();
    }

    static background& self() {
        static immortal<background> instance;
        return *instance;
    }

    run_loop loop;

private:
    void serve() noexcept override {
        while (!stopping() && process::self().running()) {
            try {
                loop.run();
            } catch (const error&) {
                std::this_thread::yield();  // exit has begun, or someone else is polling it
            }
        }
    }

    void wake_to_stop() noexcept override { loop.stop(); }
};

}  // namespace detail

CUDRIVE_OUT_OF_LINE run_loop& background_loop(std::source_location where) {
    detail::process::self().require_running(where);
    return detail::background::self().loop;
}

}  // namespace cudrive::inline v2

#endif
