#pragma once

#include <cudrive/core/access.hpp>
#include <cudrive/core/error.hpp>
#include <cudrive/core/separate.hpp>
#include <cudrive/driver/driver_error.hpp>
#include <cudrive/driver/feature.hpp>
#include <cudrive/driver/operation.hpp>
#include <cudrive/gpu/arch.hpp>
#include <cudrive/gpu/device_attributes.hpp>

#include <cuda.h>

#include <cstddef>
#include <source_location>
#include <string>
#include <string_view>
#include <system_error>
#include <vector>

namespace cudrive::inline v2 {

/// The newest CUDA release that the driver supports, as 12040 for 12.4. Throws with no driver.
[[nodiscard]] int driver_version(std::source_location where = std::source_location::current());

/// One GPU. It is a pointer's worth of data, and any thread may use it.
class device {
public:
    /// How many GPUs there are: 0 with no driver, a stub or no GPU. Other trouble throws.
    [[nodiscard]] static int count(std::source_location where = std::source_location::current());

    /// Every GPU, by ordinal. It is empty where `count()` is 0.
    [[nodiscard]] static std::vector<device> all(
        std::source_location where = std::source_location::current());

    /// The GPU with this ordinal. The first one made initialises the driver.
    explicit device(int ordinal, std::source_location where = std::source_location::current());

    /// Its place among the visible GPUs, from 0.
    [[nodiscard]] int ordinal() const noexcept { return state_->ordinal; }

    /// The driver's handle.
    [[nodiscard]] CUdevice native() const noexcept { return state_->handle; }

    /// The product name, such as "NVIDIA H100 80GB HBM3".
    [[nodiscard]] std::string name(
        std::source_location where = std::source_location::current()) const;

    /// What identifies it, or its MIG instance, in every process: 36 characters, as `nvidia-smi -L`
    /// prints them after "GPU-" or "MIG-".
    [[nodiscard]] std::string uuid(
        std::source_location where = std::source_location::current()) const;

    /// Where it is plugged in, such as "0000:3B:00.0".
    [[nodiscard]] std::string pci_bus_id(
        std::source_location where = std::source_location::current()) const;

    /// The architecture to compile for.
    [[nodiscard]] cudrive::arch arch(
        std::source_location where = std::source_location::current()) const {
        return {attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, where),
                attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, where)};
    }

    /// Any attribute, as the driver gives it.
    [[nodiscard]] int attribute(
        CUdevice_attribute id, std::source_location where = std::source_location::current()) const {
        return detail::attribute_of(native(), id,
                                    detail::operation{*state_, "reading an attribute", where});
    }

    /// One of `cudrive::device_attributes`, in its own type.
    template <class Value>
    [[nodiscard]] Value attribute(
        device_attribute<Value> which,
        std::source_location where = std::source_location::current()) const {
        return static_cast<Value>(attribute(which.id, where));
    }

    /// The size of its memory in bytes.
    [[nodiscard]] std::size_t total_memory(
        std::source_location where = std::source_location::current()) const;

    /// The bytes that no process or pool has taken. Creates the primary context if need be.
    [[nodiscard]] std::size_t free_memory(
        std::source_location where = std::source_location::current()) const;

    /// Blocks until all that was dropped so far has been released, which may take the GPU work
    /// that uses it. What waits for a graph capture to end is left.
    void drain(std::source_location where = std::source_location::current()) const;

    /// Whether both are the same GPU.
    friend bool operator==(const device& a, const device& b) noexcept {
        return a.native() == b.native();
    }

private:
    friend detail::access;

    explicit device(detail::device_state& state) noexcept : state_{&state} {}

    detail::device_state* state_;
};

}  // namespace cudrive::inline v2

#if CUDRIVE_DEFINITIONS

#include <cudrive/core/text.hpp>
#include <cudrive/driver/driver_state.hpp>
#include <cudrive/lifetime/release_queue.hpp>
#include <cudrive/loader/errc.hpp>

#include <array>

namespace cudrive::inline v2 {

CUDRIVE_OUT_OF_LINE int driver_version(std::source_location where) {
    const detail::call_site site{.doing = "reading the driver's version", .where = where};
    detail::driver_state::get(site).status().require_callable(site);
    int number = 0;
    site.call(detail::cu::DriverGetVersion, &number);
    return number;
}

CUDRIVE_OUT_OF_LINE int device::count(std::source_location where) {
    const detail::call_site site{.doing = "counting devices", .where = where};
    try {
        return static_cast<int>(detail::driver_state::get(site).devices(site).size());
    } catch (const error& e) {
        if (e.code() == loader_errc::library_not_found || e.code() == loader_errc::stub_library ||
            e.code() == driver_code(CUDA_ERROR_NO_DEVICE)) {
            return 0;
        }
        throw;
    }
}

CUDRIVE_OUT_OF_LINE std::vector<device> device::all(std::source_location where) {
    std::vector<device> found;
    const int total = count(where);
    found.reserve(static_cast<std::size_t>(total));
    for (int ordinal = 0; ordinal < total; ++ordinal) found.emplace_back(ordinal, where);
    return found;
}

CUDRIVE_OUT_OF_LINE device::device(int ordinal, std::source_location where) {
    const detail::call_site site{.doing = "opening a device", .where = where};
    const auto& all = detail::driver_state::get(site).devices(site);
    if (ordinal < 0 || static_cast<std::size_t>(ordinal) >= all.size()) {
        site.refuse(std::errc::no_such_device, "there is no device ", ordinal, "; the driver sees ",
                    all.size());
    }
    state_ = all[static_cast<std::size_t>(ordinal)].get();
}

CUDRIVE_OUT_OF_LINE std::string device::name(std::source_location where) const {
    std::array<char, 256> text{};
    detail::operation{*state_, "reading the name", where}.call(
        detail::cu::DeviceGetName, text.data(), int{text.size() - 1}, native());
    return text.data();
}

CUDRIVE_OUT_OF_LINE std::string device::uuid(std::source_location where) const {
    CUuuid id{};
    detail::operation{*state_, "reading the UUID", where}.call(detail::cu::DeviceGetUuid, &id,
                                                               native());
    std::string text = detail::to_hex({std::data(id.bytes), std::size(id.bytes)});
    for (const std::size_t at : {8U, 13U, 18U, 23U}) text.insert(at, 1, '-');
    return text;
}

CUDRIVE_OUT_OF_LINE std::string device::pci_bus_id(std::source_location where) const {
    std::array<char, 32> text{};
    detail::operation{*state_, "reading the PCI address", where}.call(
        detail::cu::DeviceGetPCIBusId, text.data(), int{text.size() - 1}, native());
    return text.data();
}

CUDRIVE_OUT_OF_LINE std::size_t device::total_memory(std::source_location where) const {
    std::size_t bytes = 0;
    detail::operation{*state_, "reading the memory size", where}.call(detail::cu::DeviceTotalMem,
                                                                      &bytes, native());
    return bytes;
}

CUDRIVE_OUT_OF_LINE std::size_t device::free_memory(std::source_location where) const {
    const detail::operation op{state_->owner->primary_context(*state_, where),
                               "reading the free memory", where};
    std::size_t available = 0;
    std::size_t total = 0;
    op.call(detail::cu::MemGetInfo, &available, &total);
    return available;
}

CUDRIVE_OUT_OF_LINE void device::drain(std::source_location where) const {
    detail::release_queue::of(*state_).drain(where);
}

}  // namespace cudrive::inline v2

#endif
