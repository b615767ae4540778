#pragma once

#include <cudrive/core/error_handler.hpp>
#include <cudrive/core/intrusive_list.hpp>
#include <cudrive/core/os/process.hpp>
#include <cudrive/core/process.hpp>
#include <cudrive/core/service.hpp>
#include <cudrive/core/thread_marks.hpp>
#include <cudrive/driver/extension.hpp>
#include <cudrive/driver/operation.hpp>
#include <cudrive/lifetime/fence.hpp>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <limits>
#include <memory>
#include <mutex>
#include <source_location>
#include <system_error>
#include <utility>

namespace cudrive::inline v2::detail {

/// Something to give back to the driver. A resource's own state is its job, so that dropping it
/// needs no allocation. Both functions run where CUDA may be called, in relaxed capture mode.
class release_job : public list_hook<release_job> {
public:
    virtual ~release_job() = default;

    virtual readiness poll() noexcept { return readiness::ready; }

    /// Runs once, when ready. What it throws goes to the error handler.
    virtual void release() = 0;

private:
    friend class release_queue;

    std::uint64_t ticket_ = 0;
};

using owned_job = std::unique_ptr<release_job>;

/// As `std::make_unique`, without the cost of compiling a `unique_ptr` for each kind of job.
template <class Job, class... Args>
owned_job make_job(Args&&... args) {
    return owned_job{new Job(std::forward<Args>(args)...)};
}

/// Runs jobs as they become ready, on a thread that starts with the first one to have to wait.
/// Once the driver_status is cut, jobs are destroyed without running.
class release_queue final : public service {
public:
    explicit release_queue(const driver_status& driver) noexcept : status_{&driver} {}

    /// Runs `job` here and now if that is possible, and else defers it.
    void submit(owned_job job) noexcept {
        if (status_->intact() && !marks().in_driver_callback) {
            const relaxed_capture relaxed;
            if (is_over(advance(*job))) return;
        }
        defer(std::move(job));
    }

    /// Leaves `job` to the queue's thread, which also destroys it.
    void defer(owned_job job) noexcept {
        if (!status_->intact()) return;
        reporting_errors([&] {
            const std::scoped_lock lock{mutex_};
            // What a job lets go of is as old as the job, so that a drain covers it too.
            job->ticket_ = on_own_thread() ? running_ticket_ : next_ticket_++;
            oldest_ = std::min(oldest_, job->ticket_);
            incoming_.push_back(*job.release());
            if (dozing_) hurry();
            ensure_thread();
        });
    }

    /// Blocks until all jobs so far have run, but for those that wait for a capture to end.
    void drain(const call_site& site) {
        if (on_own_thread()) {
            site.refuse(std::errc::resource_deadlock_would_occur,
                        "it was called by something that is being released");
        }
        std::unique_lock lock{mutex_};
        if (!has_jobs()) return;
        ensure_thread();
        const std::uint64_t ticket = next_ticket_;
        const std::uint64_t pass = passes_begun_;
        ++drainers_;
        hurry();
        passed_.wait(lock,
                     [&] { return stopping() || (passes_done_ > pass && oldest_ >= ticket); });
        --drainers_;
        status_->require_intact(site);
    }

    /// Has the jobs that are ready by now run, waiting a moment at most. It never waits for the
    /// GPU.
    void sweep() {
        std::unique_lock lock{mutex_};
        if (!has_jobs() || on_own_thread()) return;
        const std::uint64_t pass = passes_begun_;
        hurry();
        passed_.wait_for(lock, sweep_patience, [&] { return stopping() || passes_done_ > pass; });
    }

private:
    using clock = std::chrono::steady_clock;

    static constexpr std::uint64_t none = std::numeric_limits<std::uint64_t>::max();
    static constexpr clock::duration shortest_pause = std::chrono::microseconds{200};
    static constexpr clock::duration doze = std::chrono::milliseconds{1};
    static constexpr clock::duration longest_pause = std::chrono::milliseconds{20};
    static constexpr clock::duration sweep_patience = std::chrono::milliseconds{100};

    static bool is_over(readiness state) noexcept {
        return state == readiness::ready || state == readiness::unknowable;
    }

    static readiness advance(release_job& job) noexcept {
        const readiness state = job.poll();
        if (state == readiness::ready) reporting_errors([&] { job.release(); });
        return state;
    }

    [[nodiscard]] bool on_own_thread() const noexcept {
        return thread_.load() == os::this_thread();
    }

    // The next three need mutex_.

    [[nodiscard]] bool has_jobs() const noexcept { return holding_ || !incoming_.empty(); }

    void hurry() noexcept {
        hurried_ = true;
        wake_.notify_one();
    }

    void ensure_thread() {
        if (started_) return;
        start_thread();
        started_ = true;
    }

    void wake_to_stop() noexcept override {
        const std::scoped_lock lock{mutex_};
        hurry();
        passed_.notify_all();
    }

    void serve() noexcept override {
        thread_.store(os::this_thread());
        clock::duration pause = shortest_pause;
        std::unique_lock lock{mutex_};
        while (!stopping()) {
            const bool busy = !incoming_.empty() || drainers_ > 0;
            jobs_.splice_back(incoming_);
            holding_ = true;
            hurried_ = dozing_ = false;
            ++passes_begun_;
            lock.unlock();

            const clock::time_point began = clock::now();
            const std::uint64_t oldest = run_ready_jobs();
            const clock::duration took = clock::now() - began;

            lock.lock();
            holding_ = !jobs_.empty();
            oldest_ = oldest;
            incoming_.for_each([&](release_job& job) { oldest_ = std::min(oldest_, job.ticket_); });
            ++passes_done_;
            passed_.notify_all();

            // While jobs keep coming, short pauses spare their submitters the cost of waking us.
            // However many are waiting, polling them takes a small share of a core.
            pause = busy ? shortest_pause : std::min(2 * pause, longest_pause);
            dozing_ = !busy && incoming_.empty() && (pause > doze || !holding_);
            const auto hurried = [this] { return hurried_; };
            if (dozing_ && !holding_) {
                wake_.wait(lock, hurried);
            } else {
                wake_.wait_for(lock, std::max(pause, std::min(10 * took, longest_pause)), hurried);
            }
        }
        thread_.store({});
    }

    // Returns the oldest ticket that still waits for the GPU.
    std::uint64_t run_ready_jobs() noexcept {
        std::uint64_t oldest = none;
        jobs_.for_each([&](release_job& job) {
            if (stopping() || !status_->intact()) return;
            const relaxed_capture relaxed;
            running_ticket_ = job.ticket_;
            const readiness state = advance(job);
            if (state == readiness::waiting) oldest = std::min(oldest, job.ticket_);
            if (is_over(state)) {
                job.unlink();
                delete &job;
            }
        });
        return oldest;
    }

    const driver_status* status_;
    std::atomic<os::thread_id> thread_;

    // The queue's thread alone uses these.
    intrusive_list<release_job> jobs_;
    std::uint64_t running_ticket_ = 0;

    std::mutex mutex_;
    std::condition_variable wake_;
    std::condition_variable passed_;
    intrusive_list<release_job> incoming_;
    std::uint64_t next_ticket_ = 0;
    std::uint64_t oldest_ = none;
    std::uint64_t passes_begun_ = 0;
    std::uint64_t passes_done_ = 0;
    int drainers_ = 0;
    bool started_ = false;
    bool holding_ = false;  // jobs_ is not empty, or is being worked on
    bool dozing_ = false;
    bool hurried_ = false;
};

struct release_queues final : extension {
    explicit release_queues(const device_state& home) noexcept : device{&home} {}

    static release_queues& of(device_state& home) {
        return home.releases.get<release_queues>(home);
    }

    void drain(std::source_location where) override {
        const operation op{*device, "draining the release queue", where};
        releases.drain(op);
        slow_releases.drain(op);  // second, since the first feeds it
    }

    void retire() noexcept override {
        const auto deadline = std::chrono::steady_clock::now() + process::exit_patience;
        releases.shut_down(deadline);
        slow_releases.shut_down(deadline);
    }

    const device_state* device;
    release_queue releases{*device->status};
    /// For calls that wait for running kernels, so that memory is recycled meanwhile.
    release_queue slow_releases{*device->status};
};

}  // namespace cudrive::inline v2::detail
