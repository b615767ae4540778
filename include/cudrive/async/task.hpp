#pragma once

#include <cudrive/async/detail/join_point.hpp>
#include <cudrive/async/detail/promise.hpp>
#include <cudrive/async/run_loop.hpp>
#include <cudrive/core/access.hpp>
#include <cudrive/core/error.hpp>

#include <coroutine>
#include <memory>
#include <source_location>
#include <stop_token>
#include <system_error>
#include <type_traits>
#include <utility>

namespace cudrive::inline v2 {

namespace detail {

/// The promise of a task that is about to be started. Throws if it cannot be.
template <class Task>
auto& unstarted(Task& job, std::source_location where = std::source_location::current()) {
    auto* promise = access::state(job);
    if (promise == nullptr || promise->started()) {
        refuse(std::errc::invalid_argument, where, "the task is empty, or has been started before");
    }
    return *promise;
}

}  // namespace detail

/// A coroutine that starts when it is awaited, once, and takes its loop and stop token from whoever
/// awaits it. While suspended it may be destroyed on its loop's thread; its GPU work goes on.
template <class T = void>
class [[nodiscard]] task {
    static_assert(!std::is_reference_v<T>, "cudrive: a task returns a value, not a reference");

public:
    using value_type = T;  ///< what awaiting it gives

    /// For the compiler.
    struct promise_type final : detail::promise_of<T> {
        /// Declared, so that it is never made from the coroutine's arguments.
        promise_type() = default;

        /// The task that owns the coroutine.
        task get_return_object() noexcept {
            this->own(std::coroutine_handle<promise_type>::from_promise(*this));
            return task{*this};
        }
    };

    /// An empty task, as a moved-from one is.
    task() = default;

    task(task&& other) noexcept : state_{std::exchange(other.state_, nullptr)} {}

    task& operator=(task other) noexcept {
        std::swap(state_, other.state_);
        return *this;
    }

    ~task() {
        if (state_ != nullptr) state_->destroy();
    }

    /// Runs it to its end, and gives its result or rethrows its exception.
    auto operator co_await() { return awaiter{detail::unstarted(*this)}; }

    /// Posts it to `loop`, from any thread, for a program that runs or polls that loop itself.
    void start(run_loop& loop, std::stop_token stop = {},
               std::source_location where = std::source_location::current()) {
        detail::unstarted(*this, where).bind({&loop, std::move(stop)}, nullptr).post();
    }

    /// Whether it has ended. Any thread may ask.
    [[nodiscard]] bool done() const noexcept { return state_ != nullptr && state_->done(); }

    /// Moves out the result of a task that is `done()`, once, or rethrows its exception.
    T result(std::source_location where = std::source_location::current()) {
        if (!done())
            detail::refuse(std::errc::operation_in_progress, where, "the task is not done");
        return static_cast<T>(state_->take(where));
    }

private:
    friend detail::access;

    class awaiter : public std::suspend_always {
    public:
        explicit awaiter(promise_type& child) noexcept : child_{&child} {}

        template <class Promise>
        bool await_suspend(std::coroutine_handle<Promise> parent) {
            const detail::environment env = detail::environment_of(parent, link_);
            join_.start(*child_, env);
            return join_.suspend(parent, env.core());
        }

        T await_resume() { return static_cast<T>(child_->take()); }

    private:
        promise_type* child_;
        detail::join_point join_;
        std::unique_ptr<detail::stop_link> link_;
    };

    explicit task(promise_type& promise) noexcept : state_{&promise} {}

    promise_type* state_ = nullptr;
};

}  // namespace cudrive::inline v2
