#pragma once

#include <cudrive/async/background_loop.hpp>
#include <cudrive/async/detail/scheduler.hpp>
#include <cudrive/async/detail/work_queue.hpp>
#include <cudrive/async/run_loop.hpp>
#include <cudrive/core/access.hpp>
#include <cudrive/core/error.hpp>

#include <atomic>
#include <concepts>
#include <coroutine>
#include <exception>
#include <optional>
#include <source_location>
#include <stop_token>
#include <system_error>
#include <type_traits>
#include <utility>
#include <variant>

namespace cudrive::inline v2::detail {

/// What a coroutine passes on to all that it awaits.
struct environment {
    [[nodiscard]] scheduler& core() const noexcept { return access::state(*loop); }

    run_loop* loop = nullptr;
    std::stop_token stop;
};

/// `T`, or `std::monostate` for void.
template <class T>
using value_or_monostate = std::conditional_t<std::is_void_v<T>, std::monostate, T>;

class promise_base;

/// Hears of a task's end, on the thread where it ended. It may destroy the task.
class task_listener {
public:
    virtual void finished(promise_base& task) noexcept = 0;

protected:
    ~task_listener() = default;
};

/// What a task's promise holds, whatever its result. As work, it resumes its coroutine; or, if
/// that has ended, tells its listener again, who wanted to hear of it on another thread.
class promise_base : public work {
public:
    struct final_awaiter : std::suspend_always {
        template <class Promise>
        void await_suspend(std::coroutine_handle<Promise> self) const noexcept {
            promise_base& promise = self.promise();
            task_listener* listener = promise.listener_;  // the next line may free the frame
            promise.done_.store(true, std::memory_order_release);
            if (listener != nullptr) listener->finished(promise);
        }
    };

    static std::suspend_always initial_suspend() noexcept { return {}; }
    static final_awaiter final_suspend() noexcept { return {}; }
    void unhandled_exception() noexcept { failure = std::current_exception(); }

    /// Gives the task its loop and its listener. Follow with `run`, `dispatch` or `post`.
    promise_base& bind(environment given, task_listener* listener) noexcept {
        env = std::move(given);
        listener_ = listener;
        started_ = true;
        return *this;
    }

    void run() noexcept final { done() ? listener_->finished(*this) : coroutine_.resume(); }
    void post() noexcept { env.core().queue.post(*this); }

    void dispatch() noexcept {
        if (env.core().is_current()) {
            run();
        } else {
            post();
        }
    }

    [[nodiscard]] bool started() const noexcept { return started_; }
    [[nodiscard]] bool done() const noexcept { return done_.load(std::memory_order_acquire); }
    void destroy() noexcept { coroutine_.destroy(); }

    environment env;
    std::exception_ptr failure;

protected:
    ~promise_base() = default;

    void own(std::coroutine_handle<> self) noexcept { coroutine_ = self; }

private:
    std::coroutine_handle<> coroutine_;
    task_listener* listener_ = nullptr;
    std::atomic<bool> done_{false};
    bool started_ = false;
};

template <class T>
class promise_of : public promise_base {
public:
    template <class From = T>
        requires std::convertible_to<From, T>
    void return_value(From&& from) {
        value_.emplace(std::forward<From>(from));
    }

    T take(std::source_location where = std::source_location::current()) {
        if (failure) std::rethrow_exception(failure);
        if (!value_ || std::exchange(taken_, true)) {
            refuse(std::errc::invalid_argument, where, "the task's result has been taken already");
        }
        return std::move(*value_);
    }

protected:
    ~promise_of() = default;

private:
    std::optional<T> value_;
    bool taken_ = false;
};

template <>
class promise_of<void> : public promise_base {
public:
    void return_void() noexcept {}  // nvcc 13.0 crashes on a static one

    std::monostate take(std::source_location /*where*/ = {}) {
        if (failure) std::rethrow_exception(failure);
        return {};
    }

protected:
    ~promise_of() = default;
};

/// Our tasks carry their environment; all other coroutines get the background loop.
template <class Promise>
environment environment_of([[maybe_unused]] std::coroutine_handle<Promise> coroutine) {
    if constexpr (std::derived_from<Promise, promise_base>) {
        return coroutine.promise().env;
    } else {
        return {&background_loop(), {}};
    }
}

/// `co_await` this for the calling coroutine's environment, without suspending.
class [[nodiscard]] get_environment : public std::suspend_always {
public:
    template <class Promise>
    bool await_suspend(std::coroutine_handle<Promise> caller) {
        found_ = environment_of(caller);
        return false;
    }

    environment await_resume() noexcept { return std::move(found_); }

private:
    environment found_;
};

}  // namespace cudrive::inline v2::detail
