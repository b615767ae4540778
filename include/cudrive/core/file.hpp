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

inline constexpr std::size_t max_file_bytes = std::size_t{4} << 30U;
inline constexpr std::size_t max_text_bytes = std::size_t{512} << 20U;

/// Fills `content` with all of a file of at most `limit` bytes. Zero, or why it could not.
inline std::error_code read_into(std::string& content, const os::file& file, std::size_t limit) {
    const auto status = file ? file.status() : std::nullopt;
    if (!status) return os::last_error();
    if (status->kind == os::file_kind::folder) return make_error_code(std::errc::is_a_directory);
    if (status->kind == os::file_kind::pipe) return make_error_code(std::errc::invalid_seek);
    if (status->kind == os::file_kind::other) return make_error_code(std::errc::no_such_device);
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

/// The same, or an error that names the file. It is taken for text, which has a lower limit,
/// unless `is_binary` knows its first bytes. So a large file of the wrong kind is never read.
inline std::string read_file(const std::string& path, std::source_location where,
                             bool (*is_binary)(std::string_view start) = nullptr) {
    const auto failure = [&](std::error_code why, std::string_view words) {
        return error{why, concat("cannot read '", path, "': ", words), where};
    };
    refuse_zero_byte(path, where, "cannot read '", path, "': its name has a zero byte");
    const os::file file{path, os::opening::read};
    std::string content;
    std::error_code why = read_into(content, file, std::size_t{1} << 20U);
    if (why == std::errc::file_too_large) {
        std::string start(64, '\0');
        if (!file.read(start.data(), start.size(), 0)) {
            why = os::last_error();
        } else if (is_binary != nullptr && is_binary(start)) {
            why = read_into(content, file, max_file_bytes);
            if (why == std::errc::file_too_large) throw failure(why, "it is over 4 GiB");
        } else if (start.find('\0') != std::string::npos) {
            throw failure(make_error_code(std::errc::illegal_byte_sequence),
                          "it is binary or UTF-16, and no code of a kind that is wanted here");
        } else {
            why = read_into(content, file, max_text_bytes);
            if (why == std::errc::file_too_large) throw failure(why, "it is text of over 512 MiB");
        }
    }
    if (why == std::errc::invalid_seek) throw failure(why, "it is a pipe");
    if (why == std::errc::no_such_device) throw failure(why, "it is a device, not a file");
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
