#pragma once

#include <cudrive/core/access.hpp>
#include <cudrive/core/error.hpp>
#include <cudrive/gpu/stream.hpp>
#include <cudrive/interop/dlpack/checks.hpp>
#include <cudrive/interop/dlpack/types.hpp>
#include <cudrive/lifetime/use.hpp>
#include <cudrive/memory/span.hpp>

#include <cstddef>
#include <cstdint>
#include <source_location>
#include <span>
#include <system_error>
#include <type_traits>

namespace cudrive::inline v2 {

namespace detail {

template <class Managed>
struct dlpack_import final : resource {
    // A deleter may wait for the GPU or for Python's lock, which must hold up neither the thread
    // that drops the tensor nor the recycling of memory.
    dlpack_import(device_state& home, Managed& taken)
        : resource{home, release_mode::slow}, managed{&taken} {}

    void release() override {
        if (managed->deleter != nullptr) managed->deleter(managed);
    }

    Managed* managed;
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
    [[nodiscard]] device_span<T> span() const noexcept {
        return detail::access::make<device_span<T>>(data(), size(), detail::view_of(*this));
    }

    /// Counts as a use on `other`, as `device_buffer::used_on` does.
    void used_on(const stream& other,
                 std::source_location where = std::source_location::current()) const {
        detail::use_unseen(used_resource(), detail::timeline_of(other), where);
    }

private:
    friend detail::access;

    template <class Managed>
    dlpack_tensor(const stream& on, Managed& taken, std::source_location where)
        : state_{detail::make_ref<detail::dlpack_import<Managed>>(
              *detail::timeline_of(on).context().device, taken)} {
        const detail::operation op{detail::timeline_of(on).context(), "importing a DLPack tensor",
                                   where};
        used_on(on, where);
        elements_ = detail::checked_elements<T>(taken, op);
        shape_ = detail::shape_of(taken.dl_tensor);
    }

    [[nodiscard]] detail::resource* used_resource() const noexcept { return state_.get(); }

    detail::shared_ref<detail::resource> state_;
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
    return detail::access::make<dlpack_tensor<T>>(on, *tensor, where);
}

}  // namespace cudrive::inline v2
