#pragma once

#include <cudrive/core/version.hpp>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace cudrive::inline v2::detail {

/// All that two lists must share for one graph to serve both, as a row of numbers.
class shape {
public:
    [[gnu::always_inline]] void add(std::uint64_t word) {
        words_.push_back(word);
        hash_ = (hash_ ^ word) * 0x9E3779B97F4A7C15U;
        hash_ ^= hash_ >> 29U;
    }

    void add(const void* address) { add(reinterpret_cast<std::uintptr_t>(address)); }

    void clear() noexcept {
        words_.clear();
        hash_ = 1;
    }

    [[nodiscard]] std::uint64_t hash() const noexcept { return hash_; }

    friend bool operator==(const shape&, const shape&) = default;

private:
    std::uint64_t hash_ = 1;
    std::vector<std::uint64_t> words_;
};

/// How often the latest few thousand shapes have come without a graph to run them.
class shape_counts {
public:
    /// The count for this hash, to be changed at will. A new one starts at zero.
    [[nodiscard]] int& operator[](std::uint64_t hash) noexcept {
        const auto set = std::span{entries_}.subspan(hash % sets * ways, ways);
        auto found = std::ranges::find(set, hash, &entry::hash);
        if (found == set.end()) *--found = {hash, 0};
        std::rotate(set.begin(), found, found + 1);  // so the last is the least recent
        return set.front().count;
    }

private:
    static constexpr std::size_t sets = 512;
    static constexpr std::size_t ways = 8;

    struct entry {
        std::uint64_t hash = 0;
        int count = 0;
    };

    std::array<entry, sets * ways> entries_{};
};

}  // namespace cudrive::inline v2::detail
