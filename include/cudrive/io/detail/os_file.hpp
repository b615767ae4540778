#pragma once

#include <cudrive/core/error.hpp>
#include <cudrive/core/os/file.hpp>
#include <cudrive/core/os/path.hpp>
#include <cudrive/core/os/types.hpp>
#include <cudrive/core/scope_guard.hpp>
#include <cudrive/io/detail/replacement.hpp>
#include <cudrive/io/file_options.hpp>

#include <cstddef>
#include <cstdint>
#include <limits>
#include <optional>
#include <source_location>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>

namespace cudrive::inline v2::detail {

/// Whether the kernel module is loaded by which cuFile moves data without the CPU.
inline bool has_nvidia_fs() noexcept {
    return !os::windows && os::exists("/proc/driver/nvidia-fs/version");
}

/// An open file that threads can read and write at once, each at its own offset.
class os_file {
public:
    static constexpr std::uint64_t max_size = std::numeric_limits<std::int64_t>::max();

    /// With `file_mode::replace` it is a new file, which is `named` from the start if need be.
    os_file(std::string path, io::file_mode mode, bool named, std::source_location where)
        : path_{std::move(path)} {
        refuse_zero_byte(path_, where, cannot("open"), "its name has a zero byte");
        file_ = {path_, opening_for(mode)};
        const bool replacing = mode == io::file_mode::replace;
        if (!file_ && replacing && os::last_error() == std::errc::no_such_file_or_directory &&
            !path_.empty()) {
            begin_replacing(named, where);
            return;
        }
        if (!file_) fail("open", where);
        const os::file_kind kind = status(where).kind;
        if (kind == os::file_kind::folder) {
            refuse(std::errc::is_a_directory, where, cannot("open"), "it is a directory");
        }
        if (kind == os::file_kind::pipe) {
            refuse(std::errc::invalid_seek, where, cannot("open"), "it is a pipe");
        }
        if (replacing && kind == os::file_kind::regular) begin_replacing(named, where);
    }

    /// Whether it is a new file that has yet to take the old one's place.
    [[nodiscard]] bool is_draft() const noexcept { return replacing_ && replacing_->is_ours(); }

    /// Has it take that place. It stays open, for cuFile's sake. Whether this throws or not, it is
    /// no draft afterwards.
    void commit(std::source_location where) {
        if (!replacing_ || !is_draft()) return;
        const scope_exit over{[this] { discard(); }};
        if (!replacing_->secure(file_)) fail("replace", where);
        if (const std::error_code why = replacing_->take_place())
            throw error{why, cannot("replace") + why.message(), where};
    }

    /// Leaves the old file as it is.
    void discard() noexcept { replacing_.reset(); }

    /// A network file system may only now find that it is full.
    void close(std::source_location where = std::source_location::current()) {
        if (file_ && !file_.close()) fail("close", where);
    }

    [[nodiscard]] os::file::handle descriptor() const noexcept { return file_.native(); }
    [[nodiscard]] const std::string& path() const noexcept { return path_; }

    /// A device states none.
    [[nodiscard]] std::optional<std::uint64_t> size(std::source_location where) const {
        const os::file_status found = status(where);
        if (found.kind != os::file_kind::regular) return std::nullopt;
        return found.size;
    }

    /// Reads or writes at most `bytes`, and says how many.
    std::size_t move_some(bool reading, std::byte* memory, std::size_t bytes, std::uint64_t offset,
                          std::source_location where) const {
        const auto moved =
            reading ? file_.read(memory, bytes, offset) : file_.write(memory, bytes, offset);
        if (!moved) fail(reading ? "read" : "write", where);
        return *moved;
    }

    /// How a message about this file begins.
    [[nodiscard]] std::string cannot(std::string_view verb) const {
        return concat("cannot ", verb, " '", path_, "': ");
    }

private:
    static constexpr os::opening opening_for(io::file_mode mode) noexcept {
        if (mode == io::file_mode::read) return os::opening::read;
        return mode == io::file_mode::update ? os::opening::update : os::opening::existing;
    }

    void begin_replacing(bool named, std::source_location where) {
        replacement& beside = replacing_.emplace(path_);
        if (file_ && !beside.can_replace(status(where))) {
            discard();
            if (!file_.resize(0)) fail("empty", where);
            return;
        }
        os::file made = beside.begin(file_, named);
        if (!made) fail(file_ ? "make a new file beside" : "open", where);
        file_ = std::move(made);
    }

    [[nodiscard]] os::file_status status(std::source_location where) const {
        const auto found = file_.status();
        if (!found) fail("examine", where);
        return *found;
    }

    [[noreturn, gnu::cold]] void fail(std::string_view verb, std::source_location where) const {
        const std::error_code why = os::last_error();
        throw error{why, cannot(verb) + why.message(), where};
    }

    std::string path_;
    std::optional<replacement> replacing_;  // before the file, so that it is removed once closed
    os::file file_;
};

}  // namespace cudrive::inline v2::detail
