/// Simulated streams that write a value, or wait for one.
#pragma once

#include <cudrive/sim/detail/address_space.hpp>
#include <cudrive/sim/detail/call.hpp>
#include <cudrive/sim/detail/exports.hpp>
#include <cudrive/sim/detail/machine.hpp>
#include <cudrive/sim/detail/objects.hpp>

#include <cuda.h>

#include <atomic>
#include <chrono>
#include <memory>
#include <mutex>
#include <type_traits>

namespace cudrive::inline v2::detail::simulated {

/// Queues `action`, which is given the word at `address`.
template <class Word, class Action>
void enqueue_on_word(call& c, CUstream on, CUdeviceptr address, Action action) {
    require(c.m.options.stream_memory_operations, CUDA_ERROR_NOT_SUPPORTED,
            "The device has no stream memory operations");
    const std::shared_ptr<stream> line = c.stream_at(on);
    const std::shared_ptr<block> target = c.m.memory.find_range(address, sizeof(Word));
    require(target && address % sizeof(Word) == 0, CUDA_ERROR_INVALID_VALUE,
            "The address is not an aligned one that the device can reach");
    require(!target->source, CUDA_ERROR_INVALID_VALUE, "The address is in a pool");
    auto* word = reinterpret_cast<Word*>(pointer_to(address));
    c.enqueue(line, {.touches = {target}, .on_device = [=] { action(std::atomic_ref{*word}); }});
}

template <class Word>
void write_value(call& c, CUstream on, CUdeviceptr address, Word value) {
    enqueue_on_word<Word>(c, on, address, [value](std::atomic_ref<Word> word) {
        word.store(value, std::memory_order_release);
    });
}

template <class Word>
bool satisfies(Word seen, Word value, unsigned test) noexcept {
    switch (test) {
        case CU_STREAM_WAIT_VALUE_EQ: return seen == value;
        case CU_STREAM_WAIT_VALUE_AND: return (seen & value) != 0;
        case CU_STREAM_WAIT_VALUE_NOR: return ~(seen | value) != 0;
        default: return static_cast<std::make_signed_t<Word>>(seen - value) >= 0;
    }
}

/// It polls, since the host writes pinned memory unseen. A fault, a reset or the exit ends it.
template <class Word>
void wait_value(call& c, CUstream on, CUdeviceptr address, Word value, unsigned test) {
    require(test <= CU_STREAM_WAIT_VALUE_NOR, CUDA_ERROR_NOT_SUPPORTED, "It cannot flush writes");
    const std::shared_ptr<context> home = c.stream_at(on)->home;
    const auto reset = c.m.gates.emplace_back(std::make_shared<bool>(false));
    enqueue_on_word<Word>(c, on, address, [=, &m = c.m](std::atomic_ref<Word> word) {
        std::unique_lock lock{m.mutex};
        while (!satisfies(word.load(std::memory_order_acquire), value, test) && !*reset &&
               !m.halted && home->fault == CUDA_SUCCESS) {
            m.progress.wait_for(lock, std::chrono::microseconds{200});
        }
    });
}

inline void export_stream_values(export_table& table) {
    table.add("cuStreamWriteValue32_v2",
              [](call& c, CUstream on, CUdeviceptr address, cuuint32_t value, unsigned) {
                  write_value(c, on, address, value);
              });
    table.add("cuStreamWriteValue64_v2",
              [](call& c, CUstream on, CUdeviceptr address, cuuint64_t value, unsigned) {
                  write_value(c, on, address, value);
              });
    table.add("cuStreamWaitValue32_v2",
              [](call& c, CUstream on, CUdeviceptr address, cuuint32_t value, unsigned test) {
                  wait_value(c, on, address, value, test);
              });
    table.add("cuStreamWaitValue64_v2",
              [](call& c, CUstream on, CUdeviceptr address, cuuint64_t value, unsigned test) {
                  wait_value(c, on, address, value, test);
              });
}

}  // namespace cudrive::inline v2::detail::simulated
