// Messages of 16 bytes from a running kernel, against rings written by hand.
#include <cudrive/device_channel.hpp>
#include <cudrive/jit.hpp>

#include "measure.hpp"
#include "suite.hpp"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace bench {
namespace {

using word = unsigned long long;
constexpr unsigned capacity = 1U << 16U;

struct message {
    unsigned thread, number, check, mark;
};

// With `go`, message n waits for the host to set that to n + 1.
constexpr std::string_view ring_source = R"(#include <cudrive/device_sender.hpp>
using word = unsigned long long;
struct alignas(16) message { unsigned thread, number, check, mark; };
constexpr word capacity = 1 << 16;

template <class Send>
__device__ void each(unsigned count, const volatile unsigned* go, Send send) {
    const unsigned thread = blockIdx.x * blockDim.x + threadIdx.x;
    for (unsigned i = 0; i < count; ++i) {
        for (const long long start = clock64(); go && *go <= i;)
            if (clock64() - start > 4000000000LL) return;
        send(message{thread, i, thread + i, 0});
    }
}

extern "C" __global__ void ours(cudrive::device_sender<message> out, unsigned count,
                                const volatile unsigned* go) {
    each(count, go, [&](message next) { out.send(next); });
}

// counters[0] is the next ticket, and counters[16] a copy of *limit. Without marks, a message
// carries its own, so there is no fence, and the thread's other writes may come later.
extern "C" __global__ void by_hand(word* counters, const volatile word* limit, message* slots,
                                   volatile unsigned* marks, unsigned count,
                                   const volatile unsigned* go) {
    each(count, go, [&](message next) {
        const volatile word& known = counters[16];
        word room = known;
        const word ticket = atomicAdd(counters, 1ULL);
        for (; ticket >= room; room = known) {
            if (ticket == room) atomicMax(counters + 16, *limit); else __nanosleep(500);
        }
        next.mark = ticket + 1;
        asm volatile("st.volatile.v4.u32 [%0], {%1, %2, %3, %4};" ::"l"(slots + ticket % capacity),
                     "r"(next.thread), "r"(next.number), "r"(next.check), "r"(next.mark));
        if (!marks) return;
        __threadfence_system();
        marks[ticket % capacity] = ticket + 1;
    });
})";

struct traffic {
    unsigned threads = 1;
    unsigned count = 0;  ///< for each
    bool paced = false;  ///< the host asks for each message, and times that
    std::chrono::microseconds pause{};
};

/// What both sides do with the messages.
class reader {
public:
    reader(const traffic& of, unsigned& go) : traffic_{of}, go_{&go} {
        go = 0;
        trips_.reserve(of.count);
    }

    [[nodiscard]] bool done() const { return taken_ == word{traffic_.threads} * traffic_.count; }

    void ask() {
        if (!traffic_.paced) return;
        for (asked_ = clock::now(); clock::now() - asked_ < traffic_.pause;) {
        }
        asked_ = clock::now();
        std::atomic_ref{*go_}.store(static_cast<unsigned>(taken_) + 1, std::memory_order_release);
    }

    void take(const message& got) {
        if (traffic_.paced) trips_.push_back(seconds_since(asked_) * 1e6);
        wrong_ |= got.check ^ (got.thread + got.number);
        ++taken_;
    }

    /// Microseconds for each trip, or millions a second.
    [[nodiscard]] samples result() const {
        require(wrong_ == 0 && done(), "a message was torn or lost");
        return traffic_.paced ? trips_
                              : samples{static_cast<double>(taken_) / seconds_since(start_) / 1e6};
    }

private:
    traffic traffic_;
    unsigned* go_;
    word taken_ = 0;
    unsigned wrong_ = 0;
    clock::time_point start_ = clock::now();
    clock::time_point asked_;
    samples trips_;
};

cudrive::task<> read_all(cudrive::device_channel<message> from, reader* to, bool many) {
    while (!to->done()) {
        to->ask();
        if (many) {
            const std::vector<message> some = co_await from.receive_many();
            for (const message& each : some) to->take(each);
        } else {
            const std::optional<message> one = co_await from.receive();
            if (!one) break;
            to->take(*one);
        }
    }
}

class rings {
public:
    explicit rings(const rig& r) : rig_{&r} {}

    samples ours(const traffic& asked) {
        const cudrive::device_channel<message> channel{rig_->gpu, {.capacity = capacity}};
        rig_->context.synchronize();
        reader to{asked, go_[0]};
        cudrive::launch(on_, ours_, config_for(asked), channel, asked.count, go_for(asked));
        cudrive::sync_wait(read_all(channel, &to, asked.threads > 1));
        return to.result();
    }

    samples by_hand(const traffic& asked, bool fenced) {
        std::ranges::fill(slots_, message{});
        std::ranges::fill(marks_, 0U);
        limit_[0] = capacity;
        cudrive::fill(on_, counters_, word{0});
        rig_->context.synchronize();
        reader to{asked, go_[0]};
        cudrive::launch(on_, by_hand_, config_for(asked), counters_, limit_, slots_,
                        fenced ? marks_.data() : nullptr, asked.count, go_for(asked));
        message* slots = slots_.data();
        unsigned* marks = marks_.data();
        const auto arrived = [&](word ticket) {
            unsigned& mark = fenced ? marks[ticket % capacity] : slots[ticket % capacity].mark;
            return std::atomic_ref{mark}.load(std::memory_order_acquire) == ticket + 1;
        };
        for (word next = 0; !to.done();) {
            to.ask();
            while (!arrived(next)) {
            }
            const word end = next + (asked.paced ? 1 : 4096);
            for (; next < end && arrived(next); ++next) to.take(slots[next % capacity]);
            std::atomic_ref{limit_[0]}.store(next + capacity, std::memory_order_release);
        }
        return to.result();
    }

private:
    static cudrive::launch_config config_for(const traffic& asked) {
        const unsigned block = std::min(asked.threads, 256U);
        return {asked.threads / block, block};
    }

    unsigned* go_for(const traffic& asked) { return asked.paced ? go_.data() : nullptr; }

    const rig* rig_;
    cudrive::stream on_{rig_->context};
    cudrive::library code_{rig_->context, cudrive::jit::compile(rig_->gpu.arch(), ring_source)};
    cudrive::kernel<void(cudrive::device_sender<message>, unsigned, unsigned*)> ours_{code_,
                                                                                      "ours"};
    cudrive::kernel<void(word*, word*, message*, unsigned*, unsigned, unsigned*)> by_hand_{
        code_, "by_hand"};
    cudrive::device_buffer<word> counters_{on_, 32};
    cudrive::pinned_buffer<word> limit_{on_, 1};
    cudrive::pinned_buffer<message> slots_{on_, capacity};
    cudrive::pinned_buffer<unsigned> marks_{on_, capacity};
    cudrive::pinned_buffer<unsigned> go_{on_, 1};
};

}  // namespace

void device_channel(const rig& r, report& out) {
    rings all{r};
    const auto compare = [&](const std::string& name, const traffic& asked, rule target,
                             double bound) {
        const auto taken = interleave(8, {[&] { return all.ours(asked); },
                                          [&] { return all.by_hand(asked, /*fenced=*/true); },
                                          [&] { return all.by_hand(asked, /*fenced=*/false); }});
        const char* unit = asked.paced ? "us" : "M/s";
        out.add(
            {name + " / a ring by hand", unit, median(taken[0]), median(taken[1]), target, bound});
        out.add({name + " / one with no fence", unit, median(taken[0]), median(taken[2])});
    };
    compare("channel: one thread", {1, 20'000}, rule::ratio_at_least, 0.8);
    compare("channel: 1,024 threads", {1024, 5000}, rule::ratio_at_least, 0.5);
    compare("channel: a trip", {1, 2000, true}, rule::ratio_at_most, 1.5);
    compare("channel: one after a pause", {1, 300, true, std::chrono::microseconds{100}},
            rule::ratio_at_most, 1.5);
    r.context.synchronize();
}

}  // namespace bench
