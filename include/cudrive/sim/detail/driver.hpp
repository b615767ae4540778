/// The simulated driver as the loader sees it: a set of exports.
#pragma once

#include <cudrive/core/immortal.hpp>
#include <cudrive/sim/detail/array_api.hpp>
#include <cudrive/sim/detail/capture_api.hpp>
#include <cudrive/sim/detail/device_api.hpp>
#include <cudrive/sim/detail/exports.hpp>
#include <cudrive/sim/detail/external_api.hpp>
#include <cudrive/sim/detail/graph_api.hpp>
#include <cudrive/sim/detail/green_api.hpp>
#include <cudrive/sim/detail/kernel_api.hpp>
#include <cudrive/sim/detail/launch_api.hpp>
#include <cudrive/sim/detail/memory_api.hpp>
#include <cudrive/sim/detail/nvml_api.hpp>
#include <cudrive/sim/detail/placement_api.hpp>
#include <cudrive/sim/detail/pool_api.hpp>
#include <cudrive/sim/detail/replay_api.hpp>
#include <cudrive/sim/detail/sharing_api.hpp>
#include <cudrive/sim/detail/stream_api.hpp>
#include <cudrive/sim/detail/value_api.hpp>
#include <cudrive/sim/detail/virtual_api.hpp>

#include <cuda.h>

namespace cudrive::inline v2::detail::simulated {

/// The results that the simulator itself gives. It has no name for others.
inline const char* result_name(CUresult result) noexcept {
#define CUDRIVE_NAME(code) \
    case code: return #code;
    switch (result) {
        CUDRIVE_NAME(CUDA_SUCCESS)
        CUDRIVE_NAME(CUDA_ERROR_CAPTURED_EVENT)
        CUDRIVE_NAME(CUDA_ERROR_CONTEXT_IS_DESTROYED)
        CUDRIVE_NAME(CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE)
        CUDRIVE_NAME(CUDA_ERROR_DEINITIALIZED)
        CUDRIVE_NAME(CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE)
        CUDRIVE_NAME(CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED)
        CUDRIVE_NAME(CUDA_ERROR_ILLEGAL_ADDRESS)
        CUDRIVE_NAME(CUDA_ERROR_ILLEGAL_STATE)
        CUDRIVE_NAME(CUDA_ERROR_INVALID_CLUSTER_SIZE)
        CUDRIVE_NAME(CUDA_ERROR_INVALID_CONTEXT)
        CUDRIVE_NAME(CUDA_ERROR_INVALID_DEVICE)
        CUDRIVE_NAME(CUDA_ERROR_INVALID_HANDLE)
        CUDRIVE_NAME(CUDA_ERROR_INVALID_IMAGE)
        CUDRIVE_NAME(CUDA_ERROR_INVALID_VALUE)
        CUDRIVE_NAME(CUDA_ERROR_LAUNCH_FAILED)
        CUDRIVE_NAME(CUDA_ERROR_NOT_FOUND)
        CUDRIVE_NAME(CUDA_ERROR_NOT_INITIALIZED)
        CUDRIVE_NAME(CUDA_ERROR_NOT_PERMITTED)
        CUDRIVE_NAME(CUDA_ERROR_NOT_READY)
        CUDRIVE_NAME(CUDA_ERROR_NOT_SUPPORTED)
        CUDRIVE_NAME(CUDA_ERROR_NO_DEVICE)
        CUDRIVE_NAME(CUDA_ERROR_OUT_OF_MEMORY)
        CUDRIVE_NAME(CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED)
        CUDRIVE_NAME(CUDA_ERROR_PEER_ACCESS_NOT_ENABLED)
        CUDRIVE_NAME(CUDA_ERROR_PEER_ACCESS_UNSUPPORTED)
        CUDRIVE_NAME(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED)
        CUDRIVE_NAME(CUDA_ERROR_STREAM_CAPTURE_ISOLATION)
        CUDRIVE_NAME(CUDA_ERROR_STREAM_CAPTURE_MERGE)
        CUDRIVE_NAME(CUDA_ERROR_STREAM_CAPTURE_UNJOINED)
        CUDRIVE_NAME(CUDA_ERROR_STREAM_CAPTURE_UNMATCHED)
        CUDRIVE_NAME(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED)
        CUDRIVE_NAME(CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD)
        CUDRIVE_NAME(CUDA_ERROR_UNKNOWN)
        CUDRIVE_NAME(CUDA_ERROR_UNSUPPORTED_LIMIT)
        default: return nullptr;
    }
#undef CUDRIVE_NAME
}

class driver {
public:
    driver() {
        for (const auto add :
             {export_devices,    export_contexts,       export_callbacks,      export_streams,
              export_events,     export_captures,       export_graphs,         export_replays,
              export_allocation, export_pools,          export_transfers,      export_libraries,
              export_kernels,    export_launch_options, export_green_contexts, export_user_pools,
              export_sharing,    export_virtual_memory, export_placement,      export_arrays,
              export_occupancy,  export_limits,         export_stream_values,  export_imports,
              export_modules}) {
            add(exports);
        }
        export_nvml(exports);
        exports.add_bare("nvmlSystemGetCudaDriverVersion", get_version);
        exports.add_bare("cuDriverGetVersion", get_version);
        exports.add_bare("cuGetErrorName", get_error_name);
        exports.add_bare("cuGetErrorString", get_error_string);
        exports.add_bare("cuGetProcAddress_v2", get_proc_address);
    }

    static driver& get() {
        static immortal<driver> instance;
        return *instance;
    }

    export_table exports;
    int version = 0;  ///< set once, before the loader sees the driver

private:
    static CUresult get_version(int* result) {
        if (result == nullptr) return CUDA_ERROR_INVALID_VALUE;
        *result = get().version;
        return CUDA_SUCCESS;
    }

    static CUresult get_error_name(CUresult code, const char** name) {
        if (name == nullptr) return CUDA_ERROR_INVALID_VALUE;
        *name = result_name(code);
        return *name != nullptr ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
    }

    static CUresult get_error_string(CUresult code, const char** text) {
        const CUresult result = get_error_name(code, text);
        if (result == CUDA_SUCCESS) *text = "simulated";
        return result;
    }

    static CUresult get_proc_address(const char* name, void** address, int wanted, cuuint64_t flags,
                                     CUdriverProcAddressQueryResult* status) {
        if (name == nullptr || address == nullptr || wanted > get().version) {
            return CUDA_ERROR_INVALID_VALUE;
        }
        const bool per_thread = flags == CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM;
        *address = get().exports.find_newest(name, wanted, per_thread);
        if (status != nullptr) {
            *status = *address != nullptr ? CU_GET_PROC_ADDRESS_SUCCESS
                                          : CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
        }
        return CUDA_SUCCESS;
    }
};

}  // namespace cudrive::inline v2::detail::simulated
