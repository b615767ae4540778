#pragma once

#include <cudrive/callback/id_table.hpp>
#include <cudrive/core/error_handler.hpp>
#include <cudrive/core/process.hpp>
#include <cudrive/core/scope_guard.hpp>
#include <cudrive/core/thread_marks.hpp>
#include <cudrive/driver/device_state.hpp>
#include <cudrive/lifetime/release_queue.hpp>

#include <memory>
#include <type_traits>
#include <utility>

namespace cudrive::inline v2::detail {

/// Something that the driver holds for us, by an id: a closure, or what a graph must keep alive.
/// The driver hands it back on a thread of its own, and the release queue destroys it.
class user_object : public release_job {
public:
    explicit user_object(device_state& home) noexcept : device_{&home} {}

    /// Gives the id to `hand_over`, and returns it. If that throws, the loan is destroyed here.
    template <class HandOver>
    static void* lend(std::unique_ptr<user_object> lent, HandOver hand_over) {
        void* id = table().add(*lent);
        // NOLINTNEXTLINE(bugprone-unused-return-value): whoever takes it from the table owns it
        (void)lent.release();
        const scope_fail undo{[&] { lent.reset(table().take(id)); }};
        hand_over(id);
        return id;
    }

    // The driver calls these two.

    static void run(void* id) noexcept {
        if (!process::self().running()) return;  // what it captured may be gone
        const scoped_mark inside{marks().in_driver_callback};
        if (user_object* lent = table().find(id)) {
            const scoped_mark there_too{lent->device_->status->makers_marks().in_driver_callback};
            reporting_errors([&] { lent->invoke(); });
        }
    }

    static void hand_back(void* id) noexcept {
        if (!process::self().running()) return;
        const scoped_mark inside{marks().in_driver_callback};
        if (user_object* lent = table().take(id))
            release_queues::of(*lent->device_).releases.defer(owned_job{lent});
    }

private:
    static id_table<user_object>& table() { return id_table<user_object>::instance(); }

    virtual void invoke() = 0;

    void release() final {}

    device_state* device_;
};

template <class Value>
class user_object_of final : public user_object {
public:
    template <class From>
    user_object_of(device_state& home, From&& value)
        : user_object{home}, value_(std::forward<From>(value)) {}

private:
    void invoke() override {
        if constexpr (std::is_invocable_v<Value&>) value_();
    }

    Value value_;
};

template <class Value>
std::unique_ptr<user_object> make_user_object(device_state& home, Value&& value) {
    return std::make_unique<user_object_of<std::decay_t<Value>>>(home, std::forward<Value>(value));
}

}  // namespace cudrive::inline v2::detail
