#pragma once

#include <cudrive/async/deadline.hpp>
#include <cudrive/async/detail/promise.hpp>
#include <cudrive/async/detail/scheduler.hpp>
#include <cudrive/async/detail/timer.hpp>
#include <cudrive/async/detail/work_queue.hpp>
#include <cudrive/async/wait_status.hpp>
#include <cudrive/core/error.hpp>
#include <cudrive/core/process.hpp>
#include <cudrive/driver/task_frame.hpp>
#include <cudrive/lifetime/held_work.hpp>

#include <chrono>
#include <coroutine>
#include <exception>
#include <memory>
#include <optional>
#include <source_location>
#include <stop_token>
#include <type_traits>
#include <utility>

namespace cudrive::inline v2::detail {

/// What can end a wait early, besides its task's own stop token.
struct wait_limits {
    deadline until;
    std::stop_token stop;
};

/// The one mechanism behind every wait. Whatever might end it (the GPU, a timer, a stop request, a
/// sender) only wakes it. The loop's thread then looks at how things stand and decides, so however
/// those race, the coroutine resumes exactly once.
///
/// A derived class says what is waited for, and calls `leave()` in its destructor.
class suspension : work, active_wait, timer {
public:
    static bool await_ready() noexcept { return false; }

    template <class Promise>
    bool await_suspend(std::coroutine_handle<Promise> caller) {
        coroutine_ = caller;
        env_ = environment_of(caller, link_);
        if (stop_requested()) return false;
        if (marks().batch != nullptr) submit_own_batches();
        prepare();
        if (loop().is_current()) {
            if (loop().shortcuts_left > 0) {
                if (!advance()) return true;
                --loop().shortcuts_left;
                return false;
            }
            loop().active_waits.push_back(*this);
            arm();
        }
        wake();  // from here on, the coroutine may be running on the loop's thread
        return true;
    }

    /// Has the loop look again. Any thread may call it, until `detach` returns.
    void wake() noexcept { loop().queue.post(*this); }

protected:
    suspension(wait_limits limits, std::source_location where) noexcept
        : timer{limits.until.time()}, own_stop_{std::move(limits.stop)}, where_{where} {}

    ~suspension() = default;

    /// Runs once, on the awaiting thread. What it throws, the `co_await` throws at once.
    virtual void prepare() {}

    /// On the loop's thread: whether the wait is over. If not, it arranges for a `wake`.
    virtual bool poll() = 0;

    /// On the loop's thread: undoes that arrangement, if there is one.
    virtual void detach() noexcept {}

    /// Whether the wait gives way to a stop request now.
    virtual bool try_stop() noexcept { return true; }

    /// On the loop's thread: looks now, and resumes the coroutine if the wait is over.
    void run() noexcept final {
        if (!advance()) return;
        if (loop().freezes_at_exit && !process::self().running()) {
            loop().active_waits.push_back(*this);  // or a leak checker would report its coroutine
        } else {
            task_frame::resume(coroutine_, env_.context);
        }
    }

    void leave() noexcept final {
        if (!list_hook<active_wait>::linked()) return;
        list_hook<active_wait>::unlink();
        // Each of these returns only when no thread of its own can still be in wake().
        if (on_stop_) ignore_stops();
        detach();
        timer::leave_heap();
        withdraw();
    }

    [[nodiscard]] scheduler& loop() const noexcept { return env_.core(); }
    [[nodiscard]] const std::stop_token& task_stop() const noexcept { return env_.stop; }
    [[nodiscard]] std::source_location where() const noexcept { return where_; }

    /// Says that the loop will look at it in its next step, which comes soon.
    void note_polled() noexcept { polled_ = true; }

    /// On the loop's thread: makes the `co_await` throw `failure`, unless that is null.
    void set_failure(std::exception_ptr failure) noexcept { failure_ = std::move(failure); }

    /// For `await_resume`: how it ended. Rethrows what `poll` threw. A stop is a status only if it
    /// came by the wait's own token: one that is the task's must unwind the task.
    wait_status conclude() const {  // NOLINT(modernize-use-nodiscard): most waits have one ending
        if (failure_) std::rethrow_exception(failure_);
        if (status_ == wait_status::stopped && !own_stop_.stop_requested()) throw cancelled{where_};
        return status_;
    }

private:
    struct waker {
        void operator()() const noexcept {
            if (!wait->loop().collect_stopped(*wait, wait->env_.stop)) wait->wake();
        }
        suspension* wait;
    };

    struct stop_callbacks {
        explicit stop_callbacks(suspension& wait) noexcept
            : task{wait.env_.stop, waker{&wait}}, own{wait.own_stop_, waker{&wait}} {}

        std::stop_callback<waker> task;
        std::stop_callback<waker> own;
    };

    void expire() noexcept final { wake(); }

    [[nodiscard]] bool stop_requested() const noexcept {
        return env_.stop.stop_requested() || own_stop_.stop_requested();
    }

    [[nodiscard]] bool has_deadline() const noexcept { return due != deadline{}.time(); }

    // True if the wait is over. A stop comes first, so that a stopped wait consumes nothing.
    bool advance() noexcept {
        const bool first = !list_hook<active_wait>::linked();
        if (first) loop().active_waits.push_back(*this);
        try {
            if (stop_requested() && try_stop()) {
                status_ = wait_status::stopped;
            } else if (poll()) {
                status_ = wait_status::done;
            } else if (has_deadline() && due <= deadline::clock::now()) {
                status_ = wait_status::timed_out;
            } else {
                if (first) arm();
                return false;
            }
        } catch (...) {
            failure_ = std::current_exception();
        }
        leave();
        return true;
    }

    void arm() noexcept {
        if (has_deadline()) loop().timers.push(*this);
        if (!env_.stop.stop_possible() && !own_stop_.stop_possible()) return;
        if (!polled_) return heed_stops();
        list_hook<active_wait>::unlink();
        loop().new_waits.push_back(*this);
    }

    [[gnu::noinline]] void heed_stops() noexcept final { on_stop_.emplace(*this); }
    [[gnu::noinline]] void ignore_stops() noexcept { on_stop_.reset(); }

    std::coroutine_handle<> coroutine_;
    environment env_;
    std::stop_token own_stop_;
    std::exception_ptr failure_;
    std::source_location where_;
    std::unique_ptr<stop_link> link_;
    wait_status status_ = wait_status::stopped;
    bool polled_ = false;
    std::optional<stop_callbacks> on_stop_;  // last, so that it takes no cache when it is empty
};

/// A wait that has not begun. Unlike its `Awaiter`, it can be moved: into `when_any`, say.
template <class Awaiter, class Subject>
class [[nodiscard]] pending_wait {
public:
    pending_wait(Subject subject, wait_limits limits, std::source_location where)
        : subject_(std::move(subject)), limits_{std::move(limits)}, where_{where} {}

    Awaiter operator co_await() && { return {std::move(subject_), std::move(limits_), where_}; }

    /// One that has a name waits anew each time.
    Awaiter operator co_await() const& {
        static_assert(std::is_copy_constructible_v<Subject>,
                      "cudrive: this wait owns what cannot be copied: co_await std::move(it)");
        return {subject_, limits_, where_};
    }

    /// The same wait through another awaiter.
    template <class Other>
    [[nodiscard]] pending_wait<Other, Subject> with_awaiter() && {
        return {std::move(subject_), std::move(limits_), where_};
    }

private:
    Subject subject_;
    wait_limits limits_;
    std::source_location where_;
};

}  // namespace cudrive::inline v2::detail
