#pragma once

#include <cudrive/batch/batch_stats.hpp>
#include <cudrive/batch/detail/cached_graph.hpp>
#include <cudrive/batch/detail/command_list.hpp>
#include <cudrive/batch/detail/shape.hpp>
#include <cudrive/lifetime/counted.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <mutex>
#include <unordered_map>
#include <utility>
#include <vector>

namespace cudrive::inline v2::detail {

/// One device's graphs by their shapes, and when to make another. It never calls the driver, and
/// drops no graph under its lock. Whoever has a share of a graph has the sole use of it.
class graph_cache {
public:
    static constexpr std::size_t default_limit = std::size_t{128} << 20U;

    /// The stream that asks for a graph.
    struct asker {
        unsigned long long id;
        /// It has run many batches, so a graph of its own will soon pay: one that moves between
        /// streams has all its pointers patched.
        bool lasting;
        std::size_t* place;  ///< of its own graph in the last family, and so likely in this one
    };

    /// The graph that the stream launched last, or another's that may be idle; or else empty.
    /// Launches of one graph run in turn, so the caller must `claim` another's, once it is idle.
    [[nodiscard]] std::pair<ref<cached_graph>, bool> find(const shape& wanted, asker stream) {
        const std::scoped_lock lock{mutex_};
        family* kind = family_of(wanted);
        if (kind == nullptr) return {};
        std::size_t& place = *stream.place;
        for (std::size_t left = kind->members.size(); left > 0; --left, ++place) {
            if (place >= kind->members.size()) place = 0;
            member& each = kind->members[place];
            if (each.stream == stream.id && each.graph->unique()) return {use(each), true};
        }
        if (stream.lasting && bytes_ + kind->bytes_each <= limit_ / 2) return {};
        for (std::size_t left = kind->members.size(); left > 0; --left) {
            member& each = kind->members[++kind->turn % kind->members.size()];
            if (each.graph->unique() && !each.graph->last_launch().surely_pending())
                return {use(each), false};
        }
        return {};
    }

    [[gnu::noinline]] void claim(const shape& of, const cached_graph& graph, asker stream) {
        const std::scoped_lock lock{mutex_};
        if (member* found = member_of(family_of(of), graph)) found->stream = stream.id;
    }

    /// For a list that found no graph: null if it should make one, or else why not. Making one
    /// costs about three times the plain calls, so it takes many sightings to evict another.
    [[nodiscard]] std::size_t direct_reasons::* objection(const shape& wanted, std::size_t bytes) {
        const std::scoped_lock lock{mutex_};
        int& seen = sightings_[wanted.hash()];
        seen = std::min(seen + 1, sightings_to_evict);
        if (seen <= 0) return &direct_reasons::refused;
        if (seen == 1 && family_of(wanted) == nullptr) return &direct_reasons::new_shape;
        if (bytes_ + bytes <= limit_) return nullptr;
        if (bytes > limit_ || seen < sightings_to_evict) return &direct_reasons::no_room;
        seen = 1;
        return nullptr;
    }

    void add(const shape& of, const command_list& list, const ref<cached_graph>& graph,
             asker stream) {
        family fresh{of, cached_graph::bytes_for(list)};
        for (const command_list::command& each : list.commands())
            fresh.libraries.push_back(&each.kernel->used_library());
        const auto repeats = std::ranges::unique(fresh.libraries);
        fresh.libraries.erase(repeats.begin(), repeats.end());
        fresh.members.reserve(1);  // so that no family is left empty
        {
            const std::scoped_lock lock{mutex_};
            family& kind = families_.try_emplace(of.hash(), std::move(fresh)).first->second;
            if (kind.of != of) return;
            kind.members.push_back({stream.id, ++clock_, graph});
            bytes_ += kind.bytes_each;
            ++graphs_;
        }
        evict_to_limit();
    }

    /// For a graph that the driver has failed on, if it got so far. Its shape then runs directly
    /// for a while.
    [[gnu::noinline]] void discard(const shape& of, const cached_graph* graph) noexcept {
        ref<cached_graph> removed;
        const std::scoped_lock lock{mutex_};
        sightings_[of.hash()] = -sightings_to_evict * 4;
        family* kind = graph != nullptr ? family_of(of) : nullptr;
        if (member* found = kind != nullptr ? member_of(kind, *graph) : nullptr)
            removed = remove(*kind, *found);
    }

    /// Drops the graphs that run code of `library`; with null, all.
    void forget(const void* library) noexcept {
        for (family_map::node_type removed = take_family(library); removed;)
            removed = take_family(library);
    }

    void set_limit(std::size_t bytes) noexcept {
        {
            const std::scoped_lock lock{mutex_};
            limit_ = bytes;
        }
        evict_to_limit();
    }

    void describe(batch_stats& stats) {
        const std::scoped_lock lock{mutex_};
        stats.graphs = graphs_;
        stats.bytes = bytes_;
        stats.limit = limit_;
    }

private:
    static constexpr int sightings_to_evict = 32;

    struct member {
        unsigned long long stream;
        std::uint64_t used_at;
        ref<cached_graph> graph;
    };

    /// The graphs of one shape.
    struct family {
        shape of;
        std::size_t bytes_each;
        std::vector<const void*> libraries{};
        std::vector<member> members{};
        std::size_t turn = 0;
    };
    using family_map = std::unordered_map<std::uint64_t, family>;

    void evict_to_limit() noexcept {
        for (ref<cached_graph> removed = take_stalest(); removed;) removed = take_stalest();
    }

    ref<cached_graph> take_stalest() noexcept {
        const std::scoped_lock lock{mutex_};
        if (bytes_ <= limit_) return {};
        const auto stalest_of = [](family& kind) -> member& {
            return *std::ranges::min_element(kind.members, {}, &member::used_at);
        };
        family& kind = std::ranges::min_element(families_, {}, [&](auto& each) {
                           return stalest_of(each.second).used_at;
                       })->second;
        return remove(kind, stalest_of(kind));
    }

    family_map::node_type take_family(const void* library) noexcept {
        const std::scoped_lock lock{mutex_};
        const auto found = std::ranges::find_if(families_, [&](const auto& each) {
            return library == nullptr || std::ranges::count(each.second.libraries, library) > 0;
        });
        if (found == families_.end()) return {};
        graphs_ -= found->second.members.size();
        bytes_ -= found->second.members.size() * found->second.bytes_each;
        return families_.extract(found);
    }

    // The rest need the lock.

    family* family_of(const shape& wanted) noexcept {
        const auto found = families_.find(wanted.hash());
        return found != families_.end() && found->second.of == wanted ? &found->second : nullptr;
    }

    static member* member_of(family* kind, const cached_graph& graph) noexcept {
        if (kind == nullptr) return nullptr;
        for (member& each : kind->members) {
            if (each.graph.get() == &graph) return &each;
        }
        return nullptr;
    }

    ref<cached_graph> use(member& taken) noexcept {
        taken.used_at = ++clock_;
        return taken.graph;
    }

    ref<cached_graph> remove(family& kind, member& gone) noexcept {
        std::swap(gone, kind.members.back());
        ref<cached_graph> graph = std::move(kind.members.back().graph);
        kind.members.pop_back();
        bytes_ -= kind.bytes_each;
        --graphs_;
        if (kind.members.empty()) families_.erase(kind.of.hash());
        return graph;
    }

    std::mutex mutex_;
    family_map families_;
    shape_counts sightings_;
    std::uint64_t clock_ = 0;
    std::size_t graphs_ = 0;
    std::size_t bytes_ = 0;
    std::size_t limit_ = default_limit;
};

}  // namespace cudrive::inline v2::detail
