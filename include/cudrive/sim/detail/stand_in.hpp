#pragma once

#include <cudrive/core/gpu_copyable.hpp>
#include <cudrive/sim/detail/objects.hpp>
#include <cudrive/sim/types.hpp>

#include <array>
#include <cstddef>
#include <cstring>
#include <functional>
#include <memory>
#include <new>
#include <string_view>
#include <type_traits>
#include <utility>

namespace cudrive::inline v2::detail::simulated {

template <class Visit>
void for_each_index(const sim::index3d& shape, const Visit& visit) {
    for (unsigned z = 0; z < shape.z; ++z) {
        for (unsigned y = 0; y < shape.y; ++y) {
            for (unsigned x = 0; x < shape.x; ++x) visit(sim::index3d{x, y, z});
        }
    }
}

template <class T>
T read_argument(const std::byte* from) noexcept {
    alignas(T) std::array<std::byte, sizeof(T)> bytes{};  // NOLINT(bugprone-sizeof-expression)
    std::memcpy(bytes.data(), from, bytes.size());
    return *std::launder(reinterpret_cast<T*>(bytes.data()));
}

/// Wraps `body`, whose signature the last parameter carries, with the layout that a kernel with the
/// same parameters has.
template <class Body, class Where, class... Params>
std::shared_ptr<const stand_in> make_stand_in(
    std::string_view name, Body body,
    std::type_identity<std::function<void(Where, Params...)>> /*signature*/) {
    using place = std::remove_cvref_t<Where>;
    static_assert(std::is_same_v<place, sim::thread> || std::is_same_v<place, sim::grid>,
                  "cudrive: a stand-in's first parameter is a sim::thread or a sim::grid");
    static_assert((is_gpu_copyable<Params> && ...),
                  "cudrive: a stand-in's other parameters are the kernel's, by value");

    auto made = std::make_shared<stand_in>();
    made->name = name;
    std::size_t end = 0;
    [[maybe_unused]] const auto lay_out = [&](std::size_t size, std::size_t alignment,
                                              bool pointer) {
        const std::size_t offset = (end + alignment - 1) / alignment * alignment;
        made->parameters.push_back({offset, size, pointer});
        end = offset + size;
    };
    // NOLINTNEXTLINE(bugprone-sizeof-expression): a pointer's own size is meant
    (lay_out(sizeof(Params), alignof(Params), std::is_pointer_v<Params>), ...);

    const auto run = [function = std::move(body)](const sim::grid& shape, Params... args) {
        if constexpr (std::is_same_v<place, sim::grid>) {
            function(shape, args...);
        } else {
            for_each_index(shape.grid_dim, [&](sim::index3d block_idx) {
                for_each_index(shape.block_dim, [&](sim::index3d thread_idx) {
                    function(sim::thread{thread_idx, block_idx, shape.block_dim, shape.grid_dim},
                             args...);
                });
            });
        }
    };
    made->run = [run, layout = &made->parameters](const sim::grid& shape,
                                                  [[maybe_unused]] const std::byte* arguments) {
        [&]<std::size_t... I>(std::index_sequence<I...>) {
            run(shape, read_argument<Params>(arguments + (*layout)[I].offset)...);
        }(std::index_sequence_for<Params...>{});
    };
    return made;
}

}  // namespace cudrive::inline v2::detail::simulated
