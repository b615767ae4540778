#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <map>
#include <set>
#include <utility>

namespace cudrive::inline v2::detail {

/// Cuts blocks of any size from large chunks of addresses, and joins them again. Only taking and
/// adding allocate, and a failure changes nothing. It is for one thread at a time.
class chunk_allocator {
public:
    using address = std::uintptr_t;

    static constexpr std::size_t least_chunk = std::size_t{2} << 20U;
    static constexpr std::size_t page = 4096;

    /// The size of a block that holds `bytes`. Whole pages start at a page of their chunk.
    static constexpr std::size_t block_size(std::size_t bytes) noexcept {
        return round_up(bytes, bytes >= 4 * page ? page : 256);
    }

    static constexpr std::size_t round_up(std::size_t bytes, std::size_t unit) noexcept {
        return (bytes + unit - 1) / unit * unit;
    }

    /// The bytes in blocks, and those in chunks that have none.
    [[nodiscard]] std::size_t used() const noexcept { return used_; }
    [[nodiscard]] std::size_t idle() const noexcept { return idle_; }

    /// Adds a chunk, with a first block at its start.
    void add(address start, std::size_t bytes, std::size_t first_block) {
        piece_map::node_type whole = make_piece(start, {bytes, start, bytes});
        piece_map::node_type rest = make_rest(start, whole.mapped(), first_block);
        cut(pieces_.insert(std::move(whole)).position->second, std::move(rest), first_block);
    }

    /// The best fit in the smallest chunks that have one; 0 if there is none. Unless it may go
    /// `anywhere`, a small block stays out of a huge chunk, which it could keep from being freed.
    address take(std::size_t size, bool anywhere = false) {
        const int largest = scale_of(anywhere ? SIZE_MAX : std::min(size, SIZE_MAX / 32) * 16);
        for (int scale = scale_of(size); scale <= largest; ++scale) {
            auto fit = free_.lower_bound({scale, size, 0});
            if (fit != free_.end() && padding(*fit, size) > fit->bytes - size)
                fit = free_.lower_bound({scale, size + page, 0});
            if (fit == free_.end() || fit->scale != scale) continue;
            const address start = fit->start;
            const std::size_t skipped = padding(*fit, size);
            piece& found = pieces_.find(start)->second;
            piece_map::node_type rest = make_rest(start, found, skipped + size);
            if (found.is_whole()) idle_ -= found.bytes;
            found.entry = free_.extract(fit);
            cut(found, std::move(rest), size);
            return start + skipped;
        }
        return 0;
    }

    void give_back(address block) noexcept {
        auto at = std::prev(pieces_.upper_bound(block));
        used_ -= at->second.block;
        free_set::node_type entry = std::move(at->second.entry);
        const auto joins = [&](piece_map::iterator other) {
            const piece& next_to = other->second;
            if (next_to.chunk != at->second.chunk || next_to.entry) return false;
            free_.erase(key_of(other->first, next_to));
            return true;
        };
        const auto absorb_next = [&] {
            at->second.bytes += std::next(at)->second.bytes;
            pieces_.erase(std::next(at));
        };
        if (std::next(at) != pieces_.end() && joins(std::next(at))) absorb_next();
        if (at != pieces_.begin() && joins(std::prev(at))) {
            --at;
            absorb_next();
        }
        list_free(at->first, at->second, std::move(entry));
    }

    /// Forgets the smallest chunk that has no block, and gives its start. There must be one.
    address remove_idle() noexcept {
        const auto found = std::ranges::find_if(free_, [this](const free_key& each) {
            return pieces_.find(each.start)->second.is_whole();
        });
        const free_key gone = free_.extract(found).value();
        pieces_.erase(gone.start);
        idle_ -= gone.bytes;
        return gone.start;
    }

private:
    struct free_key {
        int scale = 0;  // of its chunk
        std::size_t bytes = 0;
        address start = 0;

        friend auto operator<=>(const free_key&, const free_key&) = default;
    };
    using free_set = std::set<free_key>;

    struct piece {
        [[nodiscard]] bool is_whole() const noexcept { return bytes == chunk_bytes; }

        std::size_t bytes;
        address chunk;
        std::size_t chunk_bytes;
        std::size_t block = 0;        // its size without padding
        free_set::node_type entry{};  // kept here while it is not free
    };
    using piece_map = std::map<address, piece>;

    static int scale_of(std::size_t chunk_bytes) noexcept {
        return static_cast<int>(std::bit_width(std::max(chunk_bytes, least_chunk) - 1));
    }

    [[nodiscard]] std::size_t padding(const free_key& at, std::size_t size) const noexcept {
        if (size % page != 0) return 0;
        const std::size_t offset = at.start - pieces_.find(at.start)->second.chunk;
        return round_up(offset, page) - offset;
    }

    static free_key key_of(address start, const piece& of) noexcept {
        return {scale_of(of.chunk_bytes), of.bytes, start};
    }

    static piece_map::node_type make_piece(address start, piece made) {
        free_set entries;
        made.entry = entries.extract(entries.emplace().first);
        piece_map nodes;
        return nodes.extract(nodes.emplace(start, std::move(made)).first);
    }

    // What is left of a piece after its first `bytes`; empty if that is nothing.
    static piece_map::node_type make_rest(address start, const piece& of, std::size_t bytes) {
        if (bytes == of.bytes) return {};
        return make_piece(start + bytes, {of.bytes - bytes, of.chunk, of.chunk_bytes});
    }

    void cut(piece& head, piece_map::node_type rest, std::size_t block) noexcept {
        used_ += head.block = block;
        if (!rest) return;
        auto& [start, tail] = *pieces_.insert(std::move(rest)).position;
        head.bytes -= tail.bytes;
        list_free(start, tail, std::move(tail.entry));
    }

    void list_free(address start, const piece& freed, free_set::node_type entry) noexcept {
        entry.value() = key_of(start, freed);
        free_.insert(std::move(entry));
        if (freed.is_whole()) idle_ += freed.bytes;
    }

    piece_map pieces_;
    free_set free_;
    std::size_t used_ = 0;
    std::size_t idle_ = 0;
};

}  // namespace cudrive::inline v2::detail
