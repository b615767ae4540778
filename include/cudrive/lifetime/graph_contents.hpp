/// What graphs keep alive, and how an operation under capture finds its graph's.
#pragma once

#include <cudrive/driver/call_site.hpp>
#include <cudrive/driver/context_state.hpp>
#include <cudrive/driver/driver_state.hpp>
#include <cudrive/driver/driver_status.hpp>
#include <cudrive/driver/extension.hpp>
#include <cudrive/driver/guards.hpp>
#include <cudrive/lifetime/resource.hpp>
#include <cudrive/lifetime/timeline.hpp>
#include <cudrive/lifetime/user_object.hpp>

#include <cuda.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <map>
#include <mutex>
#include <utility>
#include <vector>

namespace cudrive::inline v2::detail {

/// The resources of some nodes. Most are used again and again, and are counted only once.
class kept_resources {
public:
    struct part {
        CUgraphNode node;  ///< null if that is not known, or is never replaced
        resource* used;
    };

    /// So that `count` more cannot fail.
    void make_room(std::size_t count) {
        if (parts_.size() + count <= std::min(parts_.capacity(), held_.capacity())) return;
        const std::size_t room = 2 * (parts_.size() + count + 16);
        parts_.reserve(room);
        held_.reserve(room);
    }

    void keep(resource& used, CUgraphNode node = nullptr) {
        make_room(1);
        parts_.push_back({node, &used});
        const resource*& seen = seen_[reinterpret_cast<std::uintptr_t>(&used) % seen_.size()];
        if (std::exchange(seen, &used) != &used) held_.emplace_back(&used);
    }

    /// Says that the parts from `first` on are those of `node`.
    void assign(std::size_t first, CUgraphNode node) noexcept {
        while (first < parts_.size()) parts_[first++].node = node;
    }

    [[nodiscard]] const std::vector<part>& parts() const noexcept { return parts_; }

    /// Each at least once.
    [[nodiscard]] const std::vector<ref<resource>>& held() const noexcept { return held_; }

private:
    std::vector<part> parts_;
    std::vector<ref<resource>> held_;
    std::array<const resource*, 31> seen_{};
};

class graph_contents;

/// The contents of the captures that we have met, by the driver's id for each.
class capture_table final : public extension {
public:
    explicit capture_table(const driver_state& driver) noexcept : status_{&driver.status()} {}

    static capture_table& of(const context_state& any) {
        return any.device->owner->captures.get<capture_table>(*any.device->owner);
    }

    void add(cuuint64_t id, const weak_ref<graph_contents>& contents) {
        const std::scoped_lock lock{mutex_};
        known_[id] = contents;
    }

    [[nodiscard]] weak_ref<graph_contents> find(cuuint64_t id) {
        const std::scoped_lock lock{mutex_};
        const auto found = known_.find(id);
        return found != known_.end() ? found->second : weak_ref<graph_contents>{};
    }

    void remove(cuuint64_t id) noexcept {
        if (!status_->intact()) return;
        const std::scoped_lock lock{mutex_};
        known_.erase(id);
    }

    void retire() noexcept override {}

private:
    const driver_status* status_;
    std::mutex mutex_;
    std::map<cuuint64_t, weak_ref<graph_contents>> known_;
};

/// All that one graph keeps. We hold it ourselves for as long as we see every launch.
class graph_contents final : public counted {
public:
    /// Those of the capture that `line` is in; empty if that is broken. If other code began it,
    /// they are its graph's to hold.
    static ref<graph_contents> of_capture(const timeline& line, const call_site& site) {
        const capture_info capture = capture_of(line.handle(), site);
        if (capture.graph == nullptr) return {};
        ref<graph_contents> contents = capture_table::of(line.context()).find(capture.id).lock();
        if (contents) return contents;
        contents = make_ref<graph_contents>();
        contents->share_with(capture.graph, line.context(), site);
        contents->collect_for(capture.id, line.context());
        return contents;
    }

    ~graph_contents() override {
        if (table_ != nullptr) table_->remove(capture_);
        if (!shared_) return;
        for (const ref<resource>& each : kept.held()) each->used_unseen();
    }

    /// Has the streams of a capture add to it.
    void collect_for(cuuint64_t id, const context_state& home) {
        capture_ = id;
        table_ = &capture_table::of(home);
        table_->add(id, weak_ref{this});
    }

    [[nodiscard]] cuuint64_t capture() const noexcept { return capture_; }

    [[nodiscard]] bool is_shared() const noexcept { return shared_; }

    /// Has the driver hold it too, since other code may copy or launch `graph`.
    void share_with(CUgraph graph, const context_state& home, const call_site& site) {
        if (shared_) return;
        make_ref<user_object>(*home.device, ref{this})->attach_to(graph, site);
        shared_ = true;
    }

    std::mutex mutex;  ///< for `kept` during a capture, in which threads may take part at once
    kept_resources kept;

private:
    capture_table* table_ = nullptr;
    cuuint64_t capture_ = 0;
    bool shared_ = false;
};

/// The capture that this thread has begun, if any. It spares that stream's operations the search.
struct own_capture {
    const timeline* line = nullptr;
    graph_contents* contents = nullptr;

    static own_capture& current() noexcept {
        static constinit thread_local own_capture mine;
        return mine;
    }
};

}  // namespace cudrive::inline v2::detail
