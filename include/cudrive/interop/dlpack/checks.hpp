/// Says why someone else's tensor cannot be taken for an array of elements.
#pragma once

#include <cudrive/driver/call_site.hpp>
#include <cudrive/interop/dlpack/types.hpp>

#include <cstddef>
#include <cstdint>
#include <span>
#include <system_error>
#include <type_traits>

namespace cudrive::inline v2::detail {

inline std::span<const std::int64_t> shape_of(const DLTensor& tensor) noexcept {
    return {tensor.shape, static_cast<std::size_t>(tensor.ndim)};
}

inline void require_reachable(DLDevice place, const call_site& site) {
    if (place.device_type == kDLCUDAHost || place.device_type == kDLCUDAManaged) return;
    if (place.device_type == kDLCPU) {
        site.refuse(std::errc::invalid_argument, "it is in ordinary host memory (kDLCPU)");
    }
    if (place.device_type != kDLCUDA) {
        site.refuse(std::errc::invalid_argument, "its device type is ",
                    static_cast<int>(place.device_type), ", not one of CUDA's");
    }
    if (place.device_id != site.device) {
        site.refuse(std::errc::invalid_argument, "it is on device ", place.device_id);
    }
}

/// For a tensor that has elements. The stride of an extent of 1 means nothing, and producers vary.
inline void require_contiguous(const DLTensor& tensor, const call_site& site) {
    if (tensor.strides == nullptr) return;
    const std::span shape = shape_of(tensor);
    const std::span strides{tensor.strides, shape.size()};
    std::int64_t expected = 1;
    for (std::size_t i = shape.size(); i-- > 0; expected *= shape[i]) {
        if (shape[i] != 1 && strides[i] != expected) {
            site.refuse(std::errc::invalid_argument, "it is strided: its shape is ",
                        list_text(shape), " and its strides are ", list_text(strides),
                        "; make it contiguous first, or use from_dlpack_strided");
        }
    }
}

/// The first element and the number of them, of a tensor that the device of `site` can use as `T`s.
/// They need not be side by side.
template <class T, class Managed>
std::span<T> checked_elements(const Managed& managed, const call_site& site) {
    if constexpr (dlpack_versioned<Managed>) {
        // First, since another version may lay out the rest differently.
        if (managed.version.major != dlpack_major) {
            site.refuse(std::errc::not_supported, "it is of DLPack version ", managed.version.major,
                        ".", managed.version.minor, ", not ", dlpack_major, ".x");
        }
        if (!std::is_const_v<T> && (managed.flags & dlpack_read_only) != 0) {
            site.refuse(std::errc::invalid_argument, "it is read-only: import const elements");
        }
    }
    const DLTensor& tensor = managed.dl_tensor;
    require_reachable(tensor.device, site);

    const DLDataType given = tensor.dtype;
    const DLDataType wanted = dlpack_type<std::remove_const_t<T>>;
    if (given.code != wanted.code || given.bits != wanted.bits || given.lanes != wanted.lanes) {
        site.refuse(std::errc::invalid_argument, "its elements are ", dlpack_name(given), ", not ",
                    dlpack_name(wanted));
    }
    if (tensor.ndim < 0 || (tensor.ndim > 0 && tensor.shape == nullptr)) {
        site.refuse(std::errc::invalid_argument, "it has no shape for ", tensor.ndim,
                    " dimensions");
    }
    const std::size_t count = count_elements(shape_of(tensor), sizeof(T), site);
    if (count == 0) return {};

    const auto first = reinterpret_cast<std::uintptr_t>(tensor.data) + tensor.byte_offset;
    if (tensor.data == nullptr || first % alignof(T) != 0) {
        site.refuse(std::errc::invalid_argument, "its data is null, or not aligned to ", alignof(T),
                    " bytes");
    }
    return {reinterpret_cast<T*>(first), count};
}

}  // namespace cudrive::inline v2::detail
