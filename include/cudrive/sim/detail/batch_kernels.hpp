/// Stand-ins for the kernels that cudrive's batches load by themselves.
#pragma once

#include <cudrive/sim/detail/machine.hpp>
#include <cudrive/sim/detail/stand_in.hpp>
#include <cudrive/sim/types.hpp>

#include <array>
#include <atomic>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <functional>
#include <string_view>
#include <type_traits>

namespace cudrive::inline v2::detail::simulated {

/// Registers them if `code` has them.
inline void add_batch_kernels(machine& m, std::string_view code) {
    using std::uint64_t;
    if (code.find(".entry cudrive_batch_copy") == std::string_view::npos) return;
    const auto add = [&]<class Low>(const char* name,
                                    void (*body)(std::byte*, uint64_t, Low, uint64_t)) {
        std::function whole = [body](sim::grid, std::byte* to, uint64_t bytes, Low low,
                                     uint64_t high, uint64_t* word, uint64_t* counter) {
            body(to, bytes, low, high);
            if (word != nullptr)
                std::atomic_ref{*word}.store(++*counter, std::memory_order_release);
        };
        m.stand_ins[name] = make_stand_in(name, whole, std::type_identity<decltype(whole)>{});
    };
    add(
        "cudrive_batch_copy", +[](std::byte* to, uint64_t bytes, const void* from, uint64_t) {
            std::memcpy(to, from, bytes);
        });
    add(
        "cudrive_batch_fill", +[](std::byte* to, uint64_t bytes, uint64_t low, uint64_t high) {
            const auto pattern = std::bit_cast<std::array<std::byte, 16>>(std::array{low, high});
            for (uint64_t i = 0; i < bytes; ++i) to[i] = pattern[i % pattern.size()];
        });
}

}  // namespace cudrive::inline v2::detail::simulated
