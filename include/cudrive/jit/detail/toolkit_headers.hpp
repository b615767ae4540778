#pragma once

#include <cudrive/core/error.hpp>
#include <cudrive/core/file.hpp>
#include <cudrive/core/os/file.hpp>
#include <cudrive/core/os/types.hpp>
#include <cudrive/jit/detail/cache_entry.hpp>
#include <cudrive/jit/detail/code_cache.hpp>
#include <cudrive/jit/detail/include_scanner.hpp>

#include <algorithm>
#include <cstddef>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <source_location>
#include <stop_token>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace cudrive::inline v2::detail {

/// Zeros if there is no such file.
inline os::file_id id_of(const std::string& path) noexcept {
    return os::status_of(path).value_or(os::file_status{}).id;
}

/// Differs between two releases of a file.
inline std::string size_and_date(const os::file_status& status) {
    return concat(status.size, " ", status.modified.first, ".", status.modified.second);
}

/// What some of the toolkit's headers lead to.
struct toolkit_reach {
    /// The names that they look up on the search path, where a file of the user's could answer.
    /// One that ends in a slash stands for anything in that folder.
    std::vector<std::string> names;
    std::string state;  ///< differs once one of them is changed, added or removed
};

/// The headers that come with the compiler. A hit reads their sizes and dates, but none of them.
template <class Deferred = void>
struct toolkit_headers {
    std::string compiler;  ///< differs for each build of NVRTC, and each place it is installed in
    std::vector<std::string> folders;

    [[nodiscard]] bool owns(const std::string& folder) const {
        const os::file_id id = id_of(folder);
        return std::ranges::any_of(folders, [&](const auto& own) { return id_of(own) == id; });
    }

    /// Follows `roots` and all that they include. That takes reading them all, so the list of
    /// names and paths is itself kept in the cache. A list that is out of date leads to the next.
    [[nodiscard]] toolkit_reach reach_of(const std::vector<std::string>& roots,
                                         const std::stop_token& stop,
                                         std::source_location where) const {
        key_builder key;
        key.add("headers reached").add(compiler).add_all(folders).add_all(roots);
        for (;;) {
            const shared_code list =
                code_cache<Deferred>::self(where)
                    .get(key.key(), stop, where, [&] { return follow_all(roots, where); })
                    .content;
            key_builder state;
            bool current = true;
            for (const auto& [path, then] : list->names) {
                const std::string now = state_of(os::status_of(path));
                state.add(path).add(now);
                current = current && now == then;
            }
            if (current) return {lines_of(list->code), state.key()};
            key.add(state.key());
        }
    }

private:
    static std::string state_of(const std::optional<os::file_status>& status) {
        return status && status->kind == os::file_kind::regular ? size_and_date(*status) : "";
    }

    static std::vector<std::string> lines_of(std::string_view text) {
        std::vector<std::string> lines;
        while (!text.empty()) {
            lines.emplace_back(text.substr(0, text.find('\n')));
            text.remove_prefix(std::min(lines.back().size() + 1, text.size()));
        }
        return lines;
    }

    [[nodiscard]] cache_product follow_all(const std::vector<std::string>& roots,
                                           std::source_location where) const {
        std::vector<std::string> unread;
        std::map<std::string, std::string> states;  // of every path tried, with a file or not
        std::set<std::string> names;
        std::set<os::file_id> seen;
        const auto follow = [&](const std::string& path) {
            const auto status = os::status_of(path);
            if (states.emplace(path, state_of(status)).first->second.empty() || !status)
                return false;
            if (seen.insert(status->id).second) unread.push_back(path);
            return true;
        };
        for (const std::string& root : roots) follow(root);
        while (!unread.empty()) {
            const std::string path = std::move(unread.back());
            unread.pop_back();
            const scanned_text found = include_scanner<Deferred>::scan(read_file(path, where));
            for (const header_mention& mention : found.mentions) {
                if (mention.quoted && follow(concat(os::folder_of(path), mention.name))) continue;
                if (!names.insert(mention.name).second) continue;
                for (const std::string& folder : folders) follow(folder + '/' + mention.name);
            }
            if (!found.computes_includes) continue;
            // Thrust computes the names of headers, within its own folder.
            for (const std::string& folder : folders) {
                if (!path.starts_with(folder + '/')) continue;
                const std::string inner = path.substr(folder.size() + 1);
                if (const auto slash = inner.find('/'); slash != std::string::npos) {
                    names.insert(inner.substr(0, slash + 1));
                }
            }
        }
        compiled_code list;
        for (const std::string& name : names) list.code.append(name).append("\n");
        for (const auto& [path, state] : states) list.names.push_back({path, state});
        return {std::make_shared<const compiled_code>(std::move(list))};
    }
};

}  // namespace cudrive::inline v2::detail
