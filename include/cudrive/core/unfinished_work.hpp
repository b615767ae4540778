#pragma once

#include <cudrive/core/error.hpp>
#include <cudrive/core/error_handler.hpp>

#include <atomic>
#include <chrono>
#include <cstddef>
#include <source_location>
#include <string_view>
#include <system_error>
#include <thread>

namespace cudrive::inline v2::detail {

/// Counts things of one kind that exit has to wait for. It is initialised at compile time.
class unfinished_work {
public:
    static constexpr std::chrono::seconds patience{10};

    void begin(std::size_t count = 1) noexcept { count_ += count; }
    void end(std::size_t count = 1) noexcept { count_ -= count; }

    /// Tells the error handler if it gives up.
    void wait(std::string_view what) noexcept {
        const auto deadline = std::chrono::steady_clock::now() + patience;
        while (count_.load() > 0 && std::chrono::steady_clock::now() < deadline)
            std::this_thread::sleep_for(std::chrono::milliseconds{1});
        reporting_errors([&] {
            if (const std::size_t left = count_.load(); left > 0) {
                refuse(std::errc::timed_out, std::source_location::current(), "exit has waited ",
                       patience.count(), " s for ", what, ", and gives up on ", left);
            }
        });
    }

private:
    std::atomic<std::size_t> count_{0};
};

}  // namespace cudrive::inline v2::detail
