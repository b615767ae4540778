#pragma once

#include <cudrive/core/error_handler.hpp>
#include <cudrive/core/intrusive_list.hpp>
#include <cudrive/core/os/process.hpp>
#include <cudrive/core/process.hpp>
#include <cudrive/core/scope_guard.hpp>
#include <cudrive/core/service.hpp>
#include <cudrive/core/thread_marks.hpp>
#include <cudrive/driver/extension.hpp>
#include <cudrive/driver/operation.hpp>
#include <cudrive/lifetime/counted.hpp>
#include <cudrive/lifetime/readiness.hpp>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <exception>
#include <limits>
#include <mutex>
#include <source_location>
#include <system_error>

namespace cudrive::inline v2::detail {

/// Which thread releases something, once it is ready.
enum class release_mode : std::uint8_t {
    at_once,  ///< the one that drops it, if it is ready then
    queued,   ///< always the queue's, since it runs the program's code
    slow      ///< the queue's second, since it may wait for running kernels
};

class release_queue;

/// What the release queue needs of a `resource`. Dropping one allocates nothing.
class releasable : public counted, public list_hook<releasable> {
public:
    /// Whether this thread may call its driver now.
    [[nodiscard]] bool callable() const noexcept;

protected:
    /// One that needs nothing of the driver. It is released wherever it is dropped.
    releasable() = default;

    releasable(device_state& home, release_mode how) { release_on(home, how); }

    void release_on(device_state& home, release_mode how);

    void dispose() noexcept override;

    [[nodiscard]] virtual bool waits_for_streams() const noexcept = 0;

    // These two run where CUDA may be called, in relaxed capture mode.

    virtual readiness poll() noexcept = 0;

    /// Runs once, when ready. What it throws goes to the error handler.
    virtual void release() {}

private:
    friend release_queue;

    release_queue* queue_ = nullptr;
    std::uint64_t ticket_ = 0;
    release_mode mode_ = release_mode::at_once;
};

/// Releases one device's resources as they become ready. It has two threads, each started when it
/// is first needed, so that memory is recycled while a slow release waits. Once the driver cannot
/// be called, resources are destroyed without being released.
class release_queue final : public extension {
public:
    explicit release_queue(const device_state& home) noexcept : device_{&home} {}

    static release_queue& of(device_state& home) { return home.releases.get<release_queue>(home); }

    /// Blocks until all that was dropped so far is released, but for what waits for a capture.
    void drain(std::source_location where) override {
        const operation op{*device_, "draining the release queue", where};
        if (own_lane() != nullptr) {
            op.refuse(std::errc::resource_deadlock_would_occur,
                      "it was called by something that is being released");
        }
        wait_for_all_so_far();
        device_->status->require_intact(op);
        device_->streams.drain(where);
    }

    /// Has what is ready by now released, waiting a moment at most. It never waits for the GPU.
    void sweep(bool slow_too = false) {
        if (own_lane() != nullptr) return;
        std::unique_lock lock{mutex_};
        for (lane* each : {&quick_, &slow_}) {
            const std::uint64_t pass = each->hurry_pass();
            passed_.wait_for(lock, sweep_patience, [&] { return each->has_passed(pass, 0); });
            if (!slow_too) break;
        }
    }

    void retire() noexcept override {
        const auto deadline = clock::now() + process::exit_patience;
        quick_.shut_down(deadline);
        slow_.shut_down(deadline);
    }

private:
    friend releasable;
    using clock = std::chrono::steady_clock;

    static constexpr std::uint64_t none = std::numeric_limits<std::uint64_t>::max();
    static constexpr clock::duration shortest_pause = std::chrono::microseconds{200};
    static constexpr clock::duration doze = std::chrono::milliseconds{1};
    static constexpr clock::duration longest_pause = std::chrono::milliseconds{20};
    static constexpr clock::duration sweep_patience = std::chrono::milliseconds{100};

    /// One of the two threads, and what it has to do. All but `serve` need the queue's lock.
    class lane final : public service {
    public:
        explicit lane(release_queue& whole) noexcept : queue_{&whole} {}

        void add(releasable& job) {
            oldest_ = std::min(oldest_, job.ticket_);
            incoming_.push_back(job);
            if (dozing_) hurry();
            ensure_thread();
        }

        /// Has it look at all its jobs again, and gives the number of that pass; 0 if it has none.
        std::uint64_t hurry_pass() {
            if (!holding_ && incoming_.empty()) return 0;
            ensure_thread();
            hurry();
            return passes_begun_ + 1;
        }

        /// Whether that pass is over, and no job before `ticket` still waits for the GPU.
        [[nodiscard]] bool has_passed(std::uint64_t pass, std::uint64_t ticket) {
            if (!incoming_.empty()) ensure_thread();  // whoever added that may have failed to
            return stopping() || (passes_done_ >= pass && oldest_ >= ticket);
        }

        std::atomic<os::thread_id> thread;
        std::uint64_t running_ticket = 0;  ///< for that thread alone

    private:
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
            const std::scoped_lock lock{queue_->mutex_};
            hurry();
            queue_->passed_.notify_all();
        }

        void serve() noexcept override {
            thread.store(os::this_thread());
            clock::duration pause = shortest_pause;
            std::unique_lock lock{queue_->mutex_};
            while (!stopping()) {
                const bool busy = !incoming_.empty() || queue_->drainers_ > 0;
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
                incoming_.for_each(
                    [&](releasable& job) { oldest_ = std::min(oldest_, job.ticket_); });
                ++passes_done_;
                queue_->passed_.notify_all();

                // While jobs keep coming, short pauses spare their submitters the cost of waking
                // us. However many are waiting, polling them takes a small share of a core.
                pause = busy ? shortest_pause : std::min(2 * pause, longest_pause);
                dozing_ = !busy && incoming_.empty() && (pause > doze || !holding_);
                const auto hurried = [this] { return hurried_; };
                if (dozing_ && !holding_) {
                    wake_.wait(lock, hurried);
                } else {
                    wake_.wait_for(lock, std::max(pause, std::min(10 * took, longest_pause)),
                                   hurried);
                }
            }
            thread.store({});
        }

        // Returns the oldest ticket that still waits for the GPU.
        std::uint64_t run_ready_jobs() noexcept {
            std::uint64_t oldest = none;
            jobs_.for_each([&](releasable& job) {
                if (stopping() || !queue_->intact()) return;
                running_ticket = job.ticket_;
                if (queue_->advance(job, this) == readiness::waiting) {
                    oldest = std::min(oldest, running_ticket);
                }
            });
            return oldest;
        }

        release_queue* queue_;
        intrusive_list<releasable> jobs_;  // for its thread alone
        intrusive_list<releasable> incoming_;
        std::condition_variable wake_;
        std::uint64_t oldest_ = none;
        std::uint64_t passes_begun_ = 0;
        std::uint64_t passes_done_ = 0;
        bool started_ = false;
        bool holding_ = false;  // jobs_ is not empty, or is being worked on
        bool dozing_ = false;
        bool hurried_ = false;
    };

    void wait_for_all_so_far() {
        std::unique_lock lock{mutex_};
        const std::uint64_t ticket = next_ticket_;
        const std::array passes{quick_.hurry_pass(), slow_.hurry_pass()};
        ++drainers_;
        const scope_exit leave{[this] { --drainers_; }};
        passed_.wait(lock, [&] {
            return quick_.has_passed(passes[0], ticket) && slow_.has_passed(passes[1], ticket);
        });
    }

    [[nodiscard]] bool intact() const noexcept { return device_->status->intact(); }

    lane* own_lane() noexcept {
        const os::thread_id self = os::this_thread();
        if (quick_.thread.load() == self) return &quick_;
        return slow_.thread.load() == self ? &slow_ : nullptr;
    }

    lane& lane_for(const releasable& job) noexcept {
        return job.mode_ == release_mode::slow ? slow_ : quick_;
    }

    // The streams are marked now if they can be, so that it waits for no later work.
    void submit(releasable& job) noexcept {
        if (!intact()) return job.destroy();
        if (job.mode_ != release_mode::at_once && !job.waits_for_streams()) {
            return defer(job, lane_for(job));
        }
        const readiness state =
            marks().in_driver_callback ? readiness::waiting : advance(job, nullptr);
        if (state == readiness::waiting || state == readiness::postponed) defer(job, quick_);
    }

    // Unless it has to wait, `job` is no longer the caller's afterwards.
    readiness advance(releasable& job, const lane* here) noexcept {
        const relaxed_capture relaxed;
        const readiness state = job.poll();
        if (state == readiness::waiting || state == readiness::postponed) return state;
        job.unlink();
        if (state == readiness::ready) {
            if (job.mode_ != release_mode::at_once && here != &lane_for(job)) {
                defer(job, lane_for(job));
                return state;
            }
            try {
                job.release();
            } catch (...) {
                if (intact()) report(std::current_exception());  // or else exit has just begun
            }
        }
        job.destroy();
        return state;
    }

    [[gnu::noinline]] void defer(releasable& job, lane& to) noexcept {
        reporting_errors([&] {
            const std::scoped_lock lock{mutex_};
            // What a release lets go of is as old as that release, so that a drain covers it too.
            const lane* running = own_lane();
            job.ticket_ = running != nullptr ? running->running_ticket : next_ticket_++;
            to.add(job);
        });
    }

    const device_state* device_;
    std::mutex mutex_;
    std::condition_variable passed_;
    std::uint64_t next_ticket_ = 0;
    int drainers_ = 0;
    lane quick_{*this};
    lane slow_{*this};
};

inline void releasable::release_on(device_state& home, release_mode how) {
    queue_ = &release_queue::of(home);
    mode_ = how;
}

inline bool releasable::callable() const noexcept {
    return queue_ != nullptr && queue_->intact() && !marks().in_driver_callback;
}

inline void releasable::dispose() noexcept {
    if (queue_ != nullptr) return queue_->submit(*this);
    reporting_errors([&] { release(); });
    destroy();
}

}  // namespace cudrive::inline v2::detail
