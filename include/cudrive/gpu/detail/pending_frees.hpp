#pragma once

#include <cudrive/completion/call_site.hpp>
#include <cudrive/completion/fence.hpp>
#include <cudrive/completion/marker.hpp>
#include <cudrive/completion/tracker.hpp>

#include <cuda.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

namespace cudrive::inline v1::detail {

/// A pool's stream-ordered frees that the driver has yet to collect.
///
/// It collects a stream's frees when the stream is synchronised or runs a host function. If the
/// pool is destroyed meanwhile, driver 580 has that thread lock a freed mutex, and hang.
/// Synchronising an event collects them too, though a query does not. So each stream has an event
/// after its last free, which is synchronised once it has passed.
class pending_frees {
public:
    /// Call it after each free. Threads may do so at once.
    void note(tracker& context, CUstream stream, const call_site& site) {
        const identity id{reinterpret_cast<std::uintptr_t>(stream),
                          reinterpret_cast<std::uintptr_t>(&context)};
        // Recording may wait if the stream's queue is full, so it is done without the lock.
        if (const std::shared_ptr<marker> known = find(id)) return known->move_on(stream, site);
        add({id, std::make_shared<marker>(marker::place_event(context, stream, site))});
    }

    /// For the last owner, once nobody can note any more. It never waits for the GPU.
    readiness poll() noexcept {
        std::erase_if(streams_, collect);
        return streams_.empty() ? readiness::ready : readiness::waiting;
    }

private:
    /// A handle may be reused, but destroying its stream has ended the danger from that one.
    using identity = std::pair<std::uintptr_t, std::uintptr_t>;

    struct last_free {
        identity stream;
        std::shared_ptr<marker> point;
    };

    static constexpr std::size_t few_streams = 64;

    // False if that has to be tried again. While another thread holds the point, it may move.
    static bool collect(const last_free& last) noexcept {
        return last.point.use_count() == 1 && last.point->synchronize_if_reached();
    }

    // Needs mutex_.
    auto place_of(identity id) {
        return std::lower_bound(streams_.begin(), streams_.end(), id,
                                [](const last_free& each, auto key) { return each.stream < key; });
    }

    std::shared_ptr<marker> find(identity id) {
        const std::scoped_lock lock{mutex_};
        const auto at = place_of(id);
        return at != streams_.end() && at->stream == id ? at->point : nullptr;
    }

    void add(last_free fresh) {
        const std::scoped_lock lock{mutex_};
        if (streams_.size() >= prune_at_) {
            std::erase_if(streams_, collect);
            prune_at_ = 2 * streams_.size() + few_streams;
        }
        const auto at = place_of(fresh.stream);
        streams_.insert(at, std::move(fresh));
    }

    std::mutex mutex_;
    std::vector<last_free> streams_;  // by identity; racing threads may each add one for a stream
    std::size_t prune_at_ = few_streams;
};

}  // namespace cudrive::inline v1::detail
