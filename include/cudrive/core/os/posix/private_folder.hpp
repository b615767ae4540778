#pragma once

#include <cudrive/core/os/posix/file.hpp>
#include <cudrive/core/os/types.hpp>

#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cstdio>
#include <ctime>
#include <memory>
#include <string>
#include <utility>
#include <vector>

namespace cudrive::inline v2::detail::os {

/// Makes a folder that is the user's alone, if its parent exists and it does not.
inline void make_private_folder(const std::string& path) noexcept {
    ::mkdir(path.c_str(), 0700);
}

/// An open folder that only the user can write to, or the failure to open one, on which every
/// operation fails too. Links inside it are not followed.
class private_folder {
public:
    private_folder() = default;

    /// Makes it if need be.
    explicit private_folder(const std::string& path) noexcept : private_folder{AT_FDCWD, path, 0} {}

    /// The same, inside another.
    private_folder(const private_folder& parent, const std::string& name) noexcept
        : private_folder{parent.number(), name, O_NOFOLLOW} {}

    explicit operator bool() const noexcept { return static_cast<bool>(self_); }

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
    private_folder(int parent, const std::string& name, int flags) noexcept {
        flags |= O_RDONLY | O_DIRECTORY;
        file folder{parent, name, flags, 0};
        if (!folder) {
            ::mkdirat(parent, name.c_str(), 0700);
            folder = file{parent, name, flags, 0};
        }
        struct stat found{};
        if (::fstat(folder.native(), &found) == 0 && found.st_uid == ::geteuid() &&
            (found.st_mode & (S_IWGRP | S_IWOTH)) == 0) {
            self_ = std::move(folder);
        }
    }

    [[nodiscard]] int number() const noexcept { return self_.native(); }

    file self_;
};

}  // namespace cudrive::inline v2::detail::os
