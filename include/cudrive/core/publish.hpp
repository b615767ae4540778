#pragma once

#include <atomic>

namespace cudrive::inline v2::detail {

template <class Handle, class Make, class Discard>
[[gnu::noinline]] Handle make_and_publish(std::atomic<Handle>& slot, Make make,
                                          const Discard& discard) {
    Handle existing = nullptr;
    Handle fresh = make();
    if (slot.compare_exchange_strong(existing, fresh)) return fresh;
    discard(fresh);
    return existing;
}

/// The handle in `slot`, made by `make` on first use. No lock is held while the driver runs:
/// racing threads each make one, and the losers pass theirs to `discard`.
template <class Handle, class Make, class Discard>
inline Handle publish_once(std::atomic<Handle>& slot, Make make, const Discard& discard) {
    Handle existing = slot.load(std::memory_order_acquire);
    return existing != nullptr ? existing : make_and_publish(slot, make, discard);
}

/// Makes `value` at least `least`.
template <class Number>
void raise_to(std::atomic<Number>& value, Number least) noexcept {
    Number now = value.load();
    while (now < least && !value.compare_exchange_weak(now, least)) {
    }
}

}  // namespace cudrive::inline v2::detail
