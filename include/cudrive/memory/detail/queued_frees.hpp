#pragma once

#include <cudrive/driver/call_site.hpp>
#include <cudrive/lifetime/checkpoints.hpp>
#include <cudrive/lifetime/counted.hpp>
#include <cudrive/lifetime/timeline.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <list>
#include <map>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

namespace cudrive::inline v2::detail {

/// The frees of a limited pool that their streams have yet to reach. The pool still holds that
/// memory, and can give it only to the same stream, or to one that has waited for it.
class queued_frees {
public:
    /// For a free that `line` has been given. If this fails, the limit is laxer for a while.
    [[gnu::noinline]] void add(std::size_t bytes, timeline& line) noexcept try {
        const checkpoints::number after = line.request_checkpoint();
        if (line.look_for(after, {}) == readiness::ready) return;
        const std::scoped_lock lock{mutex_};
        if (streams_.size() >= tidy_at_) tidy();
        append(line, bytes, after);
    } catch (...) {  // NOLINT(bugprone-empty-catch)
    }

    /// Lets an allocation on `line` have the memory of that stream's frees, if that is enough, or
    /// if no more than `room` is queued after that. It says how much it took.
    [[gnu::noinline]] std::optional<std::size_t> reuse(std::size_t bytes, const timeline* line,
                                                       std::size_t room) noexcept {
        const std::scoped_lock lock{mutex_};
        const auto own = streams_.find(line);
        const std::size_t taken = own != streams_.end() ? std::min(bytes, own->second.bytes) : 0;
        if (taken < bytes && total_ - taken > room) return std::nullopt;
        for (std::size_t left = taken; left > 0;) left -= take_oldest(own->second, left);
        return taken;
    }

    /// Asks the streams how far they have got, and moves to `user` the frees that it has waited
    /// for.
    void update(timeline* user, const call_site& site) {
        for (const auto& [line, newest] : newest_of_each()) (void)line->look_for(newest, site);
        const std::scoped_lock lock{mutex_};
        tidy();
        std::size_t followed = 0;
        for (auto& [key, each] : streams_) {
            while (user != nullptr && !each.frees.empty() &&
                   user->follows(*each.line, each.frees.front().stamped)) {
                followed += take_oldest(each);
            }
        }
        if (followed > 0) append(*user, followed, user->request_checkpoint());
    }

    void forget_reached() noexcept {
        const std::scoped_lock lock{mutex_};
        tidy();
    }

    [[nodiscard]] std::size_t elsewhere_than(const timeline* line) {
        const std::scoped_lock lock{mutex_};
        const auto own = streams_.find(line);
        return total_ - (own != streams_.end() ? own->second.bytes : 0);
    }

private:
    struct queued_free {
        std::size_t bytes;
        checkpoints::number before;
        std::uint64_t stamped;
    };

    struct in_stream {
        ref<timeline> line;
        std::list<queued_free> frees;
        std::size_t bytes = 0;
    };

    std::vector<std::pair<ref<timeline>, checkpoints::number>> newest_of_each() {
        std::vector<std::pair<ref<timeline>, checkpoints::number>> found;
        const std::scoped_lock lock{mutex_};
        for (const auto& [key, each] : streams_) {
            if (!each.frees.empty()) found.emplace_back(each.line, each.frees.back().before);
        }
        return found;
    }

    // The rest need the lock.

    void append(timeline& line, std::size_t bytes, checkpoints::number before) {
        in_stream& each = streams_[&line];
        if (!each.line) each.line = ref{&line};
        each.frees.push_back({bytes, before, line.stamp()});
        each.bytes += bytes;
        total_ += bytes;
    }

    std::size_t take_oldest(in_stream& from, std::size_t most = SIZE_MAX) noexcept {
        queued_free& oldest = from.frees.front();
        const std::size_t taken = std::min(most, oldest.bytes);
        oldest.bytes -= taken;
        if (oldest.bytes == 0) from.frees.pop_front();
        from.bytes -= taken;
        total_ -= taken;
        return taken;
    }

    void tidy() noexcept {
        for (auto& [key, each] : streams_) {
            while (!each.frees.empty() && each.line->has_reached(each.frees.front().before))
                take_oldest(each);
        }
        std::erase_if(streams_, [](const auto& each) { return each.second.frees.empty(); });
        tidy_at_ = 2 * (streams_.size() + 4);
    }

    std::mutex mutex_;
    std::map<const timeline*, in_stream> streams_;
    std::size_t total_ = 0;
    std::size_t tidy_at_ = 0;
};

}  // namespace cudrive::inline v2::detail
