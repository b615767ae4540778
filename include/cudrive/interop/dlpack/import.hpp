#pragma once

#include <cudrive/core/access.hpp>
#include <cudrive/core/error.hpp>
#include <cudrive/gpu/detail/stream_state.hpp>
#include <cudrive/gpu/detail/stream_uses.hpp>
#include <cudrive/gpu/stream.hpp>
#include <cudrive/interop/dlpack/checks.hpp>
#include <cudrive/interop/dlpack/types.hpp>
#include <cudrive/lifetime/release_queue.hpp>
#include <cudrive/lifetime/shared_handle.hpp>
#include <cudrive/memory/span.hpp>

#include <cstddef>
#include <cstdint>
#include <source_location>
#include <span>
#include <system_error>
#include <type_traits>
#include <utility>

namespace cudrive::inline v2 {

namespace detail {

template <class Managed>
struct dlpack_return final : release_job {
    explicit dlpack_return(Managed& taken) noexcept : managed{&taken} {}

    void release() override {
        if (managed->deleter != nullptr) managed->deleter(managed);
    }

    Managed* managed;
};

struct dlpack_import final : release_after_uses {
    template <class Managed>
    dlpack_import(device_state& home, Managed& taken)
        : device{&home}, give_back{make_job<dlpack_return<Managed>>(taken)} {}

    void dispose(owned_job self) noexcept {
        if (!device->status->intact()) return;
        follow(uses);
        release_queues::of(*device).releases.submit(std::move(self));
    }

    // A deleter may wait for the GPU or for Python's lock, which must hold up neither the thread
    // that drops the tensor nor the recycling of memory.
    void release() override {
        release_queues::of(*device).slow_releases.defer(std::move(give_back));
    }

    device_state* device;
    owned_job give_back;
    stream_uses uses;
};

}  // namespace detail

/// Someone else's contiguous tensor, which `launch`, `copy` and `fill` take as they do a buffer.
/// Copies share it. Once the last is dropped and the work that uses it is done, its deleter runs on
/// a thread of cudrive's.
template <gpu_element T>
class dlpack_tensor {
public:
    using value_type = std::remove_const_t<T>;  ///< the element, without its `const`

    /// The first element. Only kernels and raw calls may follow a device pointer.
    [[nodiscard]] T* data() const noexcept { return elements_.data(); }

    /// The number of elements.
    [[nodiscard]] std::size_t size() const noexcept { return elements_.size(); }

    /// The number of bytes.
    [[nodiscard]] std::size_t size_bytes() const noexcept { return elements_.size_bytes(); }

    /// Whether it has no elements.
    [[nodiscard]] bool empty() const noexcept { return elements_.empty(); }

    /// Its extents, the last varying fastest; none for a scalar. They live as long as it does.
    [[nodiscard]] std::span<const std::int64_t> shape() const noexcept { return shape_; }

    /// A view of all of it.
    [[nodiscard]] device_span<T> span() const noexcept { return device_span<T>{data(), size()}; }

    /// Orders its deleter after the work on `other` too, as `device_buffer::used_on` does.
    void used_on(const stream& other,
                 std::source_location where = std::source_location::current()) const {
        detail::note_use(&state_->uses, detail::access::state(other), where);
    }

private:
    friend detail::access;

    template <class Managed>
    dlpack_tensor(const detail::stream_ref& home, Managed& taken, std::source_location where)
        : state_{std::in_place, *home.context->device, taken} {
        const detail::operation op{*home.context, "importing a DLPack tensor", where};
        state_->uses.note(home, op);
        elements_ = detail::checked_elements<T>(taken, op);
        shape_ = detail::shape_of(taken.dl_tensor);
    }

    [[nodiscard]] const detail::stream_uses* uses() const noexcept { return &state_->uses; }

    detail::shared_handle<detail::dlpack_import> state_;
    std::span<T> elements_;
    std::span<const std::int64_t> shape_;
};

/// Takes over a tensor that its producer has made ready in `on`. It is ours even if this throws, as
/// it does for one that is strided, not of `T`, out of the GPU's reach, or read-only with a
/// mutable `T`.
template <gpu_element T, dlpack_managed Managed>
[[nodiscard]] dlpack_tensor<T> from_dlpack(
    const stream& on, Managed* tensor,
    std::source_location where = std::source_location::current()) {
    if (tensor == nullptr) {
        detail::refuse(std::errc::invalid_argument, where, "the DLPack tensor is null");
    }
    return detail::access::make<dlpack_tensor<T>>(detail::access::state(on), *tensor, where);
}

}  // namespace cudrive::inline v2
