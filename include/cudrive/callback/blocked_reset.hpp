#pragma once

#include <cudrive/callback/subscriber.hpp>
#include <cudrive/core/immortal.hpp>
#include <cudrive/core/immovable.hpp>
#include <cudrive/core/separate.hpp>
#include <cudrive/core/thread_marks.hpp>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <new>
#include <vector>

namespace cudrive::inline v2::detail {

/// A `reset` that is about to wait for a subscriber. It tells the subscribers that this thread is
/// inside that they are blocked on that one, and finds out whether the wait could ever end.
///
/// Each says so before it looks, so of the resets that close a cycle at least one sees it.
class [[nodiscard]] blocked_reset : immovable {
public:
    enum class outlook : std::uint8_t { clear, own_call, cycle };

    /// `modules` are those whose marks may know what this thread is inside.
    blocked_reset(const std::shared_ptr<subscriber>& target,
                  const std::array<const thread_marks*, 2>& modules) noexcept;

    ~blocked_reset();

    outlook found = outlook::clear;

private:
    template <class Visit>
    void for_each_own(Visit visit) const {
        for (const thread_marks* module : modules_) {
            for (const auto* each = module->subscribers; each != nullptr; each = each->outer)
                visit(*each->running);
            if (modules_[0] == modules_[1]) break;
        }
    }

    [[nodiscard]] bool leads_back() const;

    void take_back() noexcept;

    const std::shared_ptr<subscriber>* target_;
    std::array<const thread_marks*, 2> modules_;
    std::size_t told_ = 0;
};

}  // namespace cudrive::inline v2::detail

#if CUDRIVE_DEFINITIONS

namespace cudrive::inline v2::detail {

inline std::mutex& one_blocked_reset_at_a_time() noexcept {
    static immortal<std::mutex> instance;
    return *instance;
}

CUDRIVE_OUT_OF_LINE blocked_reset::blocked_reset(
    const std::shared_ptr<subscriber>& target,
    const std::array<const thread_marks*, 2>& modules) noexcept
    : target_{&target}, modules_{modules} {
    bool inside = false;
    for_each_own([&](const subscriber& each) {
        inside = true;
        if (&each == target.get()) found = outlook::own_call;
    });
    if (!inside || found != outlook::clear) return;

    // And within one module, only one does.
    const std::scoped_lock lock{one_blocked_reset_at_a_time()};
    try {
        for_each_own([&](subscriber& each) {
            const std::scoped_lock own{each.blocked_on_lock};
            each.blocked_on.push_back(target);
            ++told_;
        });
        if (!leads_back()) return;
    } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): it might be a cycle
    }
    found = outlook::cycle;
    take_back();
}

CUDRIVE_OUT_OF_LINE blocked_reset::~blocked_reset() {
    take_back();
}

CUDRIVE_OUT_OF_LINE bool blocked_reset::leads_back() const {
    std::vector<std::shared_ptr<subscriber>> reached{*target_};
    for (std::size_t next = 0; next < reached.size(); ++next) {
        subscriber& from = *reached[next];
        bool own = false;
        for_each_own([&](const subscriber& each) { own = own || &each == &from; });
        if (own) return true;
        const std::scoped_lock lock{from.blocked_on_lock};
        for (const std::shared_ptr<subscriber>& each : from.blocked_on) {
            if (std::ranges::find(reached, each) == reached.end()) reached.push_back(each);
        }
    }
    return false;
}

CUDRIVE_OUT_OF_LINE void blocked_reset::take_back() noexcept {
    for_each_own([&](subscriber& each) {
        if (told_ == 0) return;
        --told_;
        const std::scoped_lock lock{each.blocked_on_lock};
        each.blocked_on.erase(std::ranges::find(each.blocked_on, *target_));
    });
}

}  // namespace cudrive::inline v2::detail

#endif
