#pragma once

#include <cudrive/async/awaitable.hpp>
#include <cudrive/async/detail/promise.hpp>
#include <cudrive/async/detail/suspension.hpp>
#include <cudrive/async/detail/thread_pool.hpp>
#include <cudrive/core/process.hpp>

#include <atomic>
#include <concepts>
#include <cstddef>
#include <exception>
#include <functional>
#include <optional>
#include <source_location>
#include <stop_token>
#include <type_traits>
#include <utility>

namespace cudrive::inline v2 {

namespace detail {

/// Work in steps has a `length`. Between steps it asks whether to give way, and if so returns, to
/// be called again later.
template <class Function>
concept stepwise = requires(Function& work) { work.run_steps(std::stop_token{}, {}); };

template <class Function>
std::size_t length_of(const Function& function) noexcept {
    if constexpr (stepwise<Function>) return function.length;
    return 0;
}

template <class Function>
auto call_with_stop(Function& function, const std::stop_token& stop,
                    const std::function<bool()>& give_way = {}) {
    if constexpr (stepwise<Function>) {
        return function.run_steps(stop, give_way);
    } else if constexpr (std::invocable<Function&, std::stop_token>) {
        return function(stop);
    } else {
        return function();
    }
}

/// `Pool` has a static `threads`, the most that its pool may have.
template <class Pool, class Function>
class offload_awaiter final : public suspension, pool_job {
    using result_type = decltype(call_with_stop(std::declval<Function&>(), {}));

public:
    offload_awaiter(Function function, wait_limits limits, std::source_location from)
        : suspension{std::move(limits), from},
          pool_job{length_of(function)},
          function_(std::move(function)) {}

    ~offload_awaiter() {
        leave();
        report_unseen(thrown_);
    }

    result_type await_resume() {
        conclude();
        if (thrown_) std::rethrow_exception(std::exchange(thrown_, nullptr));
        return static_cast<result_type>(std::move(*result_));
    }

private:
    void prepare() override { chosen_ = &thread_pool::instance<Pool::threads, Pool>(where()); }

    bool poll() override {
        if (pool_ == nullptr) (pool_ = chosen_)->submit(*this, where());
        return done_.load(std::memory_order_acquire);
    }

    // Once it has begun, it may be using the task's frame, and must be waited for.
    bool try_stop() noexcept override { return pool_ == nullptr || pool_->cancel(*this); }

    void detach() noexcept override {
        if (pool_ != nullptr) pool_->cancel_or_join(*this);
    }

    void execute() noexcept override {
        try {
            if constexpr (std::is_void_v<result_type>) {
                call_with_stop(function_, task_stop(), [this] { return pool_->give_way(*this); });
                result_.emplace();
            } else {
                result_.emplace(call_with_stop(function_, task_stop()));
            }
        } catch (...) {
            thrown_ = std::current_exception();
            again = false;
        }
    }

    void abandon() noexcept override {
        try {
            process::self().require_running(where());
        } catch (...) {
            thrown_ = std::current_exception();
        }
    }

    void executed() noexcept override {
        done_.store(true, std::memory_order_release);
        wake();
    }

    Function function_;
    thread_pool* chosen_ = nullptr;
    thread_pool* pool_ = nullptr;  // once it has been given the job
    std::optional<value_or_monostate<result_type>> result_;
    std::exception_ptr thrown_;
    std::atomic<bool> done_{false};
};

template <class Pool, class Function>
auto offload_to(Function function, std::source_location where) {
    return pending_wait<offload_awaiter<Pool, Function>, Function>{std::move(function), {}, where};
}

struct blocking_pool {
    static constexpr std::size_t threads = 64;
};

}  // namespace detail

/// Runs `function()`, or `function(stop_token)`, on one of up to 64 helper threads, and gives its
/// result back on the task's loop. A stop cancels it only until it begins. Destroying the task
/// blocks until it returns.
template <class Function>
    requires std::invocable<std::decay_t<Function>&> ||
             std::invocable<std::decay_t<Function>&, std::stop_token>
auto offload(Function&& function, std::source_location where = std::source_location::current()) {
    detail::check_awaited_callable<Function>();
    return detail::offload_to<detail::blocking_pool>(std::forward<Function>(function), where);
}

}  // namespace cudrive::inline v2
