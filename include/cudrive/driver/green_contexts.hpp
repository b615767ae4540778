/// The driver's side of splitting a context's multiprocessors. All of it is from CUDA 12.4.
#pragma once

#include <cudrive/driver/call_site.hpp>

#include <cuda.h>

#include <vector>

namespace cudrive::inline v2::detail {

inline cu::sm_resource multiprocessors_of(CUcontext context, const call_site& site) {
    cu::sm_resource all;
    site.call(cu::CtxGetDevResource, context, &all, cu::sm_resource::kind);
    return all;
}

class context_state;

/// The green contexts of one split. Once the driver's state has taken it, it lasts for the process.
class green_split {
public:
    struct request {
        const context_state* whole;
        int multiprocessors;
        int parts;

        friend bool operator==(const request&, const request&) = default;
    };

    green_split() = default;
    green_split(green_split&&) noexcept = default;  // which leaves the other's vectors empty
    green_split& operator=(green_split&&) = delete;

    ~green_split() {
        for (void* green : greens_) cu::GreenCtxDestroy(green);
    }

    CUcontext create(cu::sm_resource& share, CUdevice device, const call_site& site) {
        greens_.reserve(greens_.size() + 1);
        void* descriptor = nullptr;
        site.call(cu::DevResourceGenerateDesc, &descriptor, &share, 1);
        void* green = nullptr;
        site.call(cu::GreenCtxCreate, &green, descriptor, device, cu::green_default_stream);
        greens_.push_back(green);
        CUcontext handle = nullptr;
        site.call(cu::CtxFromGreenCtx, &handle, green);
        return handle;
    }

    std::vector<CUcontext> parts;
    CUcontext rest = nullptr;

private:
    std::vector<void*> greens_;
};

}  // namespace cudrive::inline v2::detail
