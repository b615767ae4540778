#pragma once

#include <cudrive/batch/detail/own_code.hpp>
#include <cudrive/batch/detail/signal_board.hpp>
#include <cudrive/core/access.hpp>
#include <cudrive/core/error.hpp>
#include <cudrive/driver/driver_state.hpp>
#include <cudrive/driver/feature.hpp>
#include <cudrive/driver/operation.hpp>
#include <cudrive/gpu/context.hpp>
#include <cudrive/kernel/detail/kernel_state.hpp>
#include <cudrive/kernel/library.hpp>
#include <cudrive/lifetime/stream_table.hpp>

#include <cuda.h>

#include <atomic>
#include <chrono>
#include <exception>
#include <mutex>
#include <optional>
#include <source_location>
#include <string_view>

namespace cudrive::inline v2::detail {

/// The kernels of own_code.hpp, loaded in a primary context.
struct own_kernels {
    own_kernels(context_state& primary, signal_board& words, std::source_location where)
        : code{access::make<context>(primary), std::string_view{own_code()}, where},
          copy{code, primary, "cudrive_batch_copy", where},
          fill{code, primary, "cudrive_batch_fill", where},
          board{&words} {
        // Where the host cannot share managed memory with a running GPU, as under WSL, it takes a
        // call to the driver to hand that back, and even to be sure that the work starts.
        const int shares =
            attribute_of(primary.device->handle, CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS,
                         operation{primary, "reading an attribute", where});
        words_suffice = shares != 0 && fill.knows_parameters;
    }

    library code;
    kernel_state copy;
    kernel_state fill;
    signal_board* board;
    bool words_suffice = false;
};

/// Loads them once. Loading waits for running kernels, and holds up all launches meanwhile.
class own_kernel_loader final : public extension {
public:
    explicit own_kernel_loader(context_state& primary) noexcept : primary_{&primary} {}

    static own_kernel_loader& of(context_state& primary) {
        return primary.batch_kernels.get<own_kernel_loader>(primary);
    }

    /// Null until they are loaded.
    [[nodiscard]] const own_kernels* loaded() const noexcept {
        return ready_.load(std::memory_order_acquire);
    }

    void load(std::source_location where) {
        const std::scoped_lock lock{mutex_};
        load_once(where);
    }

    /// Loads them if the GPU is idle, which it asks ten times a second at most. Batches work
    /// without them, so it never waits for another thread, and a failure only puts it off.
    [[gnu::noinline]] const own_kernels* load_if_idle(std::source_location where) noexcept {
        const std::unique_lock lock{mutex_, std::try_to_lock};
        if (!lock || clock::now() < next_try_) return loaded();
        next_try_ = clock::now() + std::chrono::milliseconds{100};
        try {
            if (stream_table::of(*primary_).all_finished()) load_once(where);
        } catch (const std::exception&) {
            next_try_ += std::chrono::seconds{10};
        }
        return loaded();
    }

    // The board stays, since graphs give their words back to it.
    void outlive_reset() noexcept override {
        const std::scoped_lock lock{mutex_};
        ready_.store(nullptr);
        kernels_.reset();
    }

    void retire() noexcept override {
        board_.retire();
        if (kernels_) cu::LibraryUnload(kernels_->code.native());
    }

private:
    using clock = std::chrono::steady_clock;

    void load_once(std::source_location where) {
        if (kernels_) return;
        board_.allocate({*primary_, "preparing for batches", where});
        ready_.store(&kernels_.emplace(*primary_, board_, where), std::memory_order_release);
    }

    context_state* primary_;
    std::atomic<const own_kernels*> ready_{nullptr};
    std::mutex mutex_;
    clock::time_point next_try_;
    signal_board board_{*primary_};
    std::optional<own_kernels> kernels_;
};

}  // namespace cudrive::inline v2::detail
