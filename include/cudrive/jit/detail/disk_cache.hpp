#pragma once

#include <cudrive/core/error.hpp>
#include <cudrive/core/file.hpp>
#include <cudrive/core/os/file.hpp>
#include <cudrive/core/os/path.hpp>
#include <cudrive/core/os/private_folder.hpp>
#include <cudrive/core/os/process.hpp>
#include <cudrive/core/os/types.hpp>
#include <cudrive/core/scope_guard.hpp>
#include <cudrive/core/text.hpp>
#include <cudrive/jit/detail/cache_entry.hpp>
#include <cudrive/jit/detail/sha256.hpp>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstddef>
#include <ctime>
#include <string>
#include <string_view>

namespace cudrive::inline v2::detail {

/// Where the environment puts the cache; empty if nowhere, as in a set-uid program.
inline std::string default_cache_folder() {
    const auto variable = [](const char* name) {
        return std::string{os::trusted_variable(name).view()};
    };
    if (std::string own = variable("CUDRIVE_CACHE_DIR"); !own.empty()) return own;
    const std::string all = variable(os::windows ? "LOCALAPPDATA" : "XDG_CACHE_HOME");
    if (os::is_absolute(all)) return all + "/cudrive";
    const std::string home = os::windows ? "" : variable("HOME");
    if (os::is_absolute(home)) return home + "/.cache/cudrive";
    return {};
}

/// The entries in a folder that any number of processes share. Nothing here waits for another
/// process, and whatever the file system refuses is a miss or an entry not kept.
template <class = void>
class disk_cache {
public:
    static constexpr std::size_t block_bytes = 4096;
    /// An unfinished file of this age has lost its writer.
    static constexpr std::time_t abandoned_after_seconds = 600;

    /// Opens the folder, making it if need be.
    disk_cache(const std::string& folder, std::size_t max_bytes)
        : max_blocks_{max_bytes / block_bytes} {
        if (folder.empty() || max_blocks_ == 0) return;
        if (!os::exists(folder.c_str())) {
            for (auto end = folder.find_first_of(os::separators, 1); end != std::string::npos;
                 end = folder.find_first_of(os::separators, end + 1)) {
                os::make_private_folder(folder.substr(0, end));
            }
        }
        // Whoever can write to the folder can choose the code that this process runs.
        entries_ = {os::private_folder{folder}, "v1"};
    }

    [[nodiscard]] bool usable() const noexcept { return static_cast<bool>(entries_); }

    [[nodiscard]] shared_code load(std::string_view key) const {
        const std::string name = to_hex(key);
        const auto bytes =
            read_all(entries_.open(name, os::opening::read), max_blocks_ * block_bytes);
        shared_code content = bytes ? decode_entry(key, *bytes) : nullptr;
        if (content) entries_.touch(name);
        return content;
    }

    void store(std::string_view key, const compiled_code& content) const {
        const os::private_folder pending{entries_, "pending"};
        if (!pending) return;
        static constinit std::atomic<bool> tidied{false};
        if (!tidied.exchange(true)) remove_abandoned(pending);

        const std::string bytes = encode_entry(key, content);
        const std::size_t blocks = blocks_for(bytes.size());
        if (blocks > max_blocks_ || !os::may_write(bytes.size())) return;

        // The tally grows by a byte a block. Appending is atomic, so counting takes no lock. It
        // comes first, so that a killed writer leaves the count too high and never too low.
        const os::file tally = entries_.open("tally", os::opening::append);
        const std::size_t counted = length_of(tally);
        if (!os::may_write(counted + blocks) || !append_all(tally, std::string(blocks, '\0')))
            return;

        const bool written = publish(pending, to_hex(key), bytes);
        // An empty tally is new or was deleted, and says nothing of what is there.
        if (!written || counted == 0 || length_of(tally) > max_blocks_) trim(tally, pending);
    }

    /// Has `write(path)` make a file, which may be as large as all the entries. It then has no
    /// name, and vanishes when it is closed. None if there is no place for it.
    template <class Write>
    [[nodiscard]] os::file unnamed_file(const Write& write) const {
        const os::private_folder pending{entries_, "pending"};
        if (!pending || !os::may_write(max_blocks_ * block_bytes)) return {};
        const std::string name = draft_name("unnamed");
        const scope_exit unname{[&] { pending.remove(name); }};
        write(pending.own_path() + '/' + name);
        return pending.open(name, os::opening::read);
    }

private:
    static std::string draft_name(std::string_view start) {
        return concat(start, ".", os::process_id(), ".",
                      std::chrono::steady_clock::now().time_since_epoch().count());
    }

    static std::size_t blocks_for(std::size_t bytes) noexcept {
        return (bytes + block_bytes - 1) / block_bytes;
    }

    static std::size_t length_of(const os::file& file) noexcept {
        return file.status().value_or(os::file_status{}).size;
    }

    static void remove_abandoned(const os::private_folder& pending) {
        const std::time_t deadline = std::time(nullptr) - abandoned_after_seconds;
        for (const auto& [name, status] : pending.files()) {
            if (status.modified.first < deadline) pending.remove(name);
        }
    }

    /// There is no fsync: what a power cut tears fails its checksum.
    [[nodiscard]] bool publish(const os::private_folder& pending, const std::string& entry,
                               std::string_view bytes) const {
        const std::string draft = draft_name(entry);
        os::file file = pending.open(draft, os::opening::create);
        if (!file) return false;
        if (append_all(file, bytes) && file.close()) {
            pending.touch(draft);
            if (pending.move(draft, entries_, entry)) return true;
        }
        pending.remove(draft);
        return false;
    }

    /// Recounts. If over the limit it frees a fifth, so that the next recount is far off.
    void trim(const os::file& tally, const os::private_folder& pending) const {
        if (!tally.try_lock()) return;
        const std::size_t before = length_of(tally);
        remove_abandoned(pending);

        auto files = entries_.files();
        std::erase_if(files, [](const auto& file) {
            return file.first.size() != 2 * sha256::digest_bytes ||
                   file.first.find_first_not_of(hex_digits) != std::string::npos;
        });
        std::sort(files.begin(), files.end(), [](const auto& a, const auto& b) {
            return a.second.modified < b.second.modified;
        });
        std::size_t used = 0;
        for (const auto& file : files) used += blocks_for(file.second.size);

        const std::size_t goal = used > max_blocks_ ? max_blocks_ - (max_blocks_ / 5) : max_blocks_;
        for (const auto& file : files) {
            if (used <= goal) break;
            entries_.remove(file.first);
            used -= blocks_for(file.second.size);
        }
        used += std::max(length_of(tally), before) - before;  // what others have added meanwhile
        if (os::may_write(used))
            (void)tally.resize(used);  // if this fails, the next store recounts
        tally.unlock();
    }

    std::size_t max_blocks_;
    os::private_folder entries_;
};

}  // namespace cudrive::inline v2::detail
