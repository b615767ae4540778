#pragma once

#include <cudrive/async/sync_wait.hpp>
#include <cudrive/async/task.hpp>
#include <cudrive/async/wait.hpp>
#include <cudrive/core/error.hpp>
#include <cudrive/core/scope_guard.hpp>
#include <cudrive/driver/call_site.hpp>
#include <cudrive/gpu/stream.hpp>
#include <cudrive/io/detail/file_state.hpp>
#include <cudrive/io/detail/file_transfer.hpp>
#include <cudrive/io/detail/transfer_plan.hpp>
#include <cudrive/io/file_options.hpp>
#include <cudrive/lifetime/counted.hpp>
#include <cudrive/memory/memory_concepts.hpp>

#include <cstdint>
#include <memory>
#include <source_location>
#include <string>
#include <utility>

namespace cudrive::inline v2::io {

/// Which way a read or a write went.
struct file_route {
    bool used_cufile = false;  ///< or else it was staged through pinned memory
    std::string why_staged{};  ///< for a person to read; empty if it used cuFile
};

/// A file to read into GPU memory and to write from it. Copies share it, and any threads may use
/// it at once. It is closed after its last copy and transfer, or by `close`.
///
/// With `file_mode::replace`, the old file stays whole until then. Dropping the last copy puts the
/// new one in its place only if every write succeeded, and not while an exception unwinds.
class file {
public:
    /// Opens a regular file or a device, on this thread. It needs no GPU yet.
    explicit file(std::string path, file_options options = {},
                  std::source_location where = std::source_location::current())
        : owner_{std::make_shared<detail::owning_ref<detail::file_state>>(
              detail::make_ref<detail::file_state>(std::move(path), options, where))},
          state_{owner_->get()} {}

    /// Moving one copies it.
    file(const file&) = default;
    file& operator=(const file&) = default;
    ~file() = default;

    /// Fills `to` from `offset` bytes into the file, after the work that is in `on` when it is
    /// awaited, and ends when the data is there. Throws if the file is too short. The task keeps
    /// the memory; if it fails or is stopped, part may have been read.
    template <gpu_memory To>
        requires copyable_to<To, To>
    task<file_route> read(const stream& on, To&& to, std::uint64_t offset = 0,
                          std::source_location where = std::source_location::current()) const {
        return start(on, to, offset, true, where);
    }

    /// Writes all of `from` at `offset` in the same way, and extends the file if need be. It ends
    /// when the system has the data, which may be before the disk has.
    template <gpu_memory From>
    task<file_route> write(const stream& on, From&& from, std::uint64_t offset = 0,
                           std::source_location where = std::source_location::current()) const {
        const detail::scope_fail refused{[this] { state_->spoil(); }};
        return start(on, from, offset, false, where);
    }

    /// `read`, for ordinary code: it blocks this thread until that ends.
    template <gpu_memory To>
        requires copyable_to<To, To>
    file_route read_blocking(const stream& on, To&& to, std::uint64_t offset = 0,
                             std::source_location where = std::source_location::current()) const {
        return sync_wait(read(on, to, offset, where), {}, where);
    }

    /// `write`, for ordinary code.
    template <gpu_memory From>
    file_route write_blocking(const stream& on, From&& from, std::uint64_t offset = 0,
                              std::source_location where = std::source_location::current()) const {
        return sync_wait(write(on, from, offset, where), {}, where);
    }

    /// Closes it for all its copies, and throws if that fails. With `file_mode::replace` it blocks
    /// until the disk has the new file and that has taken the old one's place; if a write has
    /// failed and was not made again, it throws and the old one stays. No read or write may be
    /// pending.
    void close(std::source_location where = std::source_location::current()) const {
        state_->close(where);
    }

    /// Its length in bytes now; 0 for a device.
    [[nodiscard]] std::uint64_t size(
        std::source_location where = std::source_location::current()) const {
        return state_->size(where);
    }

    /// The name that it was opened by.
    [[nodiscard]] const std::string& path() const noexcept { return state_->os.path(); }

    /// The file descriptor, for `fsync` and the like; on Windows, the `HANDLE`.
    [[nodiscard]] auto native() const noexcept { return state_->os.descriptor(); }

private:
    template <class Memory>
    task<file_route> start(const stream& on, Memory& memory, std::uint64_t offset, bool reading,
                           std::source_location where) const {
        const detail::call_site site{reading ? "reading a file" : "writing a file",
                                     on.device().ordinal(), where};
        detail::transfer_plan planned = detail::plan_transfer(on, memory, offset, reading, site);
        detail::file_transfer{*state_, planned}.check();
        detail::file_state::use opened{detail::ref{state_}, !reading, offset, planned.bytes, where};
        return run(on, std::move(opened), std::move(planned));
    }

    template <class = void>
    static task<file_route> run(stream on, detail::file_state::use given,
                                detail::transfer_plan planned) {
        detail::file_state::use opened = std::move(given);  // so that it ends with the transfer
        const detail::running_transfer running{on, std::move(planned)};
        const detail::file_transfer transfer{*opened, running.plan};
        co_await cudrive::wait(on, deadline{}, {}, running.plan.where);
        co_await transfer.check_length();

        file_route route{.why_staged = std::string{opened->why_not_cufile}};
        if (route.why_staged.empty()) {
            try {
                co_await transfer.through_cufile();
                route.used_cufile = true;
            } catch (const error& failure) {
                const bool required = opened->options.cufile == cufile_policy::require;
                if (required || !failure.function().starts_with("cuFile")) throw;
                route.why_staged = failure.what();
            }
        }
        // From the start, whatever cuFile has done. If the file is at fault, this fails too.
        if (!route.used_cufile) co_await transfer.staged();
        opened.succeeded = true;
        co_return route;
    }

    std::shared_ptr<detail::owning_ref<detail::file_state>> owner_;
    detail::file_state* state_;
};

}  // namespace cudrive::inline v2::io
