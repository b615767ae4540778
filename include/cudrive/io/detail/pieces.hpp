/// How a transfer is cut into pieces, and shared out among the helper threads.
#pragma once

#include <cudrive/async/offload.hpp>
#include <cudrive/async/task.hpp>
#include <cudrive/async/wait.hpp>
#include <cudrive/async/when_all.hpp>
#include <cudrive/core/error.hpp>
#include <cudrive/core/scope_guard.hpp>
#include <cudrive/io/detail/transfer_plan.hpp>

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <functional>
#include <optional>
#include <stop_token>
#include <utility>
#include <vector>

namespace cudrive::inline v2::detail {

/// The helper threads of all transfers. Each holds two blocks at most, which bounds pinned memory.
struct staging_pool {
    static constexpr std::size_t threads = 8;
    static constexpr std::size_t block_bytes = std::size_t{4} << 20U;
};

/// A part of a transfer, which fits in a block.
struct piece {
    std::size_t offset = 0;  ///< from the start of the transfer
    std::size_t bytes = 0;
};

/// Gives each piece to one helper. The cuts fall on whole blocks of the file, so that no two
/// helpers write to the same sector.
class piece_dealer {
public:
    explicit piece_dealer(const transfer_plan& plan) noexcept
        : plan_{&plan},
          lead_{plan.file_offset % block},
          count_{plan.bytes == 0 ? 0 : (lead_ + plan.bytes + block - 1) / block} {}

    [[nodiscard]] std::size_t count() const noexcept { return count_; }
    [[nodiscard]] bool empty() const noexcept { return next_.load() >= count_; }

    /// The next piece, if one is left. Throws `cancelled` after a stop request.
    std::optional<piece> deal(const std::stop_token& stop) {
        if (stop.stop_requested()) throw cancelled{plan_->where};
        const std::size_t index = next_.fetch_add(1);
        if (index >= count_) return std::nullopt;
        const std::size_t begin = std::max(index * block, lead_) - lead_;
        const std::size_t end = std::min(((index + 1) * block) - lead_, plan_->bytes);
        return piece{begin, end - begin};
    }

    /// Lets the helpers end after the pieces in hand.
    void halt() noexcept { next_.store(count_); }

    /// The same after a failure. True for the first, which speaks for the whole transfer.
    [[nodiscard]] bool fail() noexcept {
        halt();
        return !failed_.exchange(true);
    }

private:
    static constexpr std::size_t block = staging_pool::block_bytes;

    const transfer_plan* plan_;
    std::size_t lead_;  // how much of its first block comes before the transfer
    std::size_t count_;
    std::atomic<std::size_t> next_{0};
    std::atomic<bool> failed_{false};
};

/// Gives a helper its next piece; nothing if it is to return.
using piece_source = std::function<std::optional<piece>()>;

/// One helper's part in a transfer. Between pieces it gives way to much smaller transfers.
template <class Work>
struct helper_share {
    void run_steps(const std::stop_token& stop, const std::function<bool()>& give_way) const try {
        if (dealer->empty()) return;
        bool begun = false;
        (*work)([&]() -> std::optional<piece> {
            if (std::exchange(begun, true) && !dealer->empty() && give_way()) return std::nullopt;
            return dealer->deal(stop);
        });
    } catch (const cancelled&) {
        throw;
    } catch (...) {
        if (dealer->fail()) throw;
    }

    std::size_t length;
    piece_dealer* dealer;
    const Work* work;
};

/// Runs `work(piece_source)` on up to `most` helpers, as often as it takes, and ends when they all
/// have.
template <class Work>
task<> share_out(const transfer_plan& plan, Work work, std::size_t most = staging_pool::threads) {
    piece_dealer dealer{plan};
    const helper_share<Work> help{plan.bytes, &dealer, &work};
    std::vector<task<>> helpers;
    while (helpers.size() < std::min(dealer.count(), most)) {
        helpers.push_back(as_task(offload_to<staging_pool>(help, plan.where)));
    }
    task<> all = when_all(std::move(helpers));
    const auto halt = [&dealer] { dealer.halt(); };
    const scope_exit on_exit{halt};  // a task that is destroyed first has to wait for its helpers
    co_await all;
}

}  // namespace cudrive::inline v2::detail
