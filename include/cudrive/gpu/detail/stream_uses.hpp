#pragma once

#include <cudrive/core/publish.hpp>
#include <cudrive/gpu/detail/stream_state.hpp>
#include <cudrive/lifetime/fence.hpp>
#include <cudrive/lifetime/release_queue.hpp>

#include <cuda.h>

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <source_location>
#include <system_error>
#include <utility>
#include <vector>

namespace cudrive::inline v2::detail {

/// A stream that some memory was used on. It does not keep the stream alive, so that a long-lived
/// buffer does not collect every stream that ever read it.
class stream_use {
public:
    /// An owned stream goes by its flag, which outlives it, since its handle may be reused.
    using identity = std::pair<std::uintptr_t, std::uintptr_t>;

    explicit stream_use(const stream_ref& used) noexcept
        : id_{id_of(used)},
          owner_{used.owner.weak()},
          finished_{used.owner ? used.owner->finished : nullptr},
          fence_{*used.context, used.handle} {}

    static identity id_of(const stream_ref& used) noexcept {
        const auto number = [](const void* p) { return reinterpret_cast<std::uintptr_t>(p); };
        if (used.owner) return {number(used.owner->finished.get()), 0};
        return {number(used.handle), number(used.context)};
    }

    [[nodiscard]] identity id() const noexcept { return id_; }

    /// Valid until it is `finished()`.
    [[nodiscard]] CUstream handle() const noexcept { return fence_.stream(); }

    /// Whether the stream is gone, and all its work done.
    [[nodiscard]] bool finished() const noexcept { return finished_ && finished_->load(); }

    /// Follows the work that was in the stream at the first poll.
    readiness poll() noexcept {
        if (finished()) return readiness::ready;
        if (!finished_ || !fence_.needs_stream()) return fence_.poll();
        const std::shared_ptr<stream_state> alive = owner_.lock();
        return alive ? fence_.poll() : readiness::waiting;
    }

private:
    identity id_;
    std::weak_ptr<stream_state> owner_;
    std::shared_ptr<std::atomic<bool>> finished_;
    fence fence_;
};

/// The streams, other than its own, that some memory was used on. Threads may add at once.
class other_streams {
public:
    void add(const stream_ref& used) {
        const stream_use::identity id = stream_use::id_of(used);
        const auto place = [&] {
            return std::lower_bound(uses_.begin(), uses_.end(), id,
                                    [](const stream_use& use, auto key) { return use.id() < key; });
        };
        const std::scoped_lock lock{mutex_};
        if (const auto at = place(); at != uses_.end() && at->id() == id) return;
        if (uses_.size() >= prune_at_) {
            std::erase_if(uses_, [](const stream_use& use) { return use.finished(); });
            prune_at_ = 2 * (uses_.size() + 4);
        }
        uses_.emplace(place(), used);
    }

    /// For the memory's last owner, once nobody can add any more.
    readiness poll() noexcept {
        readiness all = readiness::ready;
        for (stream_use& use : uses_) all = std::max(all, use.poll());
        return all;
    }

    /// For the last owner too.
    [[nodiscard]] const std::vector<stream_use>& all() const noexcept { return uses_; }

private:
    std::mutex mutex_;
    std::vector<stream_use> uses_;  // by id
    std::size_t prune_at_ = 0;
};

/// Every stream that a buffer, or another object that work can use, was used on. The usual case,
/// its own alone, allocates nothing. It need not have one of its own.
class stream_uses {
public:
    stream_uses() = default;
    explicit stream_uses(const stream_ref& home) noexcept : home_{home} {}

    stream_uses(stream_uses&& other) noexcept
        : home_{std::exchange(other.home_, std::nullopt)}, others_{other.take_others().release()} {}

    stream_uses& operator=(stream_uses&& other) noexcept {
        home_ = std::exchange(other.home_, std::nullopt);
        delete others_.exchange(other.take_others().release());
        return *this;
    }

    ~stream_uses() { delete others_.load(); }

    static void refuse_per_thread(const stream_ref& used, const call_site& site) {
        if (used.handle == CU_STREAM_PER_THREAD) {
            site.refuse(std::errc::invalid_argument,
                        "a buffer cannot follow the per-thread stream, which no other thread can "
                        "reach: use a span of it, and keep the buffer until the work is done");
        }
    }

    /// Makes no driver call.
    void note(const stream_ref& used, const call_site& site) const {
        if (home_ && home_->same_as(used)) return;
        refuse_per_thread(used, site);
        publish_once(
            others_, [] { return new other_streams; }, std::default_delete<other_streams>{})
            ->add(used);
    }

    [[nodiscard]] const std::optional<stream_ref>& home() const noexcept { return home_; }
    [[nodiscard]] const other_streams* others() const noexcept { return others_.load(); }

    std::unique_ptr<other_streams> take_others() noexcept {
        return std::unique_ptr<other_streams>{others_.exchange(nullptr)};
    }

private:
    std::optional<stream_ref> home_;
    mutable std::atomic<other_streams*> others_{nullptr};
};

/// A release that follows the work on every stream that used an object. It waits on the host:
/// making the streams wait for each other would stall an upload behind the kernels that read it.
class release_after_uses : public release_job {
public:
    readiness poll() noexcept override {
        return std::max(home_ ? home_->poll() : readiness::ready,
                        others_ ? others_->poll() : readiness::ready);
    }

protected:
    /// Takes over the record of an object that nobody can use any more.
    void follow(stream_uses& dropped) noexcept {
        if (const auto& home = dropped.home()) home_.emplace(*home);
        others_ = dropped.take_others();
    }

private:
    std::optional<stream_use> home_;
    std::unique_ptr<other_streams> others_;
};

/// What every `used_on` does. An object that holds nothing has no `uses`.
inline void note_use(const stream_uses* uses, const stream_ref& used, std::source_location where) {
    const call_site site{"noting a use on a stream", used.context->ordinal(), where};
    used.context->status().require_intact(site);
    if (uses != nullptr) uses->note(used, site);
}

}  // namespace cudrive::inline v2::detail
