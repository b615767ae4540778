#pragma once

#include <cudrive/core/error_handler.hpp>
#include <cudrive/core/intrusive_list.hpp>
#include <cudrive/core/os/process.hpp>
#include <cudrive/core/process.hpp>
#include <cudrive/core/scope_guard.hpp>
#include <cudrive/core/separate.hpp>
#include <cudrive/core/service.hpp>
#include <cudrive/core/thread_marks.hpp>
#include <cudrive/driver/extension.hpp>
#include <cudrive/driver/operation.hpp>
#include <cudrive/lifetime/readiness.hpp>
#include <cudrive/lifetime/releasable.hpp>
#include <cudrive/lifetime/release_backlog.hpp>
#include <cudrive/lifetime/stream_table.hpp>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <limits>
#include <mutex>
#include <source_location>
#include <system_error>
#include <type_traits>

namespace cudrive::inline v2::detail {

/// Releases one device's resources as they become ready. It has two threads, each started when it
/// is first needed, so that memory is recycled while a slow release waits. Once the driver cannot
/// be called, resources are destroyed without being released.
class release_queue final : public extension {
public:
    /// Stalling releases are no longer put off once they hold more than this. Each counts for 1 MiB
    /// at least.
    static constexpr std::size_t most_put_off = std::size_t{1} << 30U;

    explicit release_queue(device_state& home)
        : device_{&home}, streams_{&stream_table::of(home)} {}

    static release_queue& of(device_state& home) { return home.releases.get<release_queue>(home); }

    /// Blocks until all that was dropped so far is released, but for what waits for a capture.
    void drain(std::source_location where) override {
        const operation op{*device_, "draining the release queue", where};
        if (own_lane() != nullptr) {
            op.refuse(std::errc::resource_deadlock_would_occur,
                      "it was called by something that is being released");
        }
        streams_->submit_batches();
        wait_for_all_so_far();
        device_->status->require_intact(op);
        streams_->drain(where);
        device_->pools.drain(where);
    }

    /// Has the memory that is ready by now recycled, waiting a moment at most. It never waits for
    /// the GPU.
    void sweep() {
        streams_->submit_batches(/*patient=*/false);
        sweep(quick_);
    }

    /// For when memory is short: the same for the slow releases too, and none is put off.
    void sweep_all() {
        sweep();
        device_->batches.give_way();
        {
            const std::scoped_lock lock{mutex_};
            overdue_before_ = next_ticket_;
        }
        sweep(slow_);
    }

    /// Calls `allocate`, and once more after `sweep_all` if that says that memory has run out.
    template <class Allocate>
    CUresult retry_if_short(Allocate allocate) {
        const CUresult result = allocate();
        if (result != CUDA_ERROR_OUT_OF_MEMORY) return result;
        sweep_all();
        return allocate();
    }

    /// The same for one call that asks for so many bytes. Throws if it fails.
    template <class... Params>
    void allocate(std::size_t bytes, const call_site& site,
                  const api::entry_point<CUresult(Params...)>& function,
                  std::type_identity_t<Params>... args) {
        const CUresult result = retry_if_short([&] { return try_call(function, args...); });
        if (result != CUDA_SUCCESS) site.fail(function, result, " (", bytes, " bytes)");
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
        // For that thread alone.
        std::uint64_t running_ticket = 0;
        std::uint64_t overdue_before = 0;

        /// Whether a stalling release may go ahead. A pass stops asking once the answer was no.
        bool may_stall() noexcept {
            return gpu_may_be_idle_ = gpu_may_be_idle_ && queue_->streams_->all_finished();
        }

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
                const bool draining = queue_->drainers_ > 0;
                const bool busy = !incoming_.empty() || draining;
                overdue_before = queue_->overdue_before_;
                jobs_.splice_back(incoming_);
                holding_ = true;
                hurried_ = dozing_ = false;
                ++passes_begun_;

                lock.unlock();
                const clock::time_point began = clock::now();
                const leftovers left = run_ready_jobs(draining);
                const clock::duration took = clock::now() - began;
                lock.lock();

                holding_ = !jobs_.empty() || !backlog_.jobs().empty();
                oldest_ = left.oldest;
                if (left.put_off_bytes > most_put_off) {
                    queue_->overdue_before_ = queue_->next_ticket_;
                    hurried_ = true;
                }
                incoming_.for_each(
                    [&](releasable& job) { oldest_ = std::min(oldest_, job.ticket_); });
                ++passes_done_;
                queue_->passed_.notify_all();

                // While jobs keep coming, short pauses spare their submitters the cost of waking
                // us. However many streams are busy, polling them takes a small share of a core.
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

        struct leftovers {
            std::uint64_t oldest = none;  // of the tickets that wait for the GPU, or else less
            std::size_t put_off_bytes = 0;
        };

        leftovers run_ready_jobs(bool draining) noexcept {
            leftovers left;
            if (stopping() || !queue_->intact()) return left;
            gpu_may_be_idle_ = true;
            backlog_.move_on(jobs_, [this](releasable& job) {
                if (!queue_->intact()) return awaited_work{};
                const relaxed_capture relaxed;
                return job.poll() == readiness::waiting ? job.awaited() : awaited_work{};
            });
            jobs_.for_each([&](releasable& job) {
                if (stopping() || !queue_->intact()) return;
                running_ticket = job.ticket_;
                const readiness state = queue_->advance(job, this);
                if (state == readiness::waiting) {
                    left.oldest = std::min(left.oldest, job.ticket_);
                    backlog_.add(job, job.awaited());
                } else if (state == readiness::put_off && job.mode_ == release_mode::stalling) {
                    left.put_off_bytes += std::max(job.held_bytes, std::size_t{1} << 20U);
                }
            });
            // Only a drain needs to know, and is worth a walk over all of them.
            if (!draining && !backlog_.jobs().empty()) return {0, left.put_off_bytes};
            backlog_.jobs().for_each(
                [&](const releasable& job) { left.oldest = std::min(left.oldest, job.ticket_); });
            return left;
        }

        release_queue* queue_;
        // The next three are for its thread alone.
        intrusive_list<releasable> jobs_;
        release_backlog<releasable> backlog_;
        bool gpu_may_be_idle_ = true;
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

    void sweep(lane& which) {
        if (own_lane() != nullptr) return;
        std::unique_lock lock{mutex_};
        const std::uint64_t pass = which.hurry_pass();
        passed_.wait_for(lock, sweep_patience, [&] { return which.has_passed(pass, 0); });
    }

    void wait_for_all_so_far() {
        std::unique_lock lock{mutex_};
        const std::uint64_t ticket = overdue_before_ = next_ticket_;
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
        return job.mode_ >= release_mode::slow ? slow_ : quick_;
    }

    // The streams are marked now if they can be, so that it waits for no later work.
    void submit(releasable& job) noexcept {
        if (!intact()) return job.destroy();
        if (job.mode_ != release_mode::at_once && !job.waits_for_streams()) {
            return defer(job, lane_for(job));
        }
        const readiness state =
            marks().in_driver_callback ? readiness::waiting : advance(job, nullptr);
        if (has_to_wait(state)) defer(job, quick_);
    }

    static bool has_to_wait(readiness state) noexcept {
        return state != readiness::ready && state != readiness::unknowable;
    }

    // Unless it has to wait, `job` is no longer the caller's afterwards.
    readiness advance(releasable& job, lane* here) noexcept {
        const relaxed_capture relaxed;
        readiness state = job.poll();
        if (here != nullptr && job.ticket_ < here->overdue_before) {
            if (state == readiness::put_off) state = readiness::ready;
        } else if (here == &slow_ && job.mode_ == release_mode::stalling) {
            if (state == readiness::ready && !job.urgent() && !here->may_stall())
                state = readiness::put_off;
        }
        if (has_to_wait(state)) return state;
        job.unlink();
        if (state == readiness::ready) {
            if (job.mode_ != release_mode::at_once && here != &lane_for(job)) {
                defer(job, lane_for(job));
                return state;
            }
            // The driver makes it wait for queued kernels, which may have it by a bare pointer.
            if (job.mode_ == release_mode::stalling) streams_->submit_batches();
            try {
                job.release();
            } catch (...) {
                // Or else exit has just begun, or a reset has left nothing to release.
                if (intact() && !job.was_reset()) report(std::current_exception());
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
    stream_table* streams_;
    std::mutex mutex_;
    std::condition_variable passed_;
    std::uint64_t next_ticket_ = 0;
    std::uint64_t overdue_before_ = 0;  // earlier tickets are put off no longer
    int drainers_ = 0;
    lane quick_{*this};
    lane slow_{*this};
};

#if CUDRIVE_DEFINITIONS

CUDRIVE_OUT_OF_LINE void releasable::release_on(device_state& home, release_mode how) {
    queue_ = &release_queue::of(home);
    if (status_ == nullptr) status_ = home.status;
    mode_ = how;
}

CUDRIVE_INLINE void releasable::dispose() noexcept {
    if (queue_ != nullptr) return queue_->submit(*this);
    reporting_errors([&] { release(); });
    destroy();
}

#endif

}  // namespace cudrive::inline v2::detail
