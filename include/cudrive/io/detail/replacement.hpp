#pragma once

#include <cudrive/core/error.hpp>
#include <cudrive/core/immovable.hpp>
#include <cudrive/core/os/file.hpp>
#include <cudrive/core/os/path.hpp>
#include <cudrive/core/os/process.hpp>

#include <atomic>
#include <filesystem>
#include <string>
#include <system_error>
#include <utility>

namespace cudrive::inline v2::detail {

/// A new file beside another, whose place it takes in one step, or else leaves no trace. What fails
/// gives false, or no file, and `os::last_error()` says why.
class replacement : immovable {
public:
    /// A symbolic link stays, and what it leads to is replaced, or made.
    explicit replacement(const std::string& path) {
        namespace fs = std::filesystem;
        std::error_code ignored;
        target_ = fs::absolute(std::u8string{path.begin(), path.end()}, ignored);
        for (int hops = 0; hops < 40 && fs::is_symlink(target_, ignored); ++hops)
            target_ = target_.parent_path() / fs::read_symlink(target_, ignored);
    }

    ~replacement() {
        std::error_code ignored;
        if (!draft_.empty() && is_ours()) std::filesystem::remove(draft_, ignored);
    }

    /// False in a forked child, which must leave it to its parent.
    [[nodiscard]] bool is_ours() const noexcept { return process_ == os::process_id(); }

    /// Whether `old` is the file of that name. A link to a descriptor may lead to one with none.
    [[nodiscard]] bool can_replace(const os::file_status& old) const {
        const auto found = os::status_of(text(target_));
        return old.kind == os::file_kind::regular && found && found->id == old.id;
    }

    /// Makes the new file, with the access of `old` if that is open. Unless it must be `named`, it
    /// has no name yet where the system allows that, so that a killed process leaves nothing.
    [[nodiscard]] os::file begin(const os::file& old, bool named) {
        os::file made;
        if (!named && os::exists("/proc/self/fd"))
            made = {text(target_.parent_path()), os::opening::unnamed};
        const os::opening how = old ? os::opening::create_private : os::opening::create;
        const auto create = [&](const std::string& name) {
            made = {name, how};
            return static_cast<bool>(made);
        };
        if (!made && !name_draft(create)) return {};
        return !old || made.take_access_from(old) ? std::move(made) : os::file{};
    }

    /// Has the disk take the data, and gives it a name.
    [[nodiscard]] bool secure(const os::file& made) {
        const auto link = [&](const std::string& name) { return made.take_name(name); };
        return made.sync() && (!draft_.empty() || name_draft(link));
    }

    /// After that. Here the result says what failed.
    [[nodiscard]] std::error_code take_place() {
        std::error_code failure;
        std::filesystem::rename(draft_, target_, failure);
        if (failure) return failure;
        draft_.clear();
        // Not every system can do this, and either file is whole after a crash.
        (void)os::file{text(target_.parent_path()), os::opening::read}.sync();
        return {};
    }

private:
    static std::string text(const std::filesystem::path& path) {
        const std::u8string utf8 = path.u8string();
        return {utf8.begin(), utf8.end()};
    }

    // `use(name)` makes a file of that name. One that a killed process has left may be in the way.
    template <class Use>
    bool name_draft(Use use) {
        static constinit std::atomic<unsigned> drafts{0};
        for (;;) {
            std::filesystem::path name =
                target_.parent_path() /
                concat(".cudrive-", os::process_id(), "-", drafts++, ".partial");
            const std::string whole = text(name);
            if (os::exists(whole.c_str())) continue;
            if (use(whole)) return draft_ = std::move(name), true;
            if (os::last_error() != std::errc::file_exists) return false;
        }
    }

    unsigned process_ = os::process_id();
    std::filesystem::path target_;
    std::filesystem::path draft_;  // while the new file has a name of its own
};

}  // namespace cudrive::inline v2::detail
