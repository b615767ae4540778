// Written by tools/embed_sender.
R"sender(/// The kernel's end of a `device_channel`. It stands alone, and is the same for nvcc, for
/// `jit::compile`, which has it built in, and for the simulator's stand-ins.
#pragma once

#ifndef __CUDACC_RTC__
#include <cstring>
#include <thread>
#endif

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 700
#error "cudrive: a device_sender needs sm_70 or later, where a thread can wait for its own warp"
#endif

#ifdef __CUDACC__
#define CUDRIVE_HOST_DEVICE __host__ __device__
#else
#define CUDRIVE_HOST_DEVICE  ///< marks what a kernel can call
#endif

// NOLINTBEGIN(*-concat-nested-namespaces, *-avoid-c-arrays): kernels may be in an older C++
namespace cudrive {
/// Changes whenever object layouts do.
inline namespace v2 {
namespace detail {

struct access;

/// A sender takes a ticket, waits until that is below the host's limit, writes its slot, and then
/// marks it. The host reads the slots in order, and raises the limit. Atomics stay on the device.
namespace ring {

using word = unsigned long long;

/// A bit of the limit. A closed ring's limit is thus above any ticket.
constexpr word closed = word{1} << 63U;

/// What a ticket's holder writes last. One that finds the ring closed leaves its slot empty, and
/// marks it so, since the holders of later tickets may have sent already.
CUDRIVE_HOST_DEVICE constexpr unsigned mark(word ticket, bool full) {
    return static_cast<unsigned>(ticket + 1) * 2 + (full ? 1 : 0);
}

/// The host's limit, as it was at some time. An older one in its place would do no harm.
struct alignas(16) sighting {
    word limit;
    word time;
};

/// In device memory, and zero at first. Each has a cache line to itself.
struct counters {
    alignas(128) word tickets;
    alignas(128) sighting seen;
    alignas(128) unsigned looking;  ///< a lock
};

/// Where the parts are. All but the first are in pinned memory.
struct view {
    counters* device;  ///< null for a ring that is known to be closed
    word* limit;
    unsigned* marks;
    unsigned char* slots;
    word last_slot;  ///< one less than a power of two
};

#ifdef __CUDA_ARCH__

template <class T>
__device__ volatile T& shared(T& object) {
    return object;
}

__device__ inline word nanoseconds() {
    word now;
    asm volatile("mov.u64 %0, %globaltimer;" : "=l"(now));
    return now;
}

__device__ inline sighting last_sighting(const view& ring) {
    sighting last;
    asm volatile("ld.volatile.v2.u64 {%0, %1}, [%2];"
                 : "=l"(last.limit), "=l"(last.time)
                 : "l"(&ring.device->seen)
                 : "memory");
    return last;
}

/// The limit, as of 50 us ago at most, or with `fresh` as of this call. Reads of host memory take a
/// microsecond each, one after another, so one thread looks for all.
__device__ inline word limit_of(const view& ring, bool fresh, sighting last) {
    const word since = nanoseconds() - (fresh ? 0 : 50000);
    // The upper bound is for a clock that has been set back.
    for (; last.limit < closed && last.time - since > 1000000000; last = last_sighting(ring)) {
        if (atomicExch(&ring.device->looking, 1) != 0) {
            __nanosleep(500);
            continue;
        }
        const word began = nanoseconds();
        const word found = shared(*ring.limit);
        asm volatile("st.volatile.v2.u64 [%0], {%1, %2};" ::"l"(&ring.device->seen), "l"(found),
                     "l"(began)
                     : "memory");
        shared(ring.device->looking) = 0;
        return found;
    }
    return last.limit;
}

__device__ inline word take_ticket(const view& ring) {
    return atomicAdd(&ring.device->tickets, word{1});
}

/// Takes one only if there is room for it, and gives `closed` if not. A ticket cannot be given
/// back, so this must compare and swap, which one thread does for its warp.
__device__ inline word try_ticket(const view& ring) {
    unsigned lane;
    asm("mov.u32 %0, %laneid;" : "=r"(lane));
    const unsigned peers = __match_any_sync(__activemask(), reinterpret_cast<word>(ring.device));
    const unsigned rank = __popc(peers & ((1U << lane) - 1));
    word first = 0;
    word end = 0;
    for (unsigned pause = 64; rank == 0; pause = min(2 * pause, 1U << 19U)) {
        word limit = limit_of(ring, false, last_sighting(ring));
        first = shared(ring.device->tickets);
        if (first + __popc(peers) > limit) limit = limit_of(ring, true, {});
        end = limit >= closed ? 0 : min(first + __popc(peers), limit);
        if (end <= first || atomicCAS(&ring.device->tickets, first, end) == first) break;
        __nanosleep(pause);
    }
    const word ticket = __shfl_sync(peers, first, __ffs(peers) - 1) + rank;
    return ticket < __shfl_sync(peers, end, __ffs(peers) - 1) ? ticket : closed;
}

/// Sleeps for less than the host needs to go round the ring so often.
__device__ inline void wait_for(word laps) {
    __nanosleep(static_cast<unsigned>(min(laps, word{100})) * 1000 + 200);
}

/// The fence orders all that the thread has written, anywhere, before the mark.
__device__ inline void publish(unsigned& mark, unsigned value) {
    asm volatile("st.release.sys.u32 [%0], %1;" ::"l"(&mark), "r"(value) : "memory");
}

#else

inline sighting last_sighting(const view& /*ring*/) {
    return {};
}

inline word limit_of(const view& ring, bool /*fresh*/, sighting /*last*/) {
    return __atomic_load_n(ring.limit, __ATOMIC_ACQUIRE);
}

inline word take_ticket(const view& ring) {
    return __atomic_fetch_add(&ring.device->tickets, 1, __ATOMIC_RELAXED);
}

inline word try_ticket(const view& ring) {
    word ticket = __atomic_load_n(&ring.device->tickets, __ATOMIC_RELAXED);
    do {
        const word limit = limit_of(ring, true, {});
        if (limit >= closed || ticket >= limit) return closed;
    } while (!__atomic_compare_exchange_n(&ring.device->tickets, &ticket, ticket + 1, true,
                                          __ATOMIC_RELAXED, __ATOMIC_RELAXED));
    return ticket;
}

inline void wait_for(word /*laps*/) {
    std::this_thread::yield();
}

inline void publish(unsigned& mark, unsigned value) {
    __atomic_store_n(&mark, value, __ATOMIC_RELEASE);
}

#endif

/// A `T`'s bytes, aligned as well as a slot is, so that they cross the bus in few writes.
template <class T>
struct alignas(sizeof(T) % 16 == 0 ? 16 : sizeof(T) & (~sizeof(T) + 1)) slot {
    unsigned char bytes[sizeof(T)];
};

}  // namespace ring
}  // namespace detail

/// What a kernel takes for a `device_channel<T>`. Any threads of any grids may use it at once. Its
/// calls learn within 50 us that the channel has been closed or dropped, or that exit has begun.
template <class T>
class device_sender {
public:
    /// One whose channel is closed.
    device_sender() = default;

    /// Sends `message`, after waiting for room; false if the channel is closed. One thread's
    /// messages arrive in order, and whatever it wrote before one is visible to the receiver.
    // NOLINTNEXTLINE(modernize-use-nodiscard): a kernel that ends anyway need not care
    CUDRIVE_HOST_DEVICE bool send(const T& message) const {
        namespace ring = detail::ring;
        if (ring_.device == nullptr) return false;
        const ring::sighting last = ring::last_sighting(ring_);  // the two accesses overlap
        const ring::word ticket = ring::take_ticket(ring_);
        ring::word limit = ring::limit_of(ring_, false, last);
        while (ticket >= limit) {
            // The first in line keeps asking the host.
            if (ticket > limit) ring::wait_for((ticket - limit) / (ring_.last_slot + 32));
            limit = ring::limit_of(ring_, ticket == limit, ring::last_sighting(ring_));
        }
        if (limit < ring::closed) return write(ticket, message);
        if (ticket < limit - ring::closed) mark(ticket, false);
        return false;
    }

    /// The same without waiting: false also if the channel is full.
    CUDRIVE_HOST_DEVICE bool try_send(const T& message) const {  // NOLINT(modernize-use-nodiscard)
        if (ring_.device == nullptr) return false;
        const detail::ring::word ticket = detail::ring::try_ticket(ring_);
        return ticket != detail::ring::closed && write(ticket, message);
    }

    /// Whether the host wants no more. A long kernel can ask this often, and return.
    CUDRIVE_HOST_DEVICE bool closed() const {  // NOLINT(modernize-use-nodiscard)
        namespace ring = detail::ring;
        return ring_.device == nullptr ||
               ring::limit_of(ring_, false, ring::last_sighting(ring_)) >= ring::closed;
    }

private:
    friend detail::access;

    CUDRIVE_HOST_DEVICE explicit device_sender(const detail::ring::view& of) : ring_(of) {}

    // NOLINTNEXTLINE(modernize-use-nodiscard)
    CUDRIVE_HOST_DEVICE bool write(detail::ring::word ticket, const T& message) const {
        detail::ring::slot<T> copy;
        memcpy(&copy, static_cast<const void*>(&message), sizeof copy);
        reinterpret_cast<detail::ring::slot<T>*>(ring_.slots)[ticket & ring_.last_slot] = copy;
        mark(ticket, true);
        return true;
    }

    CUDRIVE_HOST_DEVICE void mark(detail::ring::word ticket, bool full) const {
        detail::ring::publish(ring_.marks[ticket & ring_.last_slot],
                              detail::ring::mark(ticket, full));
    }

    detail::ring::view ring_{};
};

}  // namespace v2
}  // namespace cudrive
// NOLINTEND(*-concat-nested-namespaces, *-avoid-c-arrays)
)sender"
