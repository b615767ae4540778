/// Awaiting room in a stream.
#pragma once

#include <cudrive/async/detail/gpu_wait.hpp>
#include <cudrive/core/access.hpp>
#include <cudrive/core/observer.hpp>
#include <cudrive/core/separate.hpp>
#include <cudrive/gpu/stream.hpp>
#include <cudrive/lifetime/queue_depth.hpp>
#include <cudrive/lifetime/stream_operation.hpp>
#include <cudrive/lifetime/timeline.hpp>

#include <cstdint>
#include <string_view>
#include <system_error>

namespace cudrive::inline v2 {

namespace detail {

class stream_state;

/// Waits take turns, so that small ones cannot starve a large one. Only the first polls.
class [[nodiscard]] room_awaiter final : public gpu_wait, observer {
public:
    explicit room_awaiter(const stream_room& wanted) noexcept
        : gpu_wait{{}, access::state(wanted).where},
          owner_{access::state(wanted).in},
          weight_{access::state(wanted).weight} {}

    ~room_awaiter() { leave(); }

    void await_resume() const { conclude(); }

private:
    static constexpr std::string_view doing = "awaiting room in a stream";

    CUDRIVE_INLINE void prepare() override;

    CUDRIVE_INLINE bool poll() override;

    CUDRIVE_INLINE bool reached() override;

    CUDRIVE_INLINE void detach() noexcept override;

    void resume() noexcept override { run(); }
    void changed() noexcept override { wake(); }
    [[nodiscard]] stream_state& stream() const noexcept;

    [[nodiscard]] timeline& line() const noexcept;

    ref<counted> owner_;
    queue_depth::weight weight_;
    bool capturing_ = false;
};

}  // namespace detail

/// Awaits what `stream::room` gives. Throws if the GPU fails meanwhile, or `cancelled` if the task
/// is stopped.
inline detail::room_awaiter operator co_await(const stream_room& wanted) {
    return detail::room_awaiter{wanted};
}

}  // namespace cudrive::inline v2

#if CUDRIVE_DEFINITIONS

#include <cudrive/gpu/detail/stream_state.hpp>

namespace cudrive::inline v2::detail {

CUDRIVE_INLINE void room_awaiter::prepare() {
    const stream_operation op{line(), doing, where()};
    if (line().per_thread()) {
        op.refuse(std::errc::invalid_argument, "each thread has its own per-thread stream");
    }
    capturing_ = op.capturing();
    status = &op.context().status();
}

CUDRIVE_INLINE bool room_awaiter::poll() {
    if (settled() || capturing_) return true;
    if (watched() || !stream().waiting_for_room.join(*this)) return false;
    if (ask()) return true;
    watch_at({{reinterpret_cast<std::uintptr_t>(&line()), {}}});
    return false;
}

CUDRIVE_INLINE bool room_awaiter::reached() {
    const call_site site = line().site(doing, where());
    return line().has_room(weight_, site);
}

CUDRIVE_INLINE void room_awaiter::detach() noexcept {
    stream().waiting_for_room.leave(*this);
    gpu_wait::detach();
}

CUDRIVE_OUT_OF_LINE stream_state& room_awaiter::stream() const noexcept {
    return static_cast<stream_state&>(*owner_);
}

CUDRIVE_OUT_OF_LINE timeline& room_awaiter::line() const noexcept {
    return *stream().line;
}

}  // namespace cudrive::inline v2::detail

#endif
