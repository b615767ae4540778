#pragma once

#include <cudrive/core/access.hpp>
#include <cudrive/core/error.hpp>
#include <cudrive/gpu/stream.hpp>
#include <cudrive/lifetime/use.hpp>
#include <cudrive/memory/detail/allocation.hpp>
#include <cudrive/memory/detail/buffer_interface.hpp>
#include <cudrive/memory/detail/memory_block.hpp>
#include <cudrive/memory/memory_kind.hpp>
#include <cudrive/memory/memory_pool.hpp>
#include <cudrive/memory/span.hpp>

#include <cstddef>
#include <source_location>
#include <system_error>
#include <type_traits>

namespace cudrive::inline v2 {

/// Uninitialised memory that can be dropped at any time and on any thread: it is reused only after
/// the work that uses it. Use `device_buffer`, `pinned_buffer` and `managed_buffer`.
template <gpu_element T, memory_kind Kind>
    requires(!std::is_const_v<T>)
class basic_buffer : public detail::buffer_interface<basic_buffer<T, Kind>, T, Kind> {
public:
    /// An empty buffer with no stream, as a moved-from one is.
    basic_buffer() = default;

    /// Allocates `count` elements, and keeps `home` alive. Only a pool's limit can make it wait.
    basic_buffer(const cudrive::stream& home, std::size_t count,
                 std::source_location where = std::source_location::current())
        : basic_buffer{home, count, where, [](auto& op, std::size_t bytes) {
                           return detail::allocate_as<Kind>(op, bytes);
                       }} {}

    /// The same from `pool`, which it keeps alive too.
    basic_buffer(const cudrive::stream& home, std::size_t count, const memory_pool& pool,
                 std::source_location where = std::source_location::current())
        requires(Kind == memory_kind::device)
        : basic_buffer{home, count, where, [&pool](auto& op, std::size_t bytes) {
                           return detail::allocate_in(pool, op, bytes);
                       }} {}

    /// The stream that it was made on. Throws if there is none.
    [[nodiscard]] cudrive::stream stream(
        std::source_location where = std::source_location::current()) const {
        detail::memory_block* block = state_.block();
        if (block == nullptr)
            detail::refuse(std::errc::invalid_argument, where, "the buffer has no stream");
        return detail::access::make<cudrive::stream>(block->home());
    }

    /// The first element. Only kernels and raw calls may follow a device pointer.
    [[nodiscard]] T* data() noexcept { return static_cast<T*>(state_.data()); }
    [[nodiscard]] const T* data() const noexcept { return static_cast<const T*>(state_.data()); }

    /// The number of elements.
    [[nodiscard]] std::size_t size() const noexcept { return state_.bytes() / sizeof(T); }

private:
    friend detail::access;

    template <class Allocate>
    basic_buffer(const cudrive::stream& home, std::size_t count, std::source_location where,
                 Allocate allocate)
        : state_{Kind, detail::timeline_of(home), count, sizeof(T), where, allocate} {}

    [[nodiscard]] detail::resource* used_resource() const noexcept { return state_.block(); }

    detail::allocation state_;
};

/// Device memory. It is allocated in the order of its stream, and its first use on another stream
/// waits for that, unless it has been waited for already.
template <gpu_element T>
using device_buffer = basic_buffer<T, memory_kind::device>;

/// Pinned host memory, which the host may use at once, and kernels and copies can reach.
template <gpu_element T>
using pinned_buffer = basic_buffer<T, memory_kind::pinned>;

}  // namespace cudrive::inline v2
