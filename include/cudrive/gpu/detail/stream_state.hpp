#pragma once

#include <cudrive/core/error.hpp>
#include <cudrive/driver/call_site.hpp>
#include <cudrive/driver/context_state.hpp>
#include <cudrive/driver/guards.hpp>
#include <cudrive/lifetime/fence.hpp>
#include <cudrive/lifetime/release_queue.hpp>
#include <cudrive/lifetime/shared_handle.hpp>

#include <cuda.h>

#include <atomic>
#include <memory>
#include <optional>
#include <source_location>
#include <string_view>
#include <system_error>
#include <utility>

namespace cudrive::inline v2::detail {

/// A stream that we own.
struct stream_state final : release_job {
    explicit stream_state(context_state& home) : context{&home} {
        release_queues::of(*home.device);
    }

    void dispose(owned_job self) noexcept {
        if (handle == nullptr) return;
        // The driver lets a busy stream be destroyed, but then nobody could tell when it is done.
        if (finished.use_count() > 1) last_work.emplace(*context, handle);
        release_queues::of(*context->device).releases.submit(std::move(self));
    }

    readiness poll() noexcept override { return last_work ? last_work->poll() : readiness::ready; }

    void release() override {
        finished->store(true);
        call_site{"destroying a stream", context->ordinal(), std::source_location::current()}.call(
            cu::StreamDestroy, handle);
    }

    context_state* context;
    CUstream handle = nullptr;
    /// Shared with the buffers used on the stream. Set once it is dropped and all its work is done.
    std::shared_ptr<std::atomic<bool>> finished = std::make_shared<std::atomic<bool>>(false);
    std::optional<fence> last_work;
};

/// Any stream, owned or borrowed. The handle is never null.
struct stream_ref {
    [[nodiscard]] bool same_as(const stream_ref& other) const noexcept {
        return handle == other.handle && context->handle() == other.context->handle();
    }

    CUstream handle;
    context_state* context;
    shared_handle<stream_state> owner;
    unsigned long long id = 0;  ///< the driver's, if the stream has an owner
};

/// One operation on a stream. For a real stream this costs no driver call.
class [[nodiscard]] stream_operation : public call_site {
public:
    stream_operation(const stream_ref& target, std::string_view action, std::source_location from)
        : call_site{target.context->status().require_callable(
              {action, target.context->ordinal(), from})},
          stream_{target.handle},
          current_{is_default_stream(stream_) ? target.context->handle() : nullptr, *this} {}

    void refuse_capture() const {
        if (is_capturing(stream_, *this)) {
            refuse(std::errc::operation_not_supported, "the stream is being captured into a graph");
        }
    }

private:
    CUstream stream_;
    context_guard current_;
};

}  // namespace cudrive::inline v2::detail
