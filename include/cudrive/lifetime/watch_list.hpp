#pragma once

#include <cudrive/core/intrusive_heap.hpp>
#include <cudrive/core/intrusive_list.hpp>
#include <cudrive/core/prefetch.hpp>
#include <cudrive/core/separate.hpp>
#include <cudrive/driver/driver_status.hpp>
#include <cudrive/driver/guards.hpp>
#include <cudrive/lifetime/recording.hpp>

#include <cstddef>
#include <cstdint>
#include <exception>
#include <optional>
#include <unordered_map>
#include <utility>
#include <vector>

namespace cudrive::inline v2::detail {

class watch;

/// The watches that have one key.
struct watch_lane : list_hook<watch_lane> {
    lane_key key;
    intrusive_heap<watch> watches;
};

/// One party's interest in something that the driver has to be asked about.
class watch : public list_hook<watch>, public heap_hook<watch> {
public:
    /// Throws unless `status` is usable.
    virtual void require_intact() const = 0;

    /// After that it asks, in relaxed capture mode. It throws if the answer will never be yes.
    [[nodiscard]] virtual bool reached() = 0;

    /// It was reached, or `failure` says why it never will be. It must not touch the list.
    virtual void settle(std::exception_ptr failure) noexcept = 0;

    /// Follows `settle`, unless the watch is removed first. This may do anything.
    virtual void resume() noexcept = 0;

    [[nodiscard]] bool settled() const noexcept { return settled_; }

    [[nodiscard]] bool precedes(const watch& other) const noexcept {
        return order_ != other.order_ ? order_ < other.order_ : arrival_ < other.arrival_;
    }

    const driver_status* status = nullptr;

protected:
    ~watch() = default;

private:
    friend class watch_list;

    watch_lane* joined_ = nullptr;
    std::uint64_t order_ = 0;
    std::uint64_t arrival_ = 0;
    bool settled_ = false;
};

/// What one thread is waiting for. A round asks about the first of each lane only, so its cost goes
/// by the number of streams and not of waits.
class watch_list {
public:
    [[nodiscard]] bool empty() const noexcept { return unsettled_ == 0; }

    /// Allocates only when more lanes are in use than ever before.
    void add(watch& added, const recording& place) {
        const bool again = resumed_ != nullptr && resumed_->linked() && resumed_->key == place.lane;
        watch_lane& joined = again ? *resumed_ : lane_for(place.lane);
        if (joined.watches.top() == nullptr) {
            // It goes last, so that tasks are resumed in the order in which they began to wait.
            if (next_ == &joined) next_ = active_.after(joined);
            joined.unlink();
            active_.push_back(joined);
        }
        added.joined_ = &joined;
        added.order_ = place.order;
        added.arrival_ = ++arrivals_;
        joined.watches.push(added);
        ++unsettled_;
    }

    /// The lane of one that has been added.
    [[nodiscard]] static const lane_key& lane_of(const watch& added) noexcept {
        return added.joined_->key;
    }

    /// It need not be here.
    void remove(watch& removed) noexcept {
        removed.unlink();
        if (!removed.in_heap()) return;
        removed.leave_heap();
        --unsettled_;
    }

    /// A round asks about each lane that there is now, in one or more polls.
    void begin_round() noexcept {
        end_.unlink();
        active_.push_back(end_);
        next_ = active_.front();
    }

    /// Goes on with the round, and says whether it has settled any watches. It stops after a few,
    /// so that their tasks use their streams again while the driver's records are in the cache.
    [[gnu::flatten]] bool poll() noexcept {
        std::optional<relaxed_capture> relaxed;
        const driver_status* usable = nullptr;  // once a poll is enough to ask about a reset
        for (int count = 0; next_ != &end_ && count < settled_in_a_poll;) {
            watch_lane& each = *std::exchange(next_, active_.after(*next_));
            prefetch(next_->watches.top(), sizeof(watch));
            prefetch(active_.after(*next_));
            // Only now, since a task that was just resumed usually waits on the same stream again.
            if (each.watches.top() == nullptr) close_lane(each);
            while (watch* first = each.watches.top()) {
                std::exception_ptr failure;
                try {
                    if (first->status != usable || !usable->intact()) first->require_intact();
                    usable = first->status;
                    if (!relaxed) relaxed.emplace();
                    if (!first->reached()) break;
                } catch (...) {
                    failure = std::current_exception();
                }
                remove(*first);
                first->settled_ = true;
                first->settle(std::move(failure));
                settled_.push_back(*first);
                ++count;
            }
        }
        return !settled_.empty();
    }

    void resume_settled() noexcept {
        while (watch* first = settled_.pop_front()) {
            resumed_ = first->joined_;
            first->resume();
        }
    }

private:
    static constexpr int settled_in_a_poll = 16;

    struct key_hash {
        std::size_t operator()(const lane_key& key) const noexcept { return key.source; }
    };
    using lane_map = std::unordered_map<lane_key, watch_lane, key_hash>;

    // Opens one if there is none.
    watch_lane& lane_for(const lane_key& key);

    // The lane is parked, and stays readable. lane_for reserved the room.
    void close_lane(watch_lane& closed) noexcept;

    lane_map lanes_;
    std::vector<lane_map::node_type> spare_;
    intrusive_list<watch_lane> active_;
    watch_lane end_;  // of the round, among those
    watch_lane* next_ = &end_;
    watch_lane* resumed_ = nullptr;  // the likeliest to be waited on next; it may be parked
    intrusive_list<watch> settled_;
    std::size_t unsettled_ = 0;
    std::uint64_t arrivals_ = 0;
};

}  // namespace cudrive::inline v2::detail

#if CUDRIVE_DEFINITIONS

namespace cudrive::inline v2::detail {

CUDRIVE_OUT_OF_LINE watch_lane& watch_list::lane_for(const lane_key& key) {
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

CUDRIVE_OUT_OF_LINE void watch_list::close_lane(watch_lane& closed) noexcept {
    closed.unlink();
    spare_.push_back(lanes_.extract(closed.key));
}

}  // namespace cudrive::inline v2::detail

#endif
