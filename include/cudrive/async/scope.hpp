#pragma once

#include <cudrive/async/awaitable.hpp>
#include <cudrive/async/detail/child_stop.hpp>
#include <cudrive/async/detail/join_point.hpp>
#include <cudrive/async/detail/promise.hpp>
#include <cudrive/async/task.hpp>
#include <cudrive/core/error_handler.hpp>
#include <cudrive/core/immovable.hpp>
#include <cudrive/core/intrusive_list.hpp>

#include <concepts>
#include <exception>
#include <mutex>
#include <source_location>
#include <stop_token>
#include <type_traits>
#include <utility>

namespace cudrive::inline v2 {

/// Spawns tasks that `with_scope` then joins. Its body and those tasks may use it, on any thread.
class scope : detail::immovable {
public:
    /// Posts `job` to the scope's loop. Its frame is freed when it ends.
    void spawn(task<> job, std::source_location where = std::source_location::current()) {
        detail::promise_base& promise = detail::unstarted(job, where);
        auto* added = new child{*this, std::move(job)};
        {
            const std::scoped_lock lock{mutex_};
            children_.push_back(*added);
        }
        join_.expect();
        promise.bind(stop_.env(), added).post();
    }

    /// Asks the body and all the tasks to stop. The `cancelled` that this causes in the tasks is
    /// not an error.
    void request_stop() noexcept { stop_.request(); }

    /// The token that they all see.
    [[nodiscard]] std::stop_token get_stop_token() const noexcept { return stop_.env().stop; }

    /// Tasks are left only if the task that awaits the scope is itself destroyed while suspended.
    ~scope() {
        while (const child* left = children_.pop_front()) delete left;
    }

private:
    struct child final : detail::list_hook<child>, detail::task_listener {
        child(scope& parent, task<> spawned) noexcept : owner{&parent}, job{std::move(spawned)} {}

        void finished(detail::promise_base& ended) noexcept override {
            scope& parent = *owner;
            parent.note(ended.failure);
            {
                const std::scoped_lock lock{parent.mutex_};
                unlink();
            }
            delete this;
            parent.join_.arrive();
        }

        scope* owner;
        task<> job;
    };

    struct body_listener final : detail::task_listener {
        explicit body_listener(scope& parent) noexcept : owner{&parent} {}

        void finished(detail::promise_base& ended) noexcept override {
            owner->note(ended.failure);
            owner->join_.arrive();
        }

        scope* owner;
    };

    template <class Body>
    using body_task = std::invoke_result_t<Body&, scope&>;

    template <class Body>
    friend auto with_scope(Body&& body);

    explicit scope(const detail::environment& parent) : stop_{parent}, outer_{parent.stop} {}

    template <class Body>
    static body_task<Body> run(Body body) {
        const detail::environment env = co_await detail::get_environment{};
        scope self{env};
        body_task<Body> job = body(self);
        body_listener listener{self};
        detail::promise_base& promise = detail::unstarted(job);
        self.join_.expect();
        promise.bind(self.stop_.env(), &listener).dispatch();
        co_await self.join_.joined();
        if (self.failure_) std::rethrow_exception(self.failure_);
        co_return job.result();
    }

    // Keeps the first real failure, or else a cancellation that came from outside.
    void note(const std::exception_ptr& failure) noexcept {
        if (!failure) return;
        const bool real = !detail::is_cancellation(failure);
        if (!real && stop_.env().stop.stop_requested() && !outer_.stop_requested()) return;
        bool surplus = false;
        {
            const std::scoped_lock lock{mutex_};
            surplus = failed_;
            if (!failed_) failure_ = failure;
            failed_ |= real;
        }
        if (real && surplus) detail::report(failure);
        request_stop();
    }

    detail::child_stop stop_;
    std::stop_token outer_;
    detail::join_point join_;
    std::mutex mutex_;
    detail::intrusive_list<child> children_;
    std::exception_ptr failure_;
    bool failed_ = false;
};

/// Runs `body(scope&)`, a task, and then waits for all that was spawned; gives the body's result.
/// The first exception in any of them stops the rest, and is rethrown once they have ended. The
/// body's own locals end before that, so spawned tasks must not refer to them.
template <class Body>
auto with_scope(Body&& body) {
    if constexpr (detail::makes_task<std::decay_t<Body>&, scope&>) {
        detail::check_awaited_callable<Body>();
        return scope::run<std::decay_t<Body>>(std::forward<Body>(body));
    } else {
        static_assert(detail::makes_task<std::decay_t<Body>&, scope&>,
                      "cudrive: with_scope takes a callable of the form task<T>(scope&)");
    }
}

}  // namespace cudrive::inline v2
