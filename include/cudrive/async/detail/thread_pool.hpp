#pragma once

#include <cudrive/core/immortal.hpp>
#include <cudrive/core/intrusive_list.hpp>
#include <cudrive/core/process.hpp>
#include <cudrive/core/service.hpp>

#include <condition_variable>
#include <cstddef>
#include <mutex>
#include <source_location>

namespace cudrive::inline v2::detail {

/// Blocking work for a `thread_pool`.
class pool_job : public list_hook<pool_job> {
public:
    virtual void execute() noexcept = 0;

    /// Follows `execute`, under the pool's lock, which keeps the job alive until it returns.
    virtual void executed() noexcept = 0;

protected:
    ~pool_job() = default;

private:
    friend class thread_pool;

    bool running_ = false;
};

/// Threads that start as they are needed, up to a limit, and then sleep until exit.
class thread_pool : service {
public:
    template <std::size_t Limit, class Purpose>
    static thread_pool& instance(std::source_location where) {
        struct pool final : thread_pool {
            pool() noexcept : thread_pool{Limit} {}
        };
        process::self().require_running(where);
        static immortal<pool> only;
        return *only;
    }

    void submit(pool_job& job) {
        const std::scoped_lock lock{mutex_};
        if (unfinished_ >= threads_ && threads_ < limit_) {
            start_thread();
            ++threads_;
        }
        ++unfinished_;
        jobs_.push_back(job);
        work_.notify_one();
    }

    /// Takes a job back if it has not begun, and says whether that was so.
    bool cancel(pool_job& job) noexcept {
        const std::scoped_lock lock{mutex_};
        if (!job.linked()) return false;
        job.unlink();
        --unfinished_;
        return true;
    }

    /// Returns when the pool has done with `job`, one way or the other.
    void cancel_or_join(pool_job& job) noexcept {
        if (cancel(job)) return;
        std::unique_lock lock{mutex_};
        ended_.wait(lock, [&] { return !job.running_; });
    }

protected:
    explicit thread_pool(std::size_t limit) noexcept : limit_{limit} {}
    ~thread_pool() = default;

private:
    void serve() noexcept final {
        std::unique_lock lock{mutex_};
        for (;;) {
            work_.wait(lock, [this] { return stopping() || !jobs_.empty(); });
            if (stopping()) return;
            pool_job& job = *jobs_.pop_front();
            job.running_ = true;
            lock.unlock();
            job.execute();
            lock.lock();
            job.running_ = false;
            job.executed();
            --unfinished_;
            ended_.notify_all();
        }
    }

    void wake_to_stop() noexcept final {
        const std::scoped_lock lock{mutex_};
        work_.notify_all();
    }

    std::size_t limit_;
    std::mutex mutex_;
    std::condition_variable work_;
    std::condition_variable ended_;
    intrusive_list<pool_job> jobs_;
    std::size_t threads_ = 0;
    std::size_t unfinished_ = 0;
};

}  // namespace cudrive::inline v2::detail
