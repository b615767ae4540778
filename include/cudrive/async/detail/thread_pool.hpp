#pragma once

#include <cudrive/core/immortal.hpp>
#include <cudrive/core/intrusive_heap.hpp>
#include <cudrive/core/intrusive_list.hpp>
#include <cudrive/core/process.hpp>
#include <cudrive/core/publish.hpp>
#include <cudrive/core/separate.hpp>
#include <cudrive/core/service.hpp>

#include <atomic>
#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <source_location>
#include <utility>

namespace cudrive::inline v2::detail {

/// Blocking work for a `thread_pool`.
class pool_job : public list_hook<pool_job>, public heap_hook<pool_job> {
public:
    virtual void execute() noexcept = 0;

    /// Follows the last `execute`, under the pool's lock, which keeps the job alive until it
    /// returns.
    virtual void executed() noexcept = 0;

    /// Runs in the place of `execute` once the process is exiting.
    virtual void abandon() noexcept = 0;

    [[nodiscard]] bool precedes(const pool_job& other) const noexcept {
        return length_ != other.length_ ? length_ < other.length_ : arrival_ < other.arrival_;
    }

protected:
    /// `length` is in any unit that the pool's jobs share.
    explicit pool_job(std::size_t length) noexcept : length_{length} {}
    ~pool_job() = default;

    bool again = false;  ///< it has given way, and `execute` is to be called once more

private:
    friend class thread_pool;

    std::size_t length_;
    std::uint64_t arrival_ = 0;
    bool running_ = false;
};

/// Threads that start as they are needed, up to a limit, and then sleep until exit. They take the
/// shortest job first. But one takes the oldest and sees it through, so that none starves.
class thread_pool final : service {
public:
    /// The pool for a job that this thread awaits. That of a pool's own thread goes to a further
    /// one, so that the job which waits for it cannot be in its way.
    template <std::size_t Limit, class Purpose>
    static thread_pool& instance(std::source_location where) {
        process::self().require_running(where);
        static immortal<thread_pool> first{Limit};
        thread_pool* own = serving();
        if (own == nullptr || own->first_ != &*first) return *first;
        return *publish_once(
            own->further_, [&] { return new thread_pool{Limit, own->first_}; },
            std::default_delete<thread_pool>{});
    }

    explicit thread_pool(std::size_t limit, const thread_pool* first = nullptr) noexcept
        : limit_{limit}, first_{first != nullptr ? first : this} {}

    void submit(pool_job& job, std::source_location where);

    /// For a running job, between two steps: whether it should return from `execute` now, for a
    /// much shorter one that has no thread. It then goes on later.
    [[nodiscard]] bool give_way(pool_job& job) noexcept;

    /// Takes a job back if it has not begun, and says whether that was so.
    bool cancel(pool_job& job) noexcept;

    /// Returns when the pool has done with `job`, one way or the other.
    void cancel_or_join(pool_job& job) noexcept;

private:
    static thread_pool*& serving() noexcept {
        static constinit thread_local thread_pool* pool = nullptr;
        return pool;
    }

    CUDRIVE_INLINE void serve() noexcept final;

    void list(pool_job& job) noexcept;

    static void unlist(pool_job& job) noexcept;

    CUDRIVE_INLINE void wake_to_stop() noexcept final;

    // Or whoever awaits them would wait for ever, and exit may be waiting for that thread.
    void abandon_all() noexcept;

    std::size_t limit_;
    const thread_pool* first_;
    std::atomic<thread_pool*> further_{nullptr};
    std::mutex mutex_;
    std::condition_variable work_;
    std::condition_variable ended_;
    intrusive_list<pool_job> jobs_;
    intrusive_heap<pool_job> by_length_;
    pool_job* oldest_ = nullptr;  // the running one that was taken for its age
    std::uint64_t arrivals_ = 0;
    std::size_t threads_ = 0;
    std::size_t unfinished_ = 0;
};

}  // namespace cudrive::inline v2::detail

#if CUDRIVE_DEFINITIONS

namespace cudrive::inline v2::detail {

CUDRIVE_OUT_OF_LINE void thread_pool::submit(pool_job& job, std::source_location where) {
    const std::scoped_lock lock{mutex_};
    process::self().require_running(where);
    if (unfinished_ >= threads_ && threads_ < limit_) {
        start_thread();
        ++threads_;
    }
    ++unfinished_;
    job.arrival_ = ++arrivals_;
    list(job);
}

CUDRIVE_OUT_OF_LINE bool thread_pool::give_way(pool_job& job) noexcept {
    const std::scoped_lock lock{mutex_};
    const pool_job* shortest = by_length_.top();
    job.again = &job != oldest_ && unfinished_ > threads_ && shortest != nullptr &&
                shortest->length_ < job.length_ / 2;
    return job.again;
}

CUDRIVE_OUT_OF_LINE bool thread_pool::cancel(pool_job& job) noexcept {
    const std::scoped_lock lock{mutex_};
    if (!job.linked()) return false;
    unlist(job);
    --unfinished_;
    return true;
}

CUDRIVE_OUT_OF_LINE void thread_pool::cancel_or_join(pool_job& job) noexcept {
    if (process::self().threads_lost()) return;
    while (!cancel(job)) {
        std::unique_lock lock{mutex_};
        ended_.wait(lock, [&] { return !job.running_; });
        if (!job.linked()) return;
    }
}

CUDRIVE_INLINE void thread_pool::serve() noexcept {
    serving() = this;
    std::unique_lock lock{mutex_};
    for (;;) {
        work_.wait(lock, [this] { return stopping() || !jobs_.empty(); });
        if (stopping() || !process::self().running()) return abandon_all();
        pool_job& job = oldest_ == nullptr ? *(oldest_ = jobs_.front()) : *by_length_.top();
        unlist(job);
        job.running_ = true;
        lock.unlock();
        job.execute();
        lock.lock();
        job.running_ = false;
        if (oldest_ == &job) oldest_ = nullptr;
        if (std::exchange(job.again, false)) {
            list(job);
        } else {
            job.executed();
            --unfinished_;
        }
        ended_.notify_all();
    }
}

CUDRIVE_OUT_OF_LINE void thread_pool::list(pool_job& job) noexcept {
    jobs_.push_back(job);
    by_length_.push(job);
    work_.notify_one();
}

CUDRIVE_OUT_OF_LINE void thread_pool::unlist(pool_job& job) noexcept {
    job.unlink();
    job.leave_heap();
}

CUDRIVE_INLINE void thread_pool::wake_to_stop() noexcept {
    const std::scoped_lock lock{mutex_};
    abandon_all();
    work_.notify_all();
}

CUDRIVE_OUT_OF_LINE void thread_pool::abandon_all() noexcept {
    while (pool_job* job = jobs_.front()) {
        unlist(*job);
        job->abandon();
        job->executed();
        --unfinished_;
    }
}

}  // namespace cudrive::inline v2::detail

#endif
