#pragma once

#include <cudrive/async/detail/gpu_wait.hpp>
#include <cudrive/async/wait.hpp>
#include <cudrive/async/wait_status.hpp>
#include <cudrive/batch/detail/completion.hpp>
#include <cudrive/core/access.hpp>
#include <cudrive/core/with_location.hpp>
#include <cudrive/driver/operation.hpp>
#include <cudrive/lifetime/held_work.hpp>

#include <chrono>
#include <coroutine>
#include <source_location>
#include <string_view>
#include <system_error>
#include <thread>
#include <type_traits>
#include <utility>

namespace cudrive::inline v2 {

namespace detail {

struct batch_end {
    /// Throws unless there is work to ask about.
    [[nodiscard]] call_site begin(std::string_view doing, std::source_location where) const {
        const call_site site{doing, context->ordinal(), where};
        context->status().require_driver(site);
        if (!done) {
            site.refuse(std::errc::operation_not_supported, "its work was captured into a graph");
        }
        submit_own_batches();
        return site;
    }

    /// Needs relaxed capture mode.
    [[nodiscard]] bool reached(event_query& asking, std::chrono::steady_clock::time_point now,
                               const call_site& site) const {
        if (!done.reached(asking, site)) {
            done.throw_if_failed(*context, now, site);
            return false;
        }
        if (may_print) context->flush_printing(site);
        return true;
    }

    context_state* context;
    bool may_print;
    completion done;
};

}  // namespace detail

/// The work of one batch, and what came before it in its stream. It can be awaited any number of
/// times, copied, or ignored; any thread may use it.
class queued_batch {
public:
    /// Whether the work is done. Throws if the GPU has failed.
    [[nodiscard]] bool query(std::source_location where = std::source_location::current()) const {
        const detail::call_site site = state_.begin("querying a batch", where);
        state_.context->status().require_context(site);
        const detail::relaxed_capture relaxed;
        detail::event_query asking;
        const bool done = state_.reached(asking, std::chrono::steady_clock::now(), site);
        if (done) state_.done.end.reached();
        return done;
    }

    /// Blocks this thread until the work is done. In a task, `co_await` the batch instead.
    void synchronize(std::source_location where = std::source_location::current()) const {
        while (!query(where)) std::this_thread::yield();
    }

private:
    friend detail::access;

    queued_batch(const detail::timeline& line, detail::completion done) noexcept
        : state_{&line.context(), line.may_print(), std::move(done)} {}

    detail::batch_end state_;
};

namespace detail {

template <class Result>
class [[nodiscard]] batch_awaiter final : public gpu_wait {
public:
    batch_awaiter(const queued_batch& target, wait_limits limits,
                  std::source_location from) noexcept
        : gpu_wait{std::move(limits), from}, work_{access::state(target)} {}

    [[gnu::flatten]] ~batch_awaiter() { leave(); }

    template <class Promise>
    [[gnu::flatten]] bool await_suspend(std::coroutine_handle<Promise> caller) {
        return suspension::await_suspend(caller);
    }

    Result await_resume() const {
        const wait_status ending = conclude();
        if (ending == wait_status::done) work_.done.end.reached();
        return static_cast<Result>(ending);
    }

private:
    static constexpr std::string_view doing = "awaiting a batch";

    void prepare() override {
        (void)work_.begin(doing, where());
        status = &work_.context->status();
    }

    bool poll() override {
        if (settled() || watched()) return settled();
        // The work has usually just been queued, so only a wait that could time out asks at once.
        if (!std::is_void_v<Result> && ask()) return true;
        watch_at(work_.done.place());
        return false;
    }

    bool reached() override {
        const call_site site{doing, work_.context->ordinal(), where()};
        return work_.reached(query_, loop().step_began, site);
    }

    [[gnu::flatten]] void resume() noexcept override { run(); }

    batch_end work_;
    event_query query_;
};

template <>
struct awaiter_for<queued_batch> : std::true_type {
    template <class Result>
    using awaiter = batch_awaiter<Result>;
};

}  // namespace detail

/// Awaits a batch's work, and nothing that was queued after it. Throws if the GPU fails, if the
/// batch was captured, or `cancelled` if the task is stopped.
inline detail::batch_awaiter<void> operator co_await(detail::with_location<queued_batch> awaited) {
    return {*awaited.object, {}, awaited.where};
}

}  // namespace cudrive::inline v2
