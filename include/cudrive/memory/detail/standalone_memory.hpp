#pragma once

#include <cudrive/driver/call_site.hpp>
#include <cudrive/driver/context_state.hpp>
#include <cudrive/driver/guards.hpp>
#include <cudrive/lifetime/release_queue.hpp>

#include <cuda.h>

#include <source_location>

namespace cudrive::inline v2::detail {

/// Memory that is in no pool of ours. The call that gives it back may wait for running kernels, so
/// this is a job for `slow_releases`.
struct standalone_memory : release_job {
    using closer = api::entry_point<CUresult(CUdeviceptr)>;

    standalone_memory(const context_state& home, const closer& gives_back) noexcept
        : context{&home}, close{&gives_back} {}

    void release() override {
        const call_site site{"freeing memory", context->ordinal(), std::source_location::current()};
        const context_guard current{context->root(), site};
        site.call(*close, address);
    }

    const context_state* context;
    const closer* close;
    CUdeviceptr address = 0;
    bool exportable = false;  ///< to another process
};

}  // namespace cudrive::inline v2::detail
