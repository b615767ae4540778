#pragma once

#include <cudrive/core/access.hpp>
#include <cudrive/core/process.hpp>
#include <cudrive/sim/detail/machine.hpp>

#include <memory>
#include <mutex>
#include <utility>

namespace cudrive::inline v2::sim {

/// Keeps a stream from running what was queued since `simulator::hold`.
class [[nodiscard]] hold {
public:
    hold(hold&&) noexcept = default;

    /// Releases this one, then takes over `other`.
    hold& operator=(hold&& other) noexcept {
        hold previous{std::move(other)};
        gate_.swap(previous.gate_);
        return *this;
    }

    /// Calls `release()`.
    ~hold() { release(); }

    /// Lets the stream go on. Any thread may call it, and more than once.
    void release() const noexcept {
        if (!gate_ || detail::process::self().threads_lost()) return;
        auto& machine = detail::simulated::machine::get();
        const std::scoped_lock lock{machine.mutex};
        *gate_ = true;
        machine.progress.notify_all();
    }

private:
    friend detail::access;

    explicit hold(std::shared_ptr<bool> gate) noexcept : gate_{std::move(gate)} {}

    std::shared_ptr<bool> gate_;
};

}  // namespace cudrive::inline v2::sim
