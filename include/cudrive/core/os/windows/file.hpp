#pragma once

#include <cudrive/core/os/types.hpp>
#include <cudrive/core/os/windows/calls.hpp>
#include <cudrive/core/os/windows/path.hpp>
#include <cudrive/core/os/windows/text.hpp>

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

namespace cudrive::inline v2::detail::os {

constexpr bool may_write(std::uint64_t /*bytes*/) noexcept {
    return true;
}

/// The driver makes no file descriptors here, so there is never one to copy or close.
constexpr int duplicate_descriptor(int /*number*/) noexcept {
    return -1;
}
constexpr void close_descriptor(int /*number*/) noexcept {}

class file {
public:
    using handle = void*;

    file() = default;
    explicit file(handle owned) noexcept : handle_{win32::is_valid(owned) ? owned : nullptr} {}
    file(const std::string& path, opening how) noexcept : file{path, how, win32::folders_too} {}
    file(file&& other) noexcept : handle_{std::exchange(other.handle_, nullptr)} {}

    file& operator=(file&& other) noexcept {
        std::swap(handle_, other.handle_);
        return *this;
    }

    ~file() {
        if (*this) close();
    }

    explicit operator bool() const noexcept { return handle_ != nullptr; }
    [[nodiscard]] handle native() const noexcept { return handle_; }

    /// Windows has no path for a handle.
    [[nodiscard]] std::string own_path() const { return {}; }

    bool close() noexcept { return win32::close(std::exchange(handle_, nullptr)) != 0; }

    [[nodiscard]] std::optional<file_status> status() const noexcept {
        constexpr win32::u32 device = 2;
        constexpr win32::u32 pipe = 3;
        const win32::u32 type = win32::file_type(handle_);
        if (type == device) return file_status{};
        if (type == pipe) return file_status{file_kind::pipe};

        win32::file_facts facts;
        win32::file_dates dates;
        if (win32::get_facts(handle_, &facts) == 0 ||
            win32::get_property(handle_, 0, &dates, sizeof dates) == 0) {
            return std::nullopt;
        }
        const bool folder = (facts.attributes & win32::folder_attribute) != 0;
        return file_status{folder ? file_kind::folder : file_kind::regular,
                           facts.size.high_first(),
                           {facts.volume, facts.index.high_first()},
                           time_from(dates.written),
                           time_from(dates.changed)};
    }

    [[nodiscard]] std::optional<std::size_t> read(void* into, std::size_t bytes,
                                                  std::uint64_t offset) const noexcept {
        constexpr win32::u32 end_of_file = 38;
        win32::position at{.offset = offset};
        win32::u32 moved = 0;
        if (win32::read(handle_, into, at_once(bytes), &moved, &at) != 0) return moved;
        if (win32::last_error() == end_of_file) return 0;
        return std::nullopt;
    }

    [[nodiscard]] std::optional<std::size_t> write(const void* from, std::size_t bytes,
                                                   std::uint64_t offset) const noexcept {
        win32::position at{.offset = offset};
        win32::u32 moved = 0;
        if (win32::write(handle_, from, at_once(bytes), &moved, &at) != 0) return moved;
        return std::nullopt;
    }

    [[nodiscard]] std::optional<std::size_t> append(std::string_view bytes) const noexcept {
        constexpr std::uint64_t the_end = ~std::uint64_t{};
        return write(bytes.data(), bytes.size(), the_end);
    }

    [[nodiscard]] bool resize(std::uint64_t bytes) const noexcept {
        constexpr int end_of_file = 6;
        return win32::set_property(handle_, end_of_file, &bytes, sizeof bytes) != 0;
    }

    [[nodiscard]] bool sync() const noexcept { return win32::flush(handle_) != 0; }

    /// There are no `unnamed` files here.
    [[nodiscard]] static bool take_name(const std::string& /*path*/) noexcept { return false; }

    [[nodiscard]] bool take_access_from(const file& other) const noexcept {
        constexpr int of_a_file = 1;
        constexpr win32::u32 rules_alone = 4;
        constexpr win32::u32 not_inherited = 0x8000'0000;
        void* rules = nullptr;
        void* descriptor = nullptr;
        if (win32::get_security(other.handle_, of_a_file, rules_alone, nullptr, nullptr, &rules,
                                nullptr, &descriptor) != 0) {
            return true;  // the volume keeps none
        }
        const win32::u32 failure = win32::set_security(
            handle_, of_a_file, rules_alone | not_inherited, nullptr, nullptr, rules, nullptr);
        win32::free_local(descriptor);
        win32::set_last_error(failure);
        return failure == 0;
    }

    [[nodiscard]] bool try_lock() const noexcept {
        constexpr win32::u32 alone_without_waiting = 3;
        constexpr win32::u32 taken = 33;
        win32::position at{.offset = locked_byte};
        return win32::lock(handle_, alone_without_waiting, 0, 1, 0, &at) != 0 ||
               win32::last_error() != taken;
    }

    void unlock() const noexcept {
        win32::position at{.offset = locked_byte};
        win32::unlock(handle_, 0, 1, 0, &at);
    }

private:
    friend class private_folder;

    /// A lock bars others from its bytes, so this one is beyond any content.
    static constexpr std::uint64_t locked_byte = std::uint64_t{1} << 62U;

    file(const std::string& path, opening how, win32::u32 flags) noexcept
        : file{how == opening::unnamed
                   ? nullptr
                   : win32::open(win32::system_path(path.c_str()).data(), rights(how),
                                 win32::share_all, nullptr, creation(how), flags, nullptr)} {}

    static constexpr win32::u32 rights(opening how) noexcept {
        return win32::reading | (how != opening::read ? win32::writing : 0) |
               (how == opening::create_private ? win32::setting_rules : 0);
    }

    static constexpr win32::u32 creation(opening how) noexcept {
        switch (how) {
            case opening::read:
            case opening::existing: return win32::open_existing;
            case opening::create:
            case opening::create_private: return win32::create_new;
            default: return win32::open_always;
        }
    }

    static constexpr win32::u32 at_once(std::size_t bytes) noexcept {
        constexpr win32::u32 most = 1U << 30U;
        return bytes < most ? static_cast<win32::u32>(bytes) : most;
    }

    /// From steps of 100 ns since 1601.
    static constexpr file_time time_from(std::uint64_t steps) noexcept {
        return {static_cast<std::int64_t>(steps / 10'000'000) - 11'644'473'600,
                static_cast<std::int64_t>(steps % 10'000'000) * 100};
    }

    handle handle_ = nullptr;
};

inline std::optional<file_status> status_of(const std::string& path) noexcept {
    const file found{win32::open(win32::system_path(path.c_str()).data(), 0, win32::share_all,
                                 nullptr, win32::open_existing, win32::folders_too, nullptr)};
    return found ? found.status() : std::nullopt;
}

}  // namespace cudrive::inline v2::detail::os
