#pragma once

#include <cudrive/jit/detail/cache_entry.hpp>

#include <cstddef>
#include <list>
#include <map>
#include <string>

namespace cudrive::inline v2::detail {

/// The most recently used entries. Its owner does the locking.
template <class = void>
class memory_cache {
public:
    [[nodiscard]] shared_code find(const std::string& key) {
        const auto found = index_.find(key);
        if (found == index_.end()) return nullptr;
        recent_.splice(recent_.begin(), recent_, found->second);
        return found->second->content;
    }

    void add(const std::string& key, const shared_code& content, std::size_t max_bytes) {
        if (weight(*content) > max_bytes || index_.contains(key)) return;
        entry_list added{{key, content}};
        index_.emplace(key, added.begin());
        recent_.splice(recent_.begin(), added);  // last, since it cannot throw
        bytes_ += weight(*content);
        shrink_to(max_bytes);
    }

    void shrink_to(std::size_t max_bytes) noexcept {
        while (bytes_ > max_bytes) {
            bytes_ -= weight(*recent_.back().content);
            index_.erase(recent_.back().key);
            recent_.pop_back();
        }
    }

private:
    struct entry {
        std::string key;
        shared_code content;
    };
    using entry_list = std::list<entry>;

    static std::size_t weight(const compiled_code& content) noexcept {
        constexpr std::size_t bookkeeping = 384;
        std::size_t bytes = bookkeeping + content.code.size() + content.log.size();
        for (const auto& name : content.names) {
            bytes += sizeof name + name.expression.size() + name.lowered.size();
        }
        return bytes;
    }

    entry_list recent_;
    std::map<std::string, typename entry_list::iterator> index_;
    std::size_t bytes_ = 0;
};

}  // namespace cudrive::inline v2::detail
