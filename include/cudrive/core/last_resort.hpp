#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <new>

namespace cudrive::inline v2::detail {

/// The base of small, short-lived objects that a destructor has to allocate. If the heap refuses,
/// they come from a fixed reserve, so that unwinding from `std::bad_alloc` leaks nothing.
class last_resort {
public:
    [[gnu::noinline]] static void* operator new(std::size_t size) {
        if (void* memory = ::operator new(size, std::nothrow)) return memory;
        for (slot& each : reserve()) {
            if (size <= each.bytes.size() && !each.taken.exchange(true)) return &each;
        }
        throw std::bad_alloc{};
    }

    [[gnu::noinline]] static void operator delete(void* memory) noexcept {
        const auto offset = reinterpret_cast<std::uintptr_t>(memory) -
                            reinterpret_cast<std::uintptr_t>(reserve().data());
        if (offset < sizeof(reserve())) {
            reserve()[offset / sizeof(slot)].taken.store(false);
        } else {
            ::operator delete(memory);
        }
    }

private:
    struct slot {
        alignas(std::max_align_t) std::array<std::byte, 368> bytes;
        std::atomic<bool> taken;
    };

    static std::array<slot, 128>& reserve() noexcept {
        static constinit std::array<slot, 128> slots{};
        return slots;
    }
};

}  // namespace cudrive::inline v2::detail
