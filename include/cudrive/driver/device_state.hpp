#pragma once

#include <cudrive/driver/driver_status.hpp>
#include <cudrive/driver/extension.hpp>

#include <cuda.h>

#include <atomic>

namespace cudrive::inline v2::detail {

class driver_state;
class context_state;

/// What a `device` points to. It is never destroyed.
struct device_state {
    device_state(driver_state& maker, const driver_status& driver, int index,
                 CUdevice native) noexcept
        : owner{&maker}, status{&driver}, ordinal{index}, handle{native} {}

    driver_state* owner;
    const driver_status* status;
    int ordinal;
    CUdevice handle;
    std::atomic<context_state*> primary{nullptr};
    extension_slot releases;
    extension_slot streams;
    extension_slot pools;
    extension_slot batches;
};

}  // namespace cudrive::inline v2::detail
