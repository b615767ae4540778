/// Where counted objects live. A record is reused and never freed, so a stale reference can always
/// look at it, and learn that its object is gone.
#pragma once

#include <cudrive/core/immortal.hpp>
#include <cudrive/core/os/types.hpp>
#include <cudrive/core/process.hpp>
#include <cudrive/core/thread_marks.hpp>

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <mutex>
#include <utility>

namespace cudrive::inline v2::detail {

class counted;

/// The head of a record. Its object follows.
struct alignas(std::max_align_t) record {
    static constexpr std::uint64_t generation_step = std::uint64_t{1} << 32U;

    /// The generation, which rises with each reuse, and below it the count of references. They
    /// share a word, so that checking the one and raising the other are a single step.
    std::atomic<std::uint64_t> state{0};
    counted* object = nullptr;
    void (*give_back)(record&) noexcept = nullptr;  ///< once its object has been destroyed
    record* next = nullptr;                         ///< while it is idle, or in a `disposal_list`
    /// Whether its object has had a `weak_ref`. If not, nothing can race with a sole owner.
    std::atomic<bool> viewed{false};

    static constexpr std::uint64_t references(std::uint64_t word) noexcept {
        return word % generation_step;
    }

    static constexpr std::uint64_t generation(std::uint64_t word) noexcept {
        return word - references(word);
    }
};

/// The idle records that have room for `Bytes`. An object is often made just after another is
/// dropped, so each thread keeps one to itself, and then needs no lock.
template <std::size_t Bytes>
class record_store {
public:
    /// A record with no references.
    static record& take() {
        record* spare = std::exchange(mine().spare, nullptr);
        return spare != nullptr ? *spare : take_listed();
    }

private:
    struct thread_share {
        record* spare = nullptr;
        bool open = false;  // the thread will hand its spare in when it ends
    };

    static thread_share& mine() noexcept {
        static constinit thread_local thread_share share;
        return share;
    }

    static record_store& shared() noexcept {
        static immortal<record_store> store;
        return *store;
    }

    static void give_back(record& idle) noexcept {
        const std::uint64_t next =
            idle.state.load(std::memory_order_relaxed) + record::generation_step;
        if (next == 0) return;  // after 2^32 lives it retires, so that no generation comes twice
        idle.state.store(next, std::memory_order_relaxed);
        idle.viewed.store(false, std::memory_order_relaxed);
        if (!mine().open || mine().spare != nullptr) return list(idle);
        mine().spare = &idle;
    }

    [[gnu::noinline]] static record& take_listed() {
        // MinGW frees a thread's variables before it runs their destructors. And registering one
        // takes the loader's lock, which a plugin's initialiser may hold as it waits for our
        // thread.
        if (!os::windows && !marks().in_service) {
            static thread_local const struct hand_in {
                hand_in() noexcept { mine().open = true; }
                ~hand_in() {
                    if (record* spare = std::exchange(mine(), {}).spare) list(*spare);
                }
            } at_thread_exit;
        }
        record_store& store = shared();
        {
            const std::scoped_lock lock{store.mutex_};
            if (store.listed_ != nullptr) return *std::exchange(store.listed_, store.listed_->next);
        }
        return *::new (::operator new(sizeof(record) + Bytes)) record{.give_back = give_back};
    }

    [[gnu::noinline]] static void list(record& idle) noexcept {
        if (process::self().threads_lost()) return;  // one of them may hold the lock
        const std::scoped_lock lock{shared().mutex_};
        idle.next = std::exchange(shared().listed_, &idle);
    }

    std::mutex mutex_;
    record* listed_ = nullptr;
};

}  // namespace cudrive::inline v2::detail
