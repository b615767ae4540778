#pragma once

#include <cudrive/core/access.hpp>
#include <cudrive/core/error.hpp>
#include <cudrive/gpu/stream.hpp>
#include <cudrive/interop/dlpack/checks.hpp>
#include <cudrive/interop/dlpack/types.hpp>
#include <cudrive/lifetime/use.hpp>
#include <cudrive/memory/span.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <source_location>
#include <span>
#include <system_error>
#include <type_traits>
#include <vector>

namespace cudrive::inline v2 {

namespace detail {

template <class Managed>
struct dlpack_import final : resource {
    // A deleter may wait for the GPU or for Python's lock, which must hold up neither the thread
    // that drops the tensor nor the recycling of memory.
    dlpack_import(const context_state& home, Managed& taken)
        : resource{home, release_mode::slow}, managed{&taken} {}

    void release() override {
        if (managed->deleter != nullptr) managed->deleter(managed);
    }

    Managed* managed;
};

/// What both kinds of imported tensor have.
template <class T>
class dlpack_base {
public:
    using value_type = std::remove_const_t<T>;  ///< the element, without its `const`

    /// The number of elements.
    [[nodiscard]] std::size_t size() const noexcept { return count_; }

    /// Whether it has no elements.
    [[nodiscard]] bool empty() const noexcept { return count_ == 0; }

    /// Its extents; none for a scalar. They live as long as it does.
    [[nodiscard]] std::span<const std::int64_t> shape() const noexcept { return shape_; }

    /// Counts as a use on `other`, as `device_buffer::used_on` does.
    void used_on(const stream& other,
                 std::source_location where = std::source_location::current()) const {
        use_unseen(used_resource(), timeline_of(other), where);
    }

protected:
    template <class Managed>
    dlpack_base(const stream& on, Managed& taken, bool contiguous, std::source_location where)
        : state_{make_ref<dlpack_import<Managed>>(timeline_of(on).context(), taken)} {
        const operation op{timeline_of(on).context(), "importing a DLPack tensor", where};
        used_on(on, where);
        const std::span<T> elements = checked_elements<T>(taken, op);
        if (contiguous && !elements.empty()) require_contiguous(taken.dl_tensor, op);
        first_ = elements.data();
        count_ = elements.size();
        shape_ = shape_of(taken.dl_tensor);
    }

    T* first_ = nullptr;

private:
    friend access;

    [[nodiscard]] resource* used_resource() const noexcept { return state_.get(); }

    shared_ref<resource> state_;
    std::size_t count_ = 0;
    std::span<const std::int64_t> shape_;
};

template <class Managed>
Managed& tensor_at(Managed* tensor, std::source_location where) {
    if (tensor == nullptr) refuse(std::errc::invalid_argument, where, "the DLPack tensor is null");
    return *tensor;
}

}  // namespace detail

/// Someone else's contiguous tensor, which `launch`, `copy` and `fill` take as they do a buffer.
/// Copies share it. Once the last is dropped and the work that uses it is done, its deleter runs on
/// a thread of cudrive's.
template <gpu_element T>
class dlpack_tensor : public detail::dlpack_base<T> {
public:
    /// The first element; the last extent varies fastest. Only kernels and raw calls may follow a
    /// device pointer.
    [[nodiscard]] T* data() const noexcept { return this->first_; }

    /// The number of bytes.
    [[nodiscard]] std::size_t size_bytes() const noexcept { return this->size() * sizeof(T); }

    /// A view of all of it.
    [[nodiscard]] device_span<T> span() const noexcept {
        return detail::access::make<device_span<T>>(data(), this->size(), detail::view_of(*this));
    }

private:
    friend detail::access;

    template <class Managed>
    dlpack_tensor(const stream& on, Managed& taken, std::source_location where)
        : detail::dlpack_base<T>{on, taken, /*contiguous=*/true, where} {}
};

/// The same for a tensor whose elements may lie in any order, with gaps or repeats. A kernel takes
/// it as a `T*`, and needs its `strides()` too. It cannot be copied to or filled.
template <gpu_element T>
class strided_dlpack_tensor : public detail::dlpack_base<T> {
public:
    /// The element whose indices are all zero.
    [[nodiscard]] T* native() const noexcept { return this->first_; }

    /// For each extent, how many elements one step moves on. They may be zero or negative.
    [[nodiscard]] std::span<const std::int64_t> strides() const noexcept { return strides_; }

private:
    friend detail::access;

    template <class Managed>
    strided_dlpack_tensor(const stream& on, Managed& taken, std::source_location where)
        : detail::dlpack_base<T>{on, taken, /*contiguous=*/false, where},
          strides_{detail::row_major_strides(this->shape())} {
        if (const std::int64_t* given = taken.dl_tensor.strides)
            std::copy_n(given, strides_.size(), strides_.begin());
    }

    std::vector<std::int64_t> strides_;
};

/// Takes over a tensor that its producer has made ready in `on`. It is ours even if this throws, as
/// it does for one that is strided, not of `T`, out of the GPU's reach, or read-only with a
/// mutable `T`.
template <gpu_element T, dlpack_managed Managed>
[[nodiscard]] dlpack_tensor<T> from_dlpack(
    const stream& on, Managed* tensor,
    std::source_location where = std::source_location::current()) {
    return detail::access::make<dlpack_tensor<T>>(on, detail::tensor_at(tensor, where), where);
}

/// The same, but it takes a strided one too.
template <gpu_element T, dlpack_managed Managed>
[[nodiscard]] strided_dlpack_tensor<T> from_dlpack_strided(
    const stream& on, Managed* tensor,
    std::source_location where = std::source_location::current()) {
    return detail::access::make<strided_dlpack_tensor<T>>(on, detail::tensor_at(tensor, where),
                                                          where);
}

}  // namespace cudrive::inline v2
