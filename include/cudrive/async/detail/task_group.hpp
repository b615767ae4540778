#pragma once

#include <cudrive/async/detail/join_point.hpp>
#include <cudrive/async/detail/joint_stop.hpp>
#include <cudrive/async/detail/promise.hpp>
#include <cudrive/async/detail/scheduler.hpp>

#include <cstdint>
#include <exception>

namespace cudrive::inline v2::detail {

/// A join point whose tasks are stopped as soon as one of them decides the outcome, as its loop's
/// thread sees that. They unwind before the loop does anything else, so one whose own wake-up is
/// queued already sees the stop first.
class task_group final : public join_point {
public:
    enum class decided_by : std::uint8_t { first_to_end, first_to_fail };

    /// On the thread of `parent`'s loop.
    task_group(const environment& parent, decided_by rule) : stop{parent}, rule_{rule} {}

    /// A race that is over starts no more.
    void enter(promise_base& member) noexcept {
        if (decider_ == nullptr || rule_ == decided_by::first_to_fail) start(member, stop.env());
    }

    /// After the join: the one that decided, or null. A real failure outranks a `cancelled`.
    [[nodiscard]] promise_base* decider() const noexcept { return decider_; }

    /// Throws its exception, if it has one.
    void rethrow_failure() const {
        if (decider_ != nullptr && decider_->failure)
            std::rethrow_exception(decider_->hand_over_failure());
    }

    joint_stop stop;

private:
    void finished(promise_base& member) noexcept override {
        scheduler& loop = stop.env().core();
        if (!loop.is_current()) return loop.queue.post(member);
        if (decider_ != nullptr) {
            if (decider_->failure && member.really_failed() && !decider_->really_failed())
                decider_ = &member;
        } else if (member.failure || rule_ == decided_by::first_to_end) {
            decider_ = &member;
            stop.run();
        }
        arrive();
    }

    decided_by rule_;
    promise_base* decider_ = nullptr;
};

}  // namespace cudrive::inline v2::detail
