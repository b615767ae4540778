#pragma once

#include <cudrive/core/intrusive_list.hpp>
#include <cudrive/core/os/process.hpp>
#include <cudrive/driver/call_site.hpp>
#include <cudrive/driver/context_state.hpp>
#include <cudrive/driver/driver_status.hpp>
#include <cudrive/driver/guards.hpp>
#include <cudrive/lifetime/marker.hpp>

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <unordered_map>
#include <utility>
#include <vector>

namespace cudrive::inline v2::detail {

/// Names a series of markers that are reached in the order in which they are added: those that one
/// thread put on one stream, or those on one event.
struct lane_key {
    std::uint64_t source = 0;  ///< a stream's id, which is never reused, or a live event's address
    os::thread_id thread{};    ///< none for an event

    friend bool operator==(const lane_key&, const lane_key&) = default;
};

class watch;

/// The watches that have one key, oldest first.
struct watch_lane : list_hook<watch_lane> {
    lane_key key;
    intrusive_list<watch> watches;
};

/// One party's interest in one marker.
class watch : public list_hook<watch> {
public:
    /// The marker was reached, or `failure` says why it never will be. It must not touch the list.
    virtual void settle(std::exception_ptr failure) noexcept = 0;

    /// Follows `settle`, unless the watch is removed first. This may do anything.
    virtual void resume() noexcept = 0;

    [[nodiscard]] bool settled() const noexcept { return settled_; }

    marker point;
    lane_key lane;
    const driver_status* status = nullptr;
    call_site site;

protected:
    ~watch() = default;

private:
    friend class watch_list;

    watch_lane* joined_ = nullptr;
    bool settled_ = false;
};

/// The markers that one thread is waiting for. A poll looks at the first of each lane only, so its
/// cost goes by the number of streams and not of waits.
class watch_list {
public:
    using clock = std::chrono::steady_clock;

    /// How often contexts are asked whether they have failed.
    static constexpr clock::duration probe_interval = std::chrono::milliseconds{25};

    [[nodiscard]] bool empty() const noexcept { return unsettled_ == 0; }

    /// Allocates only when more lanes are in use than ever before.
    void add(watch& added) {
        const bool again = resumed_ != nullptr && resumed_->linked() && resumed_->key == added.lane;
        watch_lane& joined = again ? *resumed_ : lane_for(added.lane);
        if (joined.watches.empty()) {
            // It goes last, so that tasks are resumed in the order in which they began to wait.
            joined.unlink();
            active_.push_back(joined);
        }
        joined.watches.push_back(added);
        added.joined_ = &joined;
        ++unsettled_;
    }

    void remove(watch& removed) noexcept {
        removed.unlink();
        if (!removed.settled_) --unsettled_;
    }

    /// Settles the watches that are over, and says whether there were any.
    [[gnu::flatten]] bool poll(clock::time_point now) noexcept {
        const bool probing = now >= next_probe_;
        if (probing) next_probe_ = now + probe_interval;

        const context_state* healthy = nullptr;
        active_.for_each([&](watch_lane& each) {
            // Only now, since a task that was just resumed usually waits on the same stream again.
            if (each.watches.empty()) close_lane(each);
            while (watch* first = each.watches.front()) {
                std::exception_ptr failure;
                try {
                    first->status->require_intact(first->site);
                    if (!first->point.reached(first->site)) {
                        if (probing) probe(*first, healthy);
                        return;
                    }
                } catch (...) {
                    failure = std::current_exception();
                }
                remove(*first);
                first->settled_ = true;
                first->settle(std::move(failure));
                settled_.push_back(*first);
            }
        });
        return !settled_.empty();
    }

    void resume_settled() noexcept {
        while (watch* first = settled_.pop_front()) {
            resumed_ = first->joined_;
            first->resume();
        }
    }

private:
    struct key_hash {
        std::size_t operator()(const lane_key& key) const noexcept { return key.source; }
    };

    using lane_map = std::unordered_map<lane_key, watch_lane, key_hash>;

    // A failed GPU writes no word, so ask; throws if the context has failed.
    [[gnu::noinline]] static void probe(const watch& pending, const context_state*& healthy) {
        context_state* context = pending.point.silent_context();
        if (context == nullptr || context == healthy) return;
        const relaxed_capture relaxed;
        (void)pending.site.query(cu::StreamQuery, context->private_stream(pending.site));
        healthy = context;
    }

    // Opens one if there is none.
    [[gnu::noinline]] watch_lane& lane_for(const lane_key& key) {
        auto opened = lanes_.find(key);
        if (opened != lanes_.end()) return opened->second;
        if (spare_.empty()) {
            if (spare_.capacity() <= lanes_.size()) spare_.reserve(2 * (lanes_.size() + 1));
            opened = lanes_.try_emplace(key).first;
        } else {
            spare_.back().key() = key;
            opened = lanes_.insert(std::move(spare_.back())).position;
            spare_.pop_back();
        }
        opened->second.key = key;
        return opened->second;
    }

    // The lane is parked, and stays readable. lane_for reserved the room.
    [[gnu::noinline]] void close_lane(watch_lane& closed) noexcept {
        closed.unlink();
        spare_.push_back(lanes_.extract(closed.key));
    }

    lane_map lanes_;
    std::vector<lane_map::node_type> spare_;
    intrusive_list<watch_lane> active_;
    watch_lane* resumed_ = nullptr;  // the likeliest to be waited on next; it may be parked
    intrusive_list<watch> settled_;
    std::size_t unsettled_ = 0;
    clock::time_point next_probe_ = clock::now() + probe_interval;
};

}  // namespace cudrive::inline v2::detail
