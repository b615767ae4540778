#pragma once

#include <cudrive/gpu.hpp>

#include "support/rig.hpp"

#include <cstddef>

namespace test {

/// A rig for seeing whose data some work reads, and how much of the pool is taken.
struct lifetime_rig : rig {
    static constexpr std::size_t count = 1024;
    static constexpr std::size_t bytes = count * sizeof(int);

    /// A buffer of `stream`, in which the host has seen `value` arrive.
    [[nodiscard]] cudrive::device_buffer<int> filled(int value) const {
        cudrive::device_buffer<int> made{stream, count};
        cudrive::fill(stream, made, value);
        stream.synchronize();
        return made;
    }

    /// Queues copying the first element of `from` to `out`, with a kernel.
    template <class Memory>
    void read(const cudrive::stream& on, const Memory& from) {
        cudrive::launch(on, run.add, {}, from, out, 0, 1U);
    }

    /// What `read` has read, once all work is done.
    [[nodiscard]] int result() const {
        cudrive::context{gpu}.synchronize();
        return out[0];
    }

    /// How many of those buffers are not released yet.
    [[nodiscard]] std::size_t pending() const {
        return cudrive::memory_pool::of(gpu).stats().used / bytes;
    }

    /// How many are left once all that was dropped is released.
    [[nodiscard]] std::size_t kept() const {
        gpu.drain();
        return pending();
    }

    cudrive::pinned_buffer<int> out{stream, 1};
};

}  // namespace test
