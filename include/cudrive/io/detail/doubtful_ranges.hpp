#pragma once

#include <cstdint>
#include <iterator>
#include <map>

namespace cudrive::inline v2::detail {

/// The parts of a file that failed writes have left in doubt, until later ones cover them.
class doubtful_ranges {
public:
    [[nodiscard]] bool empty() const noexcept { return ends_.empty() && !unknown_; }

    void add(std::uint64_t begin, std::uint64_t end) noexcept try {
        remove(begin, end);
        if (begin < end) ends_.emplace(begin, end);
    } catch (...) {
        unknown_ = true;
    }

    /// For a write that was refused outright. Nothing can make up for that.
    void add_all() noexcept { unknown_ = true; }

    void remove(std::uint64_t begin, std::uint64_t end) noexcept try {
        if (begin >= end) return;
        split_at(begin);
        split_at(end);
        ends_.erase(ends_.lower_bound(begin), ends_.lower_bound(end));
    } catch (...) {
        unknown_ = true;
    }

private:
    void split_at(std::uint64_t offset) {
        const auto next = ends_.lower_bound(offset);
        if (next == ends_.begin() || std::prev(next)->second <= offset) return;
        std::uint64_t& end = std::prev(next)->second;
        ends_.emplace(offset, end);
        end = offset;
    }

    std::map<std::uint64_t, std::uint64_t> ends_;  // by beginning, and apart
    bool unknown_ = false;
};

}  // namespace cudrive::inline v2::detail
