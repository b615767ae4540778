#pragma once

#include <cudrive/driver/device_state.hpp>
#include <cudrive/io/detail/cufile_calls.hpp>
#include <cudrive/io/detail/os_file.hpp>
#include <cudrive/io/file_options.hpp>
#include <cudrive/lifetime/resource.hpp>

#include <mutex>
#include <source_location>
#include <string>
#include <string_view>
#include <utility>

namespace cudrive::inline v2::detail {

/// Why a policy does not even try cuFile; empty if it does.
inline std::string_view why_cufile_is_not_tried(io::cufile_policy policy) noexcept {
    if (policy == io::cufile_policy::never) return "the file's cufile_policy is 'never'";
    if (policy == io::cufile_policy::automatic && !has_nvidia_fs()) {
        return "the nvidia-fs kernel module is not loaded, so cuFile would stage the data too";
    }
    return {};
}

/// What the copies of an `io::file` and its transfers share.
class file_state final : public resource {
public:
    file_state(std::string path, io::file_options chosen, std::source_location where)
        : os{std::move(path), chosen.mode, where},
          options{chosen},
          why_not_cufile{why_cufile_is_not_tried(chosen.cufile)} {}

    void release() override {
        if (handle_ != nullptr) cufile::HandleDeregister(handle_);
        os.close();
    }

    /// Shows the file to cuFile the first time; zero, or why cuFile refused it then.
    int register_once(device_state& device) {
        release_queue::of(device);  // first, since it can throw
        std::call_once(registering_, [&]() noexcept {
            cufile::description file{.descriptor = os.descriptor()};
            void* made = nullptr;
            refusal_ = cufile::HandleRegister(&made, &file).code;
            if (refusal_ != 0) return;
            handle_ = made;
            // cuFile may wait for the GPU, and is off limits in callbacks, forks and exits.
            release_on(device, release_mode::slow);
        });
        return refusal_;
    }

    /// cuFile's name for the file, once it has taken it.
    [[nodiscard]] void* handle() const noexcept { return handle_; }

    os_file os;
    const io::file_options options;
    const std::string_view why_not_cufile;

private:
    std::once_flag registering_;
    int refusal_ = 0;
    void* handle_ = nullptr;
};

}  // namespace cudrive::inline v2::detail
