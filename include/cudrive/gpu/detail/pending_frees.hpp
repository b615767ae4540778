#pragma once

#include <cudrive/completion/call_site.hpp>
#include <cudrive/completion/fence.hpp>
#include <cudrive/completion/guards.hpp>
#include <cudrive/completion/marker.hpp>
#include <cudrive/completion/tracker.hpp>
#include <cudrive/core/error.hpp>
#include <cudrive/core/error_handler.hpp>

#include <cuda.h>

#include <array>
#include <atomic>
#include <cstddef>
#include <exception>
#include <mutex>
#include <source_location>
#include <system_error>
#include <utility>

namespace cudrive::inline v1::detail {

/// A pool's stream-ordered frees that the driver has yet to collect.
///
/// It collects a stream's frees when the stream is synchronised or runs a host function. If the
/// pool is destroyed meanwhile, driver 580 has that thread lock a freed mutex, and hang.
/// Synchronising an event collects them too, though a query does not. So each stream has an event
/// after its last free, which is synchronised once it has passed.
class pending_frees {
public:
    explicit pending_frees(int device) noexcept : device_{device} {}

    /// Marks the frees so far in `stream`. A `previous` mark of that stream lends its event.
    static marker mark(tracker& context, CUstream stream, const call_site& site,
                       marker previous = {}) {
        if (previous.placed()) {
            previous.move_on(stream, site);
        } else {
            previous = marker::place_event(context, stream, site);
        }
        if (is_capturing(stream, site)) {
            site.refuse(std::errc::operation_not_supported,
                        "another thread began to capture its stream just then");
        }
        return previous;
    }

    /// Marks them, and keeps the mark. If that displaces another, the caller must `collect` it.
    [[nodiscard]] marker note(tracker& context, CUstream stream, const call_site& site) {
        // No driver call is made under the lock. Racing threads may each leave a mark.
        return keep({&context, stream, mark(context, stream, site, take(context, stream))});
    }

    /// Has the driver collect the frees before `point`, if they are done. It never waits for them.
    readiness collect(const marker& point) noexcept {
        const call_site site{"collecting a pool's frees", device_, std::source_location::current()};
        try {
            if (!point.reached(site)) return readiness::waiting;
            point.synchronize(site);
            return readiness::ready;
        } catch (const error& failure) {
            if (failure.context_lost()) return readiness::ready;
            report(std::current_exception());
        } catch (...) {
            report(std::current_exception());
        }
        give_up();
        return readiness::unknowable;
    }

    /// Some free may never be collected, so the pool must be leaked.
    void give_up() noexcept { given_up_.store(true); }

    /// For the pool's last owner, once nobody can note any more.
    readiness poll() noexcept {
        readiness all = readiness::ready;
        for (last_free& each : streams_) {
            if (given_up_.load() || !each.point.placed()) continue;
            if (collect(each.point) == readiness::waiting) {
                all = readiness::waiting;
            } else {
                each = {};
            }
        }
        return given_up_.load() ? readiness::unknowable : all;
    }

private:
    struct last_free {
        const tracker* context = nullptr;  // null if the place is vacant
        CUstream stream = nullptr;  // a reused handle does no harm: its old stream is gone for good
        marker point;
    };

    // Needs mutex_.
    last_free* find(const tracker* context, CUstream stream) noexcept {
        for (last_free& each : streams_) {
            if (each.context == context && each.stream == stream) return &each;
        }
        return nullptr;
    }

    marker take(const tracker& context, CUstream stream) {
        const std::scoped_lock lock{mutex_};
        last_free* known = find(&context, stream);
        return known != nullptr ? std::exchange(*known, {}).point : marker{};
    }

    marker keep(last_free fresh) {
        const std::scoped_lock lock{mutex_};
        last_free* place = find(nullptr, nullptr);
        if (place == nullptr) place = &streams_[displaced_++ % streams_.size()];
        return std::exchange(*place, std::move(fresh)).point;
    }

    int device_;
    std::atomic<bool> given_up_{false};
    std::mutex mutex_;
    std::array<last_free, 64> streams_;
    std::size_t displaced_ = 0;
};

}  // namespace cudrive::inline v1::detail
