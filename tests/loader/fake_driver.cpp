// A few functions of the driver. FAKE_DRIVER may be "old", "stub" or "no device".
#include "loader/fakes.hpp"

#include <cuda.h>

#include <atomic>
#include <chrono>
#include <cstdlib>
#include <string_view>
#include <thread>

namespace {

bool acts_as(std::string_view kind) {
    const char* chosen = std::getenv("FAKE_DRIVER");  // NOLINT(concurrency-mt-unsafe)
    return chosen != nullptr && chosen == kind;
}

int version() {
    return acts_as("old") ? 12000 : test::fake_driver_version;
}

std::atomic<int> version_calls;

CUresult give_version(int* number) {
    *number = version();
    return CUDA_SUCCESS;
}

CUcontext only_context() {
    static int place = 0;
    return reinterpret_cast<CUcontext>(&place);
}

}  // namespace

// NOLINTBEGIN(*-inconsistent-declaration-parameter-name, *-non-const-parameter)
extern "C" {

CUresult cuDriverGetVersion(int* number) {
    if (acts_as("stub")) return CUDA_ERROR_STUB_LIBRARY;
    // The loader makes the first call while it opens the library. Let other threads pile up.
    if (version_calls++ == 0) std::this_thread::sleep_for(std::chrono::milliseconds{20});
    return give_version(number);
}

CUresult cuInit(unsigned /*flags*/) {
    if (acts_as("stub")) return CUDA_ERROR_STUB_LIBRARY;
    return acts_as("no device") ? CUDA_ERROR_NO_DEVICE : CUDA_SUCCESS;
}

CUresult cuFromTheFuture(int* answer) {
    *answer = 42;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int* count) {
    *count = 1;
    return CUDA_SUCCESS;
}

// Every attribute is the number of calls to cuDriverGetVersion.
CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute /*which*/, CUdevice /*device*/) {
    *value = version_calls;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
    *device = ordinal;
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice /*device*/) {
    *context = only_context();
    return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext* context) {
    *context = only_context();
    return CUDA_SUCCESS;
}

CUresult cuCtxGetId(CUcontext /*context*/, unsigned long long* id) {
    *id = 1;
    return CUDA_SUCCESS;
}

CUresult cuCtxGetDevice(CUdevice* device) {
    *device = 0;
    return CUDA_SUCCESS;
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode* /*mode*/) {
    return CUDA_SUCCESS;
}

CUresult cuStreamIsCapturing(CUstream /*stream*/, CUstreamCaptureStatus* status) {
    *status = CU_STREAM_CAPTURE_STATUS_NONE;
    return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction* /*found*/, CUmodule /*module*/, const char* /*name*/) {
    return CUDA_ERROR_NOT_FOUND;
}

// The legacy stream is always idle and the per-thread one always busy, which tells them apart.
CUresult cuStreamQuery(CUstream /*stream*/) {
    return CUDA_SUCCESS;
}

CUresult cuStreamQuery_ptsz(CUstream /*stream*/) {
    return CUDA_ERROR_NOT_READY;
}

// cuda.h declares the second of these three as cuMemFree.
#undef cuMemFree
CUresult cuMemFree(unsigned /*address*/) {
    return CUDA_ERROR_UNKNOWN;
}

CUresult cuMemFree_v2(CUdeviceptr /*address*/) {
    return CUDA_SUCCESS;
}

CUresult cuMemFree_v3(void* /*address*/) {
    return CUDA_ERROR_UNKNOWN;
}

CUresult cuGetProcAddress_v2(const char* name, void** address, int wanted, cuuint64_t flags,
                             CUdriverProcAddressQueryResult* /*status*/) {
    if (wanted > version()) return CUDA_ERROR_INVALID_VALUE;
    const std::string_view symbol{name};
    const bool per_thread = (flags & CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM) != 0;
    *address = nullptr;
    if (symbol == "cuStreamQuery") {
        *address = reinterpret_cast<void*>(per_thread ? cuStreamQuery_ptsz : cuStreamQuery);
    } else if (symbol == "cuFuture" && wanted >= 14000) {
        *address = reinterpret_cast<void*>(give_version);
    }
    return CUDA_SUCCESS;
}

}  // extern "C"
// NOLINTEND(*-inconsistent-declaration-parameter-name, *-non-const-parameter)
