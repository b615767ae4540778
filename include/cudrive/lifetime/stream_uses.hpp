#pragma once

#include <cudrive/lifetime/counted.hpp>
#include <cudrive/lifetime/fence.hpp>
#include <cudrive/lifetime/readiness.hpp>
#include <cudrive/lifetime/timeline.hpp>

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <mutex>
#include <utility>
#include <vector>

namespace cudrive::inline v2::detail {

/// The streams that have used a resource. Threads may add at once. The first allocates nothing.
class stream_uses {
public:
    /// For a new resource: the stream that it is made on, which it keeps.
    void set_home(timeline& line) noexcept {
        first_ = {&line, ref{line.owner}};
        first_line_.store(&line, std::memory_order_relaxed);
    }

    /// The home, if it has one; null if no stream has used it.
    [[nodiscard]] timeline* first() const noexcept { return first_line_.load(); }

    /// Whether it is the first or the latest: the usual case, which takes no lock.
    [[nodiscard]] bool is_recent(const timeline& line) const noexcept {
        return first() == &line || latest_.load() == &line;
    }

    [[nodiscard]] bool contains(timeline& line) {
        if (is_recent(line)) return true;
        const std::scoped_lock lock{mutex_};
        const auto at = place_of(line);
        const bool found = at != others_.end() && at->line == &line;
        if (found) latest_.store(&line, std::memory_order_release);
        return found;
    }

    /// With `keep`, work may follow that we do not see, so a borrowed stream's wrapper is kept.
    void add(timeline& line, bool keep = false) {
        keep = keep && line.borrowed;
        const std::scoped_lock lock{mutex_};
        const auto stands_in = [&](const entry& each) {
            return each.keeps_stream() && each.is(line);
        };
        if (keep && first() != nullptr &&
            (stands_in(first_) || std::ranges::any_of(others_, stands_in))) {
            return;
        }
        entry& used = first() == nullptr || first() == &line ? first_ : other(line);
        if (keep || !used.held) used.held = keep ? ref{line.owner} : ref<counted>{&line};
        used.line = &line;
        (&used == &first_ ? first_line_ : latest_).store(&line, std::memory_order_release);
    }

    [[nodiscard]] std::vector<ref<timeline>> all() {
        std::vector<ref<timeline>> lines;
        const std::scoped_lock lock{mutex_};
        for_each([&](const entry& each) { lines.emplace_back(each.line); });
        return lines;
    }

    /// Lets go of the wrappers of borrowed streams, and goes on following their work.
    void return_borrowed() noexcept {
        for (ref<counted> wrapper = take_borrowed(); wrapper;) wrapper = take_borrowed();
    }

    // The next two are for the last owner, once nobody can add any more.

    /// Whether it still keeps its home, and no other stream has used it.
    [[nodiscard]] bool only_at_home() const noexcept {
        return first_.keeps_stream() && std::ranges::all_of(others_, [&](const entry& each) {
                   return each.is(*first_.line);
               });
    }

    /// It waits on the host. Making the streams wait for each other would stall an upload behind
    /// the kernels that read the memory.
    readiness poll() noexcept {
        readiness all = readiness::ready;
        for_each([&](entry& each) {
            all = std::max(all, each.done.poll(*each.line));
            if (each.line->borrowed) each.let_go();
        });
        return all;
    }

private:
    struct entry {
        [[nodiscard]] bool keeps_stream() const noexcept { return held.get() != line; }

        /// Each wrapper of a borrowed stream has a timeline of its own.
        [[nodiscard]] bool is(const timeline& other) const noexcept {
            return line->handle() == other.handle() && &line->context() == &other.context();
        }

        /// Keeps only the timeline, and gives what it held.
        ref<counted> let_go() noexcept { return std::exchange(held, ref<counted>{line}); }

        timeline* line = nullptr;
        ref<counted> held{};  // the timeline or its owner
        fence done{};
    };

    template <class Visit>
    void for_each(Visit visit) {
        if (first() != nullptr) visit(first_);
        for (entry& each : others_) visit(each);
    }

    std::vector<entry>::iterator place_of(timeline& line) noexcept {
        return std::ranges::lower_bound(others_, &line, {}, &entry::line);
    }

    entry& other(timeline& line) {
        if (others_.size() >= prune_at_) {
            latest_.store(nullptr);
            std::erase_if(others_, [](const entry& each) { return each.line->finished(); });
            prune_at_ = 2 * (others_.size() + 4);
        }
        const auto at = place_of(line);
        return at != others_.end() && at->line == &line ? *at : *others_.emplace(at);
    }

    // One at a time, since dropping a wrapper calls the driver, which is not for under the lock.
    ref<counted> take_borrowed() noexcept {
        ref<counted> wrapper;
        const std::scoped_lock lock{mutex_};
        for_each([&](entry& each) {
            if (!wrapper && each.line->borrowed && each.keeps_stream()) wrapper = each.let_go();
        });
        return wrapper;
    }

    std::atomic<timeline*> first_line_{nullptr};
    std::atomic<timeline*> latest_{nullptr};
    std::mutex mutex_;  // for the rest
    entry first_;
    std::vector<entry> others_;  // by timeline
    std::size_t prune_at_ = 0;
};

}  // namespace cudrive::inline v2::detail
