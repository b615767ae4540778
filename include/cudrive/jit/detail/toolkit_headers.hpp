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
#include <memory>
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

/// The headers that come with the compiler. They count as unchanging, so a hit reads none of them.
template <class Deferred = void>
struct toolkit_headers {
    std::string compiler;  ///< differs for each build of NVRTC, and each place it is installed in
    std::vector<std::string> folders;

    [[nodiscard]] bool owns(const std::string& folder) const {
        const os::file_id id = id_of(folder);
        return std::ranges::any_of(folders, [&](const auto& own) { return id_of(own) == id; });
    }

    /// The names that `roots`, and all that they include, look up on the search path, where a file
    /// of the user's could answer. One that ends in a slash stands for anything in that folder.
    /// The list takes reading them all, so it is itself kept in the cache.
    [[nodiscard]] std::vector<std::string> names_sought_by(const std::vector<std::string>& roots,
                                                           const std::stop_token& stop,
                                                           std::source_location where) const {
        key_builder key;
        key.add("names sought").add(compiler).add_all(folders).add_all(roots);
        for (const std::string& root : roots) {
            if (const auto status = os::status_of(root)) key.add(size_and_date(*status));
        }
        const shared_code list =
            code_cache<Deferred>::self(where)
                .get(key.key(), stop, where, [&] { return list_names(roots, where); })
                .content;

        std::vector<std::string> names;
        for (std::string_view rest = list->code; !rest.empty();) {
            names.emplace_back(rest.substr(0, rest.find('\n')));
            rest.remove_prefix(std::min(names.back().size() + 1, rest.size()));
        }
        return names;
    }

private:
    [[nodiscard]] cache_product list_names(std::vector<std::string> unread,
                                           std::source_location where) const {
        std::set<std::string> names;
        std::set<os::file_id> seen;
        const auto follow = [&](const std::string& path) {
            const auto status = os::status_of(path);
            if (!status || status->kind != os::file_kind::regular) return false;
            if (seen.insert(status->id).second) unread.push_back(path);
            return true;
        };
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
        return {std::make_shared<const compiled_code>(std::move(list))};
    }
};

}  // namespace cudrive::inline v2::detail
