#pragma once

#include <cudrive/core/intrusive_list.hpp>
#include <cudrive/core/publish.hpp>
#include <cudrive/core/scope_guard.hpp>
#include <cudrive/driver/call_site.hpp>
#include <cudrive/driver/context_state.hpp>
#include <cudrive/driver/extension.hpp>
#include <cudrive/lifetime/timeline.hpp>

#include <condition_variable>
#include <cstdint>
#include <mutex>
#include <system_error>

namespace cudrive::inline v2::detail {

/// One device's streams. Synchronising a context would break a capture on any of them, so this
/// keeps the two apart.
class stream_table final : public extension {
public:
    explicit stream_table(const device_state& /*home*/) noexcept {}

    static stream_table& of(const context_state& home) {
        return home.device->streams.get<stream_table>(*home.device);
    }

    void add(timeline& line) {
        const std::scoped_lock lock{mutex_};
        lines_.push_back(line);
    }

    void remove(timeline& line) noexcept {
        const std::scoped_lock lock{mutex_};
        line.unlink();
    }

    /// For a stream that is `in_our_capture()`: waits for those that were too early to see that.
    void wait_for_synchronising() {
        std::unique_lock lock{mutex_};
        idle_.wait(lock, [this] { return synchronising_ == 0; });
    }

    void synchronize(context_state& whole, const call_site& site) {
        std::unique_lock lock{mutex_};
        lines_.for_each([&](timeline& line) {
            if (line.context().root() != whole.root()) return;
            // The owner of a borrowed stream that we have had no work for may have destroyed it.
            const bool ask = line.borrowed ? line.was_captured.load() : line.may_be_captured.load();
            if (line.in_our_capture() || (ask && line.capture_id(site))) {
                site.refuse(std::errc::operation_not_supported,
                            "one of its streams is being captured into a graph");
            }
        });
        ++synchronising_;
        lock.unlock();
        const scope_exit leave{[&] {
            lock.lock();
            if (--synchronising_ == 0) idle_.notify_all();
        }};
        const std::uint64_t tick = ++whole.clock;
        site.call(cu::CtxSynchronize);
        raise_to(whole.synchronised_at, tick);
    }

    void retire() noexcept override {}

private:
    std::mutex mutex_;
    std::condition_variable idle_;
    intrusive_list<timeline> lines_;
    int synchronising_ = 0;
};

}  // namespace cudrive::inline v2::detail
