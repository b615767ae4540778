#pragma once

#include <cudrive/core/immovable.hpp>

#include <utility>

namespace cudrive::inline v2::detail {

class open_batch;
class subscriber_frame;
class task_frame;

/// What the calling thread is in the middle of.
struct thread_marks {
    bool in_driver_callback = false;  ///< so it must not call CUDA
    bool in_service = false;          ///< it is one of our own threads
    bool abandoning = false;          ///< it is destroying a task that has not succeeded
    bool releasing_batch = false;     ///< it is disposing of what waited for a batch's submission
    const subscriber_frame* subscribers = nullptr;  ///< the innermost
    task_frame* task = nullptr;                     ///< likewise
    open_batch* batch = nullptr;                    ///< likewise
};

inline thread_marks& marks() noexcept {
    static constinit thread_local thread_marks mine;
    return mine;
}

/// Sets one mark for a scope.
class [[nodiscard]] scoped_mark : immovable {
public:
    explicit scoped_mark(bool& mark) noexcept : mark_{&mark}, before_{std::exchange(mark, true)} {}
    ~scoped_mark() { *mark_ = before_; }

private:
    bool* mark_;
    bool before_;
};

}  // namespace cudrive::inline v2::detail
