#pragma once

#include <cudrive/core/os/posix/file.hpp>
#include <cudrive/core/os/types.hpp>

#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cstddef>
#include <cstdio>
#include <ctime>
#include <memory>
#include <string>
#include <utility>
#include <vector>

namespace cudrive::inline v2::detail::os {

/// Makes a folder that is the user's alone, if its parent exists and it does not. In another
/// user's folder it makes none: under `sudo`, that would lock the user out of their own `~/.cache`.
inline void make_private_folder(const std::string& path) {
    const std::size_t slash = path.rfind('/', path.find_last_not_of('/'));
    const std::string parent = slash == std::string::npos ? "." : path.substr(0, slash + 1);
    struct stat found{};
    if (::stat(parent.c_str(), &found) != 0) return;
    const bool for_everyone = (found.st_mode & S_ISVTX) != 0;
    if (found.st_uid == ::geteuid() || found.st_uid == 0 || for_everyone)
        ::mkdir(path.c_str(), 0700);
}

/// An open folder that only the user can write to, or the failure to open one, on which every
/// operation fails too. Links inside it are not followed.
class private_folder {
public:
    private_folder() = default;

    /// Makes it if need be.
    explicit private_folder(const std::string& path) {
        if (!enter(AT_FDCWD, path, 0)) {
            make_private_folder(path);
            enter(AT_FDCWD, path, 0);
        }
    }

    /// The same, inside another.
    private_folder(const private_folder& parent, const std::string& name) noexcept {
        if (!enter(parent.number(), name, O_NOFOLLOW)) {
            ::mkdirat(parent.number(), name.c_str(), 0700);
            enter(parent.number(), name, O_NOFOLLOW);
        }
    }

    explicit operator bool() const noexcept { return static_cast<bool>(self_); }

    [[nodiscard]] std::string own_path() const { return self_.own_path(); }

    [[nodiscard]] file open(const std::string& name, opening how) const noexcept {
        return {number(), name, file::flags(how) | O_NOFOLLOW, 0600};
    }

    void remove(const std::string& name) const noexcept { ::unlinkat(number(), name.c_str(), 0); }

    /// Replaces any file of the new name, in one step.
    [[nodiscard]] bool move(const std::string& name, const private_folder& to,
                            const std::string& new_name) const noexcept {
        return ::renameat(number(), name.c_str(), to.number(), new_name.c_str()) == 0;
    }

    /// Dates a file now. The kernel's own stamps cannot order events that are a millisecond apart.
    void touch(const std::string& name) const noexcept {
        std::timespec now{};
        std::timespec_get(&now, TIME_UTC);
        const std::array times{now, now};
        ::utimensat(number(), name.c_str(), times.data(), AT_SYMLINK_NOFOLLOW);
    }

    /// Its regular files.
    template <class = void>
    [[nodiscard]] std::vector<std::pair<std::string, file_status>> files() const {
        std::vector<std::pair<std::string, file_status>> all;
        file again{number(), ".", O_RDONLY | O_DIRECTORY, 0};
        const auto finish = [](DIR* list) { ::closedir(list); };
        const std::unique_ptr<DIR, decltype(finish)> list{::fdopendir(again.number_), finish};
        if (!list) return all;
        again.number_ = -1;
        // NOLINTNEXTLINE(concurrency-mt-unsafe): no other thread has this stream
        while (const dirent* each = ::readdir(list.get())) {
            struct stat found{};
            if (::fstatat(number(), each->d_name, &found, AT_SYMLINK_NOFOLLOW) == 0 &&
                S_ISREG(found.st_mode)) {
                all.emplace_back(each->d_name, status_from(found));
            }
        }
        return all;
    }

private:
    bool enter(int parent, const std::string& name, int flags) noexcept {
        file folder{parent, name, flags | O_RDONLY | O_DIRECTORY, 0};
        struct stat found{};
        if (::fstat(folder.native(), &found) == 0 && found.st_uid == ::geteuid() &&
            (found.st_mode & (S_IWGRP | S_IWOTH)) == 0) {
            self_ = std::move(folder);
        }
        return static_cast<bool>(self_);
    }

    [[nodiscard]] int number() const noexcept { return self_.native(); }

    file self_;
};

}  // namespace cudrive::inline v2::detail::os
