#pragma once

#include <cudrive/driver/call_site.hpp>
#include <cudrive/lifetime/checkpoints.hpp>
#include <cudrive/lifetime/counted.hpp>
#include <cudrive/lifetime/timeline.hpp>

#include <cuda.h>

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <list>
#include <map>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

namespace cudrive::inline v2::detail {

/// The frees of a limited pool that their streams have yet to reach. The pool still holds that
/// memory, and can give it only to the same stream, or to one that has waited for it. Even then the
/// driver uses only a piece that holds the whole buffer, and otherwise takes more from the device.
class queued_frees {
public:
    struct piece {
        CUdeviceptr start = 0;
        std::size_t bytes = 0;
    };

    /// The bytes that count toward the limit, as one stream sees them.
    struct amounts {
        std::size_t used;
        std::size_t own;
        std::size_t others;

        friend bool operator==(const amounts&, const amounts&) = default;
    };

    /// `used` counts the pool's buffers. Bytes move between that and the frees in one step, so that
    /// no thread is refused for having seen them in both.
    explicit queued_frees(std::atomic<std::size_t>& used) noexcept : used_{&used} {}

    /// For a buffer whose free `line` has been given. If this fails, the limit is laxer for a
    /// while.
    [[gnu::noinline]] void add(piece freed, timeline& line) noexcept {
        std::unique_lock lock{mutex_, std::defer_lock};
        try {
            line.collects_frees.store(true);
            if (line.borrowed) line.unsettle();  // its owner may have queued work
            const checkpoints::number after = line.request_checkpoint();
            if (line.look_for(after, {}) != readiness::ready) {
                lock.lock();
                if (streams_.size() >= tidy_at_) tidy();
                append(line, freed, after);
            }
        } catch (...) {  // NOLINT(bugprone-empty-catch)
        }
        *used_ -= freed.bytes;
    }

    /// Counts a new buffer of `line`, if `allows(amounts, reuses)`. It gives the piece of that
    /// stream's frees that the buffer takes the place of, which is empty if none is large enough.
    template <class Allows>
    [[nodiscard]] std::optional<piece> claim(std::size_t bytes, const timeline* line,
                                             Allows allows) noexcept {
        const std::scoped_lock lock{mutex_};
        if (const auto own = streams_.find(line); own != streams_.end()) {
            std::list<queued_free>& frees = own->second.frees;
            const auto fit = std::find_if(frees.begin(), frees.end(), [&](const queued_free& each) {
                return each.bytes >= bytes;
            });
            if (fit != frees.end()) {
                if (!allows(amounts_for(line), true)) return std::nullopt;
                *used_ += bytes;
                return take(own->second, fit, bytes);
            }
        }
        if (!allows(amounts_for(line), false)) return std::nullopt;
        *used_ += bytes;
        return piece{};
    }

    [[nodiscard]] amounts as_seen_by(const timeline* line) noexcept {
        const std::scoped_lock lock{mutex_};
        return amounts_for(line);
    }

    /// Asks the streams how far they have got, and moves to `user` the frees that it has waited
    /// for.
    void update(timeline* user, const call_site& site) {
        for (const auto& [line, newest] : newest_of_each()) (void)line->look_for(newest, site);
        // The checkpoint is placed now, or the frees would count until later work had ended too.
        if (const checkpoints::number adopted = adopt(user)) (void)user->look_for(adopted, site);
    }

    void forget_reached() noexcept {
        const std::scoped_lock lock{mutex_};
        tidy();
    }

private:
    /// The driver rounds each buffer up to this at most.
    static constexpr std::size_t alignment = 512;

    struct queued_free : piece {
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

    // Gives the checkpoint of `user` that the moved frees end at; zero if there are none.
    checkpoints::number adopt(timeline* user) {
        checkpoints::number end = 0;
        const std::scoped_lock lock{mutex_};
        tidy();
        for (auto& [key, each] : streams_) {
            while (user != nullptr && user != key && !each.frees.empty() &&
                   user->follows(*each.line, each.frees.front().stamped)) {
                user->collects_frees.store(true);
                if (user->borrowed) user->unsettle();  // its wait is work too
                end = user->request_checkpoint();
                append(*user, take(each, each.frees.begin()), end);
            }
        }
        return end;
    }

    // The rest need the lock.

    [[nodiscard]] amounts amounts_for(const timeline* line) const noexcept {
        const auto found = streams_.find(line);
        const std::size_t own = found != streams_.end() ? found->second.bytes : 0;
        return {used_->load(), own, total_ - own};
    }

    // The driver joins a stream's frees that are side by side.
    void append(timeline& line, piece freed, checkpoints::number before) {
        in_stream& each = streams_[&line];
        if (!each.line) each.line = ref{&line};
        take_reached(each);
        each.frees.push_back({freed, before, line.stamp()});
        each.bytes += freed.bytes;
        total_ += freed.bytes;
        const auto touches = [](const piece& low, const piece& high) {
            return high.start - (low.start + low.bytes) < alignment;
        };
        while (each.frees.size() > 1) {
            piece& last = each.frees.back();
            const auto earlier = std::prev(each.frees.end(), 2);
            if (!touches(*earlier, last) && !touches(last, *earlier)) break;
            last = {std::min(earlier->start, last.start), earlier->bytes + last.bytes};
            each.frees.erase(earlier);
        }
    }

    piece take(in_stream& from, std::list<queued_free>::iterator at,
               std::size_t most = SIZE_MAX) noexcept {
        const piece taken{at->start, std::min(most, at->bytes)};
        at->start += taken.bytes;
        at->bytes -= taken.bytes;
        if (at->bytes == 0) from.frees.erase(at);
        from.bytes -= taken.bytes;
        total_ -= taken.bytes;
        return taken;
    }

    void take_reached(in_stream& from) noexcept {
        while (!from.frees.empty() && from.line->has_reached(from.frees.front().before))
            take(from, from.frees.begin());
    }

    void tidy() noexcept {
        for (auto& [key, each] : streams_) take_reached(each);
        std::erase_if(streams_, [](const auto& each) { return each.second.frees.empty(); });
        tidy_at_ = 2 * (streams_.size() + 4);
    }

    std::atomic<std::size_t>* used_;
    std::mutex mutex_;
    std::map<const timeline*, in_stream> streams_;
    std::size_t total_ = 0;
    std::size_t tidy_at_ = 0;
};

}  // namespace cudrive::inline v2::detail
