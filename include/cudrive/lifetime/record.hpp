/// Where counted objects live. A record is reused and never freed, so a stale reference can always
/// look at it, and learn that its object is gone.
#pragma once

#include <cudrive/core/immortal.hpp>
#include <cudrive/core/process.hpp>

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <mutex>
#include <utility>

namespace cudrive::inline v2::detail {

class counted;
class record_store;

/// The head of a record. Its object follows.
struct alignas(std::max_align_t) record {
    static constexpr std::uint64_t generation_step = std::uint64_t{1} << 32U;

    /// The generation, which rises with each reuse, and below it the count of references. They
    /// share a word, so that checking the one and raising the other are a single step.
    std::atomic<std::uint64_t> state{0};
    counted* object = nullptr;
    record_store* store = nullptr;
    record* next = nullptr;  ///< while it is idle

    static constexpr std::uint64_t references(std::uint64_t word) noexcept {
        return word % generation_step;
    }

    static constexpr std::uint64_t generation(std::uint64_t word) noexcept {
        return word - references(word);
    }
};

/// The idle records of one size.
class record_store {
public:
    /// A record with no references, and room for `Bytes`.
    template <std::size_t Bytes>
    static record& take() {
        static constinit immortal<record_store> store;
        record* spare = (*store).spare_.exchange(nullptr, std::memory_order_acquire);
        return spare != nullptr ? *spare : (*store).take_listed(Bytes);
    }

    /// Takes back one whose object has been destroyed.
    void give_back(record& idle) noexcept {
        const std::uint64_t next =
            idle.state.load(std::memory_order_relaxed) + record::generation_step;
        if (next == 0) return;  // after 2^32 lives it retires, so that no generation comes twice
        idle.state.store(next, std::memory_order_relaxed);
        if (record* older = spare_.exchange(&idle, std::memory_order_acq_rel)) list(*older);
    }

private:
    [[gnu::noinline]] record& take_listed(std::size_t bytes) {
        {
            const std::scoped_lock lock{mutex_};
            if (listed_ != nullptr) return *std::exchange(listed_, listed_->next);
        }
        return *::new (::operator new(sizeof(record) + bytes)) record{.store = this};
    }

    [[gnu::noinline]] void list(record& idle) noexcept {
        if (process::self().threads_lost()) return;  // one of them may hold the lock
        const std::scoped_lock lock{mutex_};
        idle.next = std::exchange(listed_, &idle);
    }

    // An object is often made just after another is dropped, and then needs no lock.
    std::atomic<record*> spare_{nullptr};
    std::mutex mutex_;
    record* listed_ = nullptr;
};

}  // namespace cudrive::inline v2::detail
