#pragma once

#include <cudrive/core/os/types.hpp>
#include <cudrive/core/separate.hpp>
#include <cudrive/driver/call_site.hpp>

#include <cuda.h>

#include <string_view>
#include <system_error>

namespace cudrive::inline v2::detail {

[[nodiscard]] inline int attribute_of(CUdevice device, CUdevice_attribute which,
                                      const call_site& site) {
    int value = 0;
    site.call(cu::DeviceGetAttribute, &value, which, device);
    return value;
}

/// Something that not every device can do.
struct feature {
    std::string_view name;
    CUdevice_attribute attribute;
    int bits = ~0;  ///< the attribute must have one of these
    bool on_windows = true;

    /// Throws, naming the feature, if `device` lacks it.
    void require(CUdevice device, const call_site& site) const;
};

}  // namespace cudrive::inline v2::detail

#if CUDRIVE_DEFINITIONS

namespace cudrive::inline v2::detail {

CUDRIVE_OUT_OF_LINE void feature::require(CUdevice device, const call_site& site) const {
    if (os::windows && !on_windows) {
        site.refuse(std::errc::not_supported, "Windows does not support ", name);
    }
    if ((attribute_of(device, attribute, site) & bits) == 0) {
        site.refuse(std::errc::not_supported, "device ", device, " does not support ", name);
    }
}

}  // namespace cudrive::inline v2::detail

#endif
