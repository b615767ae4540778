#pragma once

#include <cudrive/core/access.hpp>
#include <cudrive/core/error.hpp>
#include <cudrive/core/error_handler.hpp>
#include <cudrive/core/scope_guard.hpp>
#include <cudrive/gpu/device.hpp>
#include <cudrive/lifetime/use.hpp>
#include <cudrive/memory/address_range.hpp>
#include <cudrive/memory/detail/buffer_interface.hpp>
#include <cudrive/memory/detail/mapping.hpp>
#include <cudrive/memory/mapped_buffer.hpp>
#include <cudrive/memory/memory_kind.hpp>
#include <cudrive/memory/physical_memory.hpp>
#include <cudrive/memory/span.hpp>

#include <algorithm>
#include <cstddef>
#include <limits>
#include <optional>
#include <source_location>
#include <system_error>
#include <type_traits>
#include <utility>

namespace cudrive::inline v2 {

/// How to make a growing buffer.
struct growing_buffer_options {
    /// The most elements that it can ever have; by default as many as the device's memory holds.
    /// That takes addresses, not memory.
    std::optional<std::size_t> max_size{};
};

/// Uninitialised device memory that grows without moving, so pointers into it stay valid and
/// queued work goes on using it. It is move-only, and can be dropped at any time.
template <gpu_element T>
    requires(!std::is_const_v<T>)
class growing_buffer : public detail::buffer_interface<growing_buffer<T>, T, memory_kind::device> {
public:
    /// One that cannot grow, as a moved-from one cannot.
    growing_buffer() = default;

    /// An empty buffer, whose `data()` is already final.
    explicit growing_buffer(const device& gpu, growing_buffer_options options = {},
                            std::source_location where = std::source_location::current())
        : max_size_{options.max_size ? *options.max_size : gpu.total_memory(where) / sizeof(T)} {
        if (max_size_ > std::numeric_limits<std::size_t>::max() / sizeof(T)) {
            detail::refuse(std::errc::value_too_large, where, "the size of ", max_size_,
                           " elements of ", sizeof(T), " bytes overflows");
        }
        mapped_ = mapped_buffer<T>{address_range{gpu, max_size_ * sizeof(T), where}, 0, where};
    }

    growing_buffer(growing_buffer&& other) noexcept
        : mapped_{std::move(other.mapped_)},
          size_{std::exchange(other.size_, 0)},
          max_size_{std::exchange(other.max_size_, 0)} {}

    growing_buffer& operator=(growing_buffer other) noexcept {
        std::swap(mapped_, other.mapped_);
        std::swap(size_, other.size_);
        std::swap(max_size_, other.max_size_);
        return *this;
    }

    ~growing_buffer() = default;

    /// Sets the size. Past the capacity it maps half as much again, or just enough if memory is
    /// short. Shrinking keeps the memory until `shrink_to_fit`, and a failure changes nothing.
    void resize(std::size_t count, std::source_location where = std::source_location::current()) {
        const std::size_t ample = std::min(capacity() + (capacity() / 2), max_size_);
        try {
            if (count > capacity() && count < ample) reserve(ample, where);
        } catch (const error& failure) {
            if (!failure.is_out_of_memory()) throw;
        }
        reserve(count, where);
        size_ = count;
    }

    /// Maps just enough memory for `count` elements. A failure changes nothing.
    void reserve(std::size_t count, std::source_location where = std::source_location::current()) {
        if (count <= capacity()) return;
        if (count > max_size_) {
            detail::refuse(std::errc::value_too_large, where, "growing a buffer to ", count,
                           " elements: its max_size is ", max_size_);
        }
        detail::mapping& now = *detail::access::state(mapped_).get();
        const auto gpu = detail::access::make<device>(*now.context().device);
        const std::size_t wanted = count * sizeof(T);
        const detail::scope_fail undo{
            [&, before = now.bytes()] { detail::reporting_errors([&] { now.hold(before); }); }};
        now.hold(wanted);
        while (now.bytes() < wanted) {
            const std::size_t bytes = next_piece(gpu, now.bytes(), wanted - now.bytes(), where);
            now.append(physical_memory{gpu, bytes, where}, where);
        }
    }

    /// Gives back the memory beyond its size, once the queued work and the graphs that use it are
    /// done. It does not wait, and may keep a quarter more than it needs. If it shrinks, `data()`
    /// stays, but spans from before are refused.
    void shrink_to_fit(std::source_location where = std::source_location::current()) {
        auto& state = detail::access::state(mapped_);
        if (!state) return;
        if (auto smaller = state->successor(size_ * sizeof(T), where))
            state = detail::owning_ref{std::move(smaller)};
    }

    /// Says what `gpu` may do with it, however it grows. At first only its own device has access.
    void set_access(const device& gpu, memory_access allowed,
                    std::source_location where = std::source_location::current()) {
        mapped_.set_access(gpu, allowed, where);
    }

    /// The first element. It never changes, and only kernels and raw calls may follow it.
    [[nodiscard]] T* data() noexcept { return mapped_.data(); }
    [[nodiscard]] const T* data() const noexcept { return mapped_.data(); }

    /// The number of elements.
    [[nodiscard]] std::size_t size() const noexcept { return size_; }

    /// The size up to which growing calls no driver function.
    [[nodiscard]] std::size_t capacity() const noexcept {
        return std::min(mapped_.size(), max_size_);
    }

    /// The size that it can never pass.
    [[nodiscard]] std::size_t max_size() const noexcept { return max_size_; }

private:
    friend detail::access;

    // Memory goes back in the pieces that it came in, so each adds a quarter at most. But what
    // cannot fit is asked for whole, rather than taking all that others have left on the way.
    static std::size_t next_piece(const device& gpu, std::size_t mapped, std::size_t missing,
                                  std::source_location where) {
        const std::size_t granule = physical_memory::granularity(gpu, where);
        const std::size_t most = std::max(granule, mapped / 4 / granule * granule);
        return missing <= most || missing > gpu.free_memory(where) ? missing : most;
    }

    [[nodiscard]] detail::resource* used_resource() const noexcept {
        return detail::access::used_resource(mapped_);
    }

    mapped_buffer<T> mapped_;
    std::size_t size_ = 0;
    std::size_t max_size_ = 0;
};

}  // namespace cudrive::inline v2
