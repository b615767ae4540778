#pragma once

#include <cudrive/async/awaitable.hpp>
#include <cudrive/async/detail/promise.hpp>
#include <cudrive/async/detail/scheduler.hpp>
#include <cudrive/async/detail/work_queue.hpp>
#include <cudrive/async/run_loop.hpp>
#include <cudrive/async/task.hpp>
#include <cudrive/core/access.hpp>

#include <source_location>
#include <stop_token>
#include <utility>

namespace cudrive::inline v2 {

namespace detail {

/// Tells a loop that a task has ended, on whichever thread it did.
struct finish_line final : task_listener, work {
    explicit finish_line(scheduler& home) noexcept : loop{&home} {}

    void finished(promise_base& /*task*/) noexcept override { loop->queue.post(*this); }
    void run() noexcept override { crossed = true; }

    scheduler* loop;
    bool crossed = false;
};

}  // namespace detail

/// Runs `loop` on this thread until `source` is done, and gives its result.
template <awaitable A>
await_result_t<A> sync_wait(run_loop& loop, A source, std::stop_token stop = {},
                            std::source_location where = std::source_location::current()) {
    detail::scheduler& core = detail::access::state(loop);
    const detail::scheduler::turn turn{core, where};
    detail::finish_line line{core};
    auto job = detail::as_task(std::move(source));
    detail::unstarted(job, where).bind({&loop, std::move(stop)}, &line).run();
    turn.run_until(line.crossed);
    return job.result(where);
}

/// The same on a loop of its own: the way from ordinary code into tasks.
template <awaitable A>
await_result_t<A> sync_wait(A source, std::stop_token stop = {},
                            std::source_location where = std::source_location::current()) {
    run_loop loop;
    return sync_wait(loop, std::move(source), std::move(stop), where);
}

}  // namespace cudrive::inline v2
