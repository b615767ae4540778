#pragma once

#include <cudrive/core/error.hpp>
#include <cudrive/core/os/file.hpp>
#include <cudrive/core/os/path.hpp>
#include <cudrive/core/os/types.hpp>

#include <cstddef>
#include <optional>
#include <source_location>
#include <string>
#include <string_view>
#include <system_error>

namespace cudrive::inline v2::detail {

/// The most that `read_file` takes.
inline constexpr std::size_t max_file_bytes = std::size_t{4} << 30U;

/// Fills `content` with all of a file of at most `limit` bytes. Zero, or why it could not.
inline std::error_code read_into(std::string& content, const os::file& file, std::size_t limit) {
    const auto status = file ? file.status() : std::nullopt;
    if (!status) return os::last_error();
    if (status->kind == os::file_kind::folder) return make_error_code(std::errc::is_a_directory);
    if (status->kind == os::file_kind::pipe) return make_error_code(std::errc::invalid_seek);
    if (status->size > limit) return make_error_code(std::errc::file_too_large);

    content.resize(status->size);
    for (std::size_t done = 0; done < content.size();) {
        const auto got = file.read(content.data() + done, content.size() - done, done);
        if (!got) return os::last_error();
        if (*got == 0) content.resize(done);
        done += *got;
    }
    return {};
}

/// The same, where the cause of a failure does not matter.
inline std::optional<std::string> read_all(const os::file& file, std::size_t limit) {
    std::string content;
    if (read_into(content, file, limit)) return std::nullopt;
    return content;
}

/// The same, or an error that names the file.
inline std::string read_file(const std::string& path, std::source_location where) {
    const auto failure = [&](std::error_code why, std::string_view words) {
        return error{why, concat("cannot read '", path, "': ", words), where};
    };
    refuse_zero_byte(path, where, "cannot read '", path, "': its name has a zero byte");
    std::string content;
    const std::error_code why = read_into(content, {path, os::opening::read}, max_file_bytes);
    if (why == std::errc::file_too_large) throw failure(why, "it is over 4 GiB");
    if (why == std::errc::invalid_seek) throw failure(why, "it is a pipe");
    if (why) throw failure(why, why.message());
    return content;
}

[[nodiscard]] inline bool append_all(const os::file& file, std::string_view bytes) noexcept {
    while (!bytes.empty()) {
        const std::size_t put = file.append(bytes).value_or(0);
        if (put == 0) return false;
        bytes.remove_prefix(put);
    }
    return true;
}

}  // namespace cudrive::inline v2::detail
