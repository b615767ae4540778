#pragma once

#include <cudrive/core/os/posix/path.hpp>
#include <cudrive/core/os/types.hpp>

#include <fcntl.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

namespace cudrive::inline v2::detail::os {

inline file_status status_from(const struct stat& found) noexcept {
    file_kind kind = file_kind::other;
    if (S_ISREG(found.st_mode)) kind = file_kind::regular;
    if (S_ISDIR(found.st_mode)) kind = file_kind::folder;
    if (S_ISFIFO(found.st_mode)) kind = file_kind::pipe;
    return {kind,
            static_cast<std::uint64_t>(found.st_size),
            {found.st_dev, found.st_ino},
            {found.st_mtim.tv_sec, found.st_mtim.tv_nsec},
            {found.st_ctim.tv_sec, found.st_ctim.tv_nsec}};
}

inline std::optional<file_status> status_of(const std::string& path) noexcept {
    struct stat found{};
    if (::stat(path.c_str(), &found) != 0) return std::nullopt;
    return status_from(found);
}

/// Whether a file may grow to this size. Writing past `ulimit -f` would kill the process.
inline bool may_write(std::uint64_t bytes) noexcept {
    rlimit limit{};
    return ::getrlimit(RLIMIT_FSIZE, &limit) != 0 || bytes <= limit.rlim_cur;
}

inline int duplicate_descriptor(int number) noexcept {
    return ::fcntl(number, F_DUPFD_CLOEXEC, 0);
}

inline void close_descriptor(int number) noexcept {
    ::close(number);
}

/// An open file or folder, or the failure to open one, on which every operation fails too.
/// Threads can read and write it at once. No child process inherits it.
class file {
public:
    using handle = int;

    file() = default;

    /// Takes `owned` over.
    explicit file(handle owned) noexcept : number_{owned} {}

    /// It does not wait for a pipe's other end.
    file(const std::string& path, opening how) noexcept
        : file{AT_FDCWD, path, flags(how), how == opening::create_private ? 0600U : 0666U} {}

    file(file&& other) noexcept : number_{std::exchange(other.number_, -1)} {}

    file& operator=(file&& other) noexcept {
        std::swap(number_, other.number_);
        return *this;
    }

    ~file() {
        if (*this) close();
    }

    explicit operator bool() const noexcept { return number_ >= 0; }
    [[nodiscard]] handle native() const noexcept { return number_; }

    /// A network file system may only now find that it is full.
    bool close() noexcept { return ::close(std::exchange(number_, -1)) == 0 || errno == EINTR; }

    [[nodiscard]] std::optional<file_status> status() const noexcept {
        struct stat found{};
        if (::fstat(number_, &found) != 0) return std::nullopt;
        return status_from(found);
    }

    // These three move at most the bytes that they are given, and say how many.

    [[nodiscard]] std::optional<std::size_t> read(void* into, std::size_t bytes,
                                                  std::uint64_t offset) const noexcept {
        return patiently([&] { return ::pread(number_, into, bytes, static_cast<off_t>(offset)); });
    }

    [[nodiscard]] std::optional<std::size_t> write(const void* from, std::size_t bytes,
                                                   std::uint64_t offset) const noexcept {
        return patiently(
            [&] { return ::pwrite(number_, from, bytes, static_cast<off_t>(offset)); });
    }

    /// For a file that is new, or open to append. In the latter, processes do not overlap.
    [[nodiscard]] std::optional<std::size_t> append(std::string_view bytes) const noexcept {
        return patiently([&] { return ::write(number_, bytes.data(), bytes.size()); });
    }

    [[nodiscard]] bool resize(std::uint64_t bytes) const noexcept {
        return ::ftruncate(number_, static_cast<off_t>(bytes)) == 0;
    }

    /// Returns once the disk has its data, or for a folder its names.
    [[nodiscard]] bool sync() const noexcept { return ::fsync(number_) == 0; }

    /// A path that reaches it from this process, even if it has no name.
    [[nodiscard]] std::string own_path() const {
        return "/proc/self/fd/" + std::to_string(number_);
    }

    /// For an `unnamed` one. The name must be free.
    [[nodiscard]] bool take_name(const std::string& path) const {
        return ::linkat(AT_FDCWD, own_path().c_str(), AT_FDCWD, path.c_str(), AT_SYMLINK_FOLLOW) ==
               0;
    }

    /// Gives it the permissions of `other`, and its owner and group as far as the process may.
    [[nodiscard]] bool take_access_from(const file& other) const noexcept {
        struct stat theirs{};
        if (::fstat(other.number_, &theirs) != 0) return false;
        if (::fchown(number_, theirs.st_uid, theirs.st_gid) != 0 &&
            ::fchown(number_, static_cast<uid_t>(-1), theirs.st_gid) != 0) {
            // Another group gets no more than everybody has.
            theirs.st_mode &= ~mode_t{S_IRWXG} | ((theirs.st_mode & S_IRWXO) << 3U);
        }
        const char* list = "system.posix_acl_access";
        std::array<char, 4096> rules{};
        if (const ssize_t bytes = ::fgetxattr(other.number_, list, rules.data(), rules.size());
            bytes <= 0) {
            ::fremovexattr(number_, list);
        } else if (::fsetxattr(number_, list, rules.data(), static_cast<std::size_t>(bytes), 0) !=
                   0) {
            return false;
        }
        // Some file systems have one mode for all their files, and refuse to set any.
        return ::fchmod(number_, theirs.st_mode & 0777U) == 0 || errno == EPERM || errno == ENOTSUP;
    }

    /// False only if someone else has the lock, which keeps nobody from reading or writing.
    [[nodiscard]] bool try_lock() const noexcept {
        return ::flock(number_, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK;
    }

    /// Closing would not do, if a forked child shares the file.
    void unlock() const noexcept { ::flock(number_, LOCK_UN); }

private:
    friend class private_folder;

    file(int folder, const std::string& name, int how, mode_t permissions) noexcept
        : number_{::openat(folder, name.c_str(), how | O_CLOEXEC | O_NOCTTY | O_NONBLOCK,
                           permissions)} {
        if (*this) ::fcntl(number_, F_SETFL, how & O_APPEND);  // cuFile refuses O_NONBLOCK
    }

    static constexpr int flags(opening how) noexcept {
        switch (how) {
            case opening::update: return O_RDWR | O_CREAT;
            case opening::existing: return O_RDWR;
            case opening::unnamed: return O_RDWR | O_TMPFILE;
            case opening::append: return O_RDWR | O_CREAT | O_APPEND;
            case opening::create:
            case opening::create_private: return O_RDWR | O_CREAT | O_EXCL;
            default: return O_RDONLY;
        }
    }

    template <class Transfer>
    static std::optional<std::size_t> patiently(Transfer transfer) noexcept {
        for (;;) {
            if (const ssize_t moved = transfer(); moved >= 0)
                return static_cast<std::size_t>(moved);
            if (errno != EINTR) return std::nullopt;
        }
    }

    int number_ = -1;
};

}  // namespace cudrive::inline v2::detail::os
