#pragma once

#include <cudrive/async/offload.hpp>
#include <cudrive/async/task.hpp>
#include <cudrive/async/wait.hpp>
#include <cudrive/core/access.hpp>
#include <cudrive/core/error.hpp>
#include <cudrive/core/os/path.hpp>
#include <cudrive/driver/operation.hpp>
#include <cudrive/gpu/stream.hpp>
#include <cudrive/io/cufile_category.hpp>
#include <cudrive/io/detail/cufile_calls.hpp>
#include <cudrive/io/detail/file_state.hpp>
#include <cudrive/io/detail/os_file.hpp>
#include <cudrive/io/detail/pieces.hpp>
#include <cudrive/io/detail/staged_copy.hpp>
#include <cudrive/io/detail/transfer_plan.hpp>
#include <cudrive/io/file_options.hpp>

#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>
#include <system_error>

namespace cudrive::inline v2::detail {

/// One read or write of a file, and the two ways to carry it out. It must outlive its tasks.
class file_transfer {
public:
    file_transfer(file_state& file, const transfer_plan& plan) noexcept
        : file_{&file}, plan_{plan} {}

    /// Refuses what is wrong whatever the file holds.
    void check() const {
        if (!reading() && file_->options.mode == io::file_mode::read) {
            refuse(std::errc::bad_file_descriptor, "it was opened with file_mode::read");
        }
        if (plan_.bytes > os_file::max_size ||
            plan_.file_offset > os_file::max_size - plan_.bytes) {
            refuse(std::errc::value_too_large, extent(), " go beyond the largest possible file");
        }
    }

    /// Refuses a read that would come up short, before it changes any memory.
    template <class = void>
    task<> check_length() const {
        if (!reading() || plan_.bytes == 0) co_return;
        const auto ask = [this] { return file_->os.size(plan_.where); };
        const std::optional<std::uint64_t> size =
            co_await offload_to<staging_pool>(ask, plan_.where);
        if (size && *size < plan_.file_offset + plan_.bytes) fail_short(*size);
    }

    template <class = void>
    task<> staged() const {
        const host_half host = [this](std::byte* block, piece whole) {
            move_all(whole, [&](piece rest) {
                return file_->os.move_some(reading(), block + (rest.offset - whole.offset),
                                           rest.bytes, plan_.file_offset + rest.offset,
                                           plan_.where);
            });
        };
        co_await staged_copy(plan_, host);
    }

    /// The errors that are cuFile's have one of its functions as their `function()`.
    template <class = void>
    task<> through_cufile() const {
        // cuFile works in the current context, and allocates and synchronises there.
        const auto prepare = [this] {
            const operation op = plan_.begin();
            check(cufile::DriverOpen, cufile::open_driver());
            check(cufile::HandleRegister, file_->register_once(*access::state(plan_.home)->device));
        };
        const auto work = [this](const piece_source& deal) {
            const operation op = plan_.begin();
            const auto lane = plan_.revocable() ? std::make_unique<stream>(plan_.home) : nullptr;
            while (const std::optional<piece> next = deal()) {
                const auto move = [&](const call_site& /*site*/) {
                    move_all(*next, [this](piece rest) {
                        return reading() ? call(cufile::Read, rest) : call(cufile::Write, rest);
                    });
                };
                lane ? plan_.move_on(*lane, move) : move(op);
            }
        };
        co_await offload_to<staging_pool>(prepare, plan_.where);
        co_await share_out(plan_, work);
    }

private:
    [[nodiscard]] bool reading() const noexcept { return plan_.uploading; }

    // Both the system and cuFile may move less than they are asked to.
    template <class MoveSome>
    void move_all(piece rest, MoveSome move_some) const {
        while (rest.bytes != 0) {
            const std::size_t moved = move_some(rest);
            if (moved == 0) fail_short(plan_.file_offset + rest.offset);
            rest = {rest.offset + moved, rest.bytes - moved};
        }
    }

    template <class Function>
    [[nodiscard]] std::size_t call(const Function& function, piece part) const {
        errno = 0;
        // The base stays the same, since that is how cuFile knows memory registered with it.
        const long result = function(file_->handle(), plan_.on_device, part.bytes,
                                     static_cast<long>(plan_.file_offset + part.offset),
                                     static_cast<long>(part.offset));
        if (result == -1) fail(function, os::last_error());
        if (result < 0) check(function, static_cast<int>(-result));
        return static_cast<std::size_t>(result);
    }

    void check(const api::entry_point_base& function, int code) const {
        if (code != 0) fail(function, {code, io::cufile_category()});
    }

    [[noreturn, gnu::cold]] void fail(const api::entry_point_base& function,
                                      std::error_code code) const {
        const bool bound = function.available();
        const std::string why = bound ? concat(function.name(), " failed: ", code.message())
                                      : function.why_unavailable();
        throw error{bound ? code : function.failure(), cannot() + why, plan_.where,
                    function.name()};
    }

    [[noreturn, gnu::cold]] void fail_short(std::uint64_t end) const {
        refuse(reading() ? std::errc::result_out_of_range : std::errc::no_space_on_device, extent(),
               " go beyond its end: there is nothing at offset ", end);
    }

    template <class... Parts>
    [[noreturn, gnu::cold]] void refuse(std::errc why, const Parts&... parts) const {
        detail::refuse(why, plan_.where, cannot(), parts...);
    }

    [[nodiscard]] std::string cannot() const {
        return file_->os.cannot(reading() ? "read" : "write");
    }

    [[nodiscard]] std::string extent() const {
        return concat(plan_.bytes, " bytes from offset ", plan_.file_offset);
    }

    file_state* file_;
    const transfer_plan& plan_;
};

}  // namespace cudrive::inline v2::detail
