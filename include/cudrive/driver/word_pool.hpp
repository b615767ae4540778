#pragma once

#include <cudrive/core/scope_guard.hpp>
#include <cudrive/driver/call_site.hpp>
#include <cudrive/driver/guards.hpp>

#include <cuda.h>

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <mutex>
#include <utility>

namespace cudrive::inline v2::detail {

/// A word of pinned host memory that a stream sets once it gets there. Each has a cache line to
/// itself, so that threads spinning on different words leave each other alone.
struct alignas(64) host_word {
    std::atomic<std::uint32_t> value{0};
    CUdeviceptr address = 0;
    host_word* next = nullptr;

    /// The acquire makes all that the stream wrote before visible to this thread.
    [[nodiscard]] bool written() const noexcept {
        return value.load(std::memory_order_acquire) != 0;
    }
};

/// One context's host words. A word goes to a new owner only when no stream can still write it.
class word_pool {
public:
    /// An unwritten word. Allocates only when more are in use than ever before.
    host_word& take(CUcontext context, const call_site& site) {
        host_word* word = spare_.exchange(nullptr);
        if (word == nullptr) word = &take_listed(context, site);
        word->value.store(0, std::memory_order_relaxed);
        return *word;
    }

    /// Takes back a word. `pending` says that a stream has yet to write it.
    void give_back(host_word& word, bool pending) noexcept {
        host_word* none = nullptr;
        if (pending || !spare_.compare_exchange_strong(none, &word)) {
            add_listed(pending ? abandoned_ : free_, word);
        }
    }

    void retire() noexcept {
        while (pages_ != nullptr) cu::MemFreeHost(std::exchange(pages_, pages_->next));
    }

private:
    static constexpr std::size_t min_page_words = 1024;

    static void push(host_word*& list, host_word& word) noexcept {
        word.next = std::exchange(list, &word);
    }

    [[gnu::noinline]] void add_listed(host_word*& list, host_word& word) noexcept {
        const std::scoped_lock lock{mutex_};
        push(list, word);
    }

    [[gnu::noinline]] host_word& take_listed(CUcontext context, const call_site& site) {
        for (;;) {
            std::size_t count = 0;
            {
                const std::scoped_lock lock{mutex_};
                if (free_ == nullptr) reclaim();
                if (free_ != nullptr) return *std::exchange(free_, free_->next);
                count = std::max(min_page_words, total_ / 4);
            }
            add_page(count, context, site);
        }
    }

    // Frees the abandoned words that have been written since. If those are few it leaves them for
    // later and lets the pool grow, or else each take could cost a walk over all the rest.
    void reclaim() noexcept {
        std::size_t all = 0;
        std::size_t written = 0;
        for (const host_word* word = abandoned_; word != nullptr; word = word->next) {
            ++all;
            if (word->written()) ++written;
        }
        if (written * 4 < all) return;
        for (host_word* rest = std::exchange(abandoned_, nullptr); rest != nullptr;) {
            host_word& word = *std::exchange(rest, rest->next);
            push(word.written() ? free_ : abandoned_, word);
        }
    }

    // The first word of a page only links the pages together.
    void add_page(std::size_t count, CUcontext context, const call_site& site) {
        const context_guard current{context, site};
        const relaxed_capture relaxed;
        void* memory = nullptr;
        site.call(cu::MemHostAlloc, &memory, count * sizeof(host_word), CU_MEMHOSTALLOC_DEVICEMAP);
        const scope_fail undo{[&] { cu::MemFreeHost(memory); }};
        CUdeviceptr address = 0;
        site.call(cu::MemHostGetDevicePointer, &address, memory, 0);

        auto* words = static_cast<host_word*>(memory);
        const std::scoped_lock lock{mutex_};
        for (std::size_t i = 0; i < count; ++i) {
            auto* word = ::new (words + i) host_word{.address = address + (i * sizeof(host_word))};
            push(i == 0 ? pages_ : free_, *word);
        }
        total_ += count;
    }

    // A task usually gives one word back just before it takes the next, and so needs no lock.
    std::atomic<host_word*> spare_{nullptr};
    std::mutex mutex_;  // for the rest
    host_word* free_ = nullptr;
    host_word* abandoned_ = nullptr;
    host_word* pages_ = nullptr;
    std::size_t total_ = 0;
};

}  // namespace cudrive::inline v2::detail
