#pragma once

#include <cudrive/lifetime/release_queue.hpp>

#include <concepts>
#include <memory>
#include <utility>

namespace cudrive::inline v2::detail {

/// Shares a resource among the values that stand for it. Moving copies, so that no stream, event
/// or kernel is ever empty. If the state is a job, the last to go calls its `dispose`, and gives
/// that the ownership of it.
template <class State>
class shared_handle {
public:
    /// Owns nothing, for a borrowed resource.
    shared_handle() = default;

    template <class... Args>
    explicit shared_handle(std::in_place_t /*tag*/, Args&&... args)
        : state_{new State(std::forward<Args>(args)...), let_go} {}

    shared_handle(const shared_handle&) = default;
    shared_handle& operator=(const shared_handle&) = default;
    ~shared_handle() = default;

    State* operator->() const noexcept { return state_.get(); }
    State& operator*() const noexcept { return *state_; }
    explicit operator bool() const noexcept { return state_ != nullptr; }

    [[nodiscard]] std::weak_ptr<State> weak() const noexcept { return state_; }

private:
    static void let_go(State* last) noexcept {
        if constexpr (std::derived_from<State, release_job>) {
            last->dispose(owned_job{last});
        } else {
            delete last;
        }
    }

    std::shared_ptr<State> state_;
};

}  // namespace cudrive::inline v2::detail
