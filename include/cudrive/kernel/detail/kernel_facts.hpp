#pragma once

#include <cudrive/driver/feature.hpp>
#include <cudrive/driver/operation.hpp>
#include <cudrive/gpu/device_attributes.hpp>
#include <cudrive/kernel/detail/kernel_state.hpp>
#include <cudrive/kernel/kernel_attributes.hpp>
#include <cudrive/kernel/launch_config.hpp>

#include <cuda.h>

#include <concepts>
#include <cstddef>
#include <optional>
#include <system_error>

namespace cudrive::inline v2::detail {

/// The attributes of a kernel on one device. They go by its context-free handle: what is set on a
/// `CUfunction` would hold in one context alone, and would hide what is set here. A borrowed
/// function has no other.
class kernel_facts {
public:
    kernel_facts(const kernel_state& kernel, CUdevice device, const call_site& site,
                 CUcontext current)
        : kernel_{&kernel}, device_{device}, site_{kernel.context->status(), site, current} {}

    /// On the device that it is bound on.
    kernel_facts(const kernel_state& kernel, const call_site& site)
        : kernel_facts{kernel, kernel.context->device->handle, site, kernel.context->root()} {}

    [[nodiscard]] const kernel_state& state() const noexcept { return *kernel_; }
    [[nodiscard]] const call_site& site() const noexcept { return site_; }

    template <class Value>
    [[nodiscard]] Value get(kernel_attribute<Value> which) const {
        int value = 0;
        if (kernel_->handle == nullptr) {
            site_.call(cu::FuncGetAttribute, &value, which.id, kernel_->function);
        } else {
            site_.call(cu::KernelGetAttribute, &value, which.id, kernel_->handle, device_);
        }
        if constexpr (std::same_as<Value, arch>) {
            return {value / 10, value % 10};
        } else {
            return static_cast<Value>(value);
        }
    }

    template <class Value>
    [[nodiscard]] Value get(device_attribute<Value> which) const {
        return static_cast<Value>(attribute_of(device_, which.id, site_));
    }

    template <class Value>
    void set(kernel_attribute<Value> which, Value value) const {
        const auto number = static_cast<int>(value);
        if (kernel_->handle == nullptr) {
            site_.call(cu::FuncSetAttribute, kernel_->function, which.id, number);
        } else {
            site_.call(cu::KernelSetAttribute, which.id, number, kernel_->handle, device_);
        }
    }

    /// The most dynamic shared memory that the kernel can be allowed.
    [[nodiscard]] std::size_t shared_ceiling() const {
        return get(device_attributes::shared_bytes_per_block_opt_in) -
               get(kernel_attributes::static_shared_bytes);
    }

    /// The cluster that the kernel was compiled for, if any.
    [[nodiscard]] std::optional<dims> compiled_cluster() const {
        if (!get(device_attributes::cluster_launch)) return std::nullopt;
        const int width = get(kernel_attributes::cluster_width);
        if (width == 0) return std::nullopt;
        return dims{width, get(kernel_attributes::cluster_height),
                    get(kernel_attributes::cluster_depth)};
    }

    void require_clusters() const {
        if (!get(device_attributes::cluster_launch)) {
            site_.refuse(std::errc::not_supported, "clusters need sm_90 or later");
        }
    }

private:
    const kernel_state* kernel_;
    CUdevice device_;
    operation site_;
};

}  // namespace cudrive::inline v2::detail
