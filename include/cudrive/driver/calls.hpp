/// The driver functions of the typed layer: `cu::LaunchKernel` is `cuLaunchKernel`.
///
/// Inline code cannot call `cudrive::api`, whose names `cuda.h` renames by header version and by
/// CUDA_API_PER_THREAD_DEFAULT_STREAM: two files of one program would define it differently. These
/// names are immune, and each binds an export that every driver since CUDA 12.0 has.
#pragma once

#include <cudrive/api/driver_binding.hpp>
#include <cudrive/loader/driver_library.hpp>
#include <cudrive/loader/entry_point.hpp>

#include <cuda.h>

#include <array>
#include <cstddef>
#include <cstdint>

#define CUDRIVE_CALL(name, suffix)                                                   \
    inline constinit symbol name##_symbol{driver_library, "cu" #name suffix, 12000}; \
    inline constexpr api::entry_point<decltype(::cu##name)> name{name##_symbol};

namespace cudrive::inline v2::detail::cu {

CUDRIVE_CALL(Array3DCreate, "_v2")
CUDRIVE_CALL(ArrayDestroy, "")
CUDRIVE_CALL(CtxDisablePeerAccess, "")
CUDRIVE_CALL(CtxEnablePeerAccess, "")
CUDRIVE_CALL(CtxGetCurrent, "")
CUDRIVE_CALL(CtxGetDevice, "")
CUDRIVE_CALL(CtxGetId, "")
CUDRIVE_CALL(CtxGetLimit, "")
CUDRIVE_CALL(CtxGetStreamPriorityRange, "")
CUDRIVE_CALL(CtxPopCurrent, "_v2")
CUDRIVE_CALL(CtxPushCurrent, "_v2")
CUDRIVE_CALL(CtxSetLimit, "")
CUDRIVE_CALL(CtxSynchronize, "")
CUDRIVE_CALL(DeviceCanAccessPeer, "")
CUDRIVE_CALL(DeviceGet, "")
CUDRIVE_CALL(DeviceGetAttribute, "")
CUDRIVE_CALL(DeviceGetCount, "")
CUDRIVE_CALL(DeviceGetName, "")
CUDRIVE_CALL(DeviceGetP2PAttribute, "")
CUDRIVE_CALL(DeviceGetPCIBusId, "")
CUDRIVE_CALL(DeviceGetTexture1DLinearMaxWidth, "")
CUDRIVE_CALL(DeviceGetUuid, "_v2")
CUDRIVE_CALL(DeviceGraphMemTrim, "")
CUDRIVE_CALL(DevicePrimaryCtxRelease, "_v2")
CUDRIVE_CALL(DevicePrimaryCtxRetain, "")
CUDRIVE_CALL(DeviceTotalMem, "_v2")
CUDRIVE_CALL(DriverGetVersion, "")
CUDRIVE_CALL(EventCreate, "")
CUDRIVE_CALL(EventDestroy, "_v2")
CUDRIVE_CALL(EventElapsedTime, "")
CUDRIVE_CALL(EventQuery, "")
CUDRIVE_CALL(EventRecord, "")
CUDRIVE_CALL(EventRecordWithFlags, "")
CUDRIVE_CALL(EventSynchronize, "")
CUDRIVE_CALL(FuncGetAttribute, "")
CUDRIVE_CALL(GetErrorName, "")
CUDRIVE_CALL(GetErrorString, "")
CUDRIVE_CALL(GraphAddChildGraphNode, "")
CUDRIVE_CALL(GraphAddEmptyNode, "")
CUDRIVE_CALL(GraphAddEventRecordNode, "")
CUDRIVE_CALL(GraphAddEventWaitNode, "")
CUDRIVE_CALL(GraphAddHostNode, "")
CUDRIVE_CALL(GraphAddKernelNode, "_v2")
CUDRIVE_CALL(GraphAddMemAllocNode, "")
CUDRIVE_CALL(GraphAddMemFreeNode, "")
CUDRIVE_CALL(GraphAddMemcpyNode, "")
CUDRIVE_CALL(GraphAddMemsetNode, "")
CUDRIVE_CALL(GraphChildGraphNodeGetGraph, "")
CUDRIVE_CALL(GraphCreate, "")
CUDRIVE_CALL(GraphDestroy, "")
CUDRIVE_CALL(GraphDestroyNode, "")
CUDRIVE_CALL(GraphExecDestroy, "")
CUDRIVE_CALL(GraphExecKernelNodeSetParams, "_v2")
CUDRIVE_CALL(GraphExecUpdate, "_v2")
CUDRIVE_CALL(GraphGetNodes, "")
CUDRIVE_CALL(GraphInstantiateWithFlags, "")
CUDRIVE_CALL(GraphKernelNodeGetParams, "_v2")
CUDRIVE_CALL(GraphKernelNodeSetAttribute, "")
CUDRIVE_CALL(GraphLaunch, "")
CUDRIVE_CALL(GraphNodeGetEnabled, "")
CUDRIVE_CALL(GraphNodeGetType, "")
CUDRIVE_CALL(GraphNodeSetEnabled, "")
CUDRIVE_CALL(GraphRetainUserObject, "")
CUDRIVE_CALL(GraphUpload, "")
CUDRIVE_CALL(Init, "")
CUDRIVE_CALL(IpcCloseMemHandle, "")
CUDRIVE_CALL(IpcGetEventHandle, "")
CUDRIVE_CALL(IpcGetMemHandle, "")
CUDRIVE_CALL(IpcOpenEventHandle, "")
CUDRIVE_CALL(IpcOpenMemHandle, "_v2")
CUDRIVE_CALL(KernelGetAttribute, "")
CUDRIVE_CALL(KernelGetFunction, "")
CUDRIVE_CALL(KernelSetAttribute, "")
CUDRIVE_CALL(LaunchHostFunc, "")
CUDRIVE_CALL(LaunchKernel, "")
CUDRIVE_CALL(LaunchKernelEx, "")
CUDRIVE_CALL(LibraryGetGlobal, "")
CUDRIVE_CALL(LibraryGetKernel, "")
CUDRIVE_CALL(LibraryGetModule, "")
CUDRIVE_CALL(LibraryLoadData, "")
CUDRIVE_CALL(LibraryUnload, "")
CUDRIVE_CALL(LinkAddData, "_v2")
CUDRIVE_CALL(LinkComplete, "")
CUDRIVE_CALL(LinkCreate, "_v2")
CUDRIVE_CALL(LinkDestroy, "")
CUDRIVE_CALL(MemAddressFree, "")
CUDRIVE_CALL(MemAddressReserve, "")
CUDRIVE_CALL(MemAlloc, "_v2")
CUDRIVE_CALL(MemAllocFromPoolAsync, "")
CUDRIVE_CALL(MemAllocManaged, "")
CUDRIVE_CALL(MemCreate, "")
CUDRIVE_CALL(MemFree, "_v2")
CUDRIVE_CALL(MemFreeAsync, "")
CUDRIVE_CALL(MemFreeHost, "")
CUDRIVE_CALL(MemGetAllocationGranularity, "")
CUDRIVE_CALL(MemGetInfo, "_v2")
CUDRIVE_CALL(MemHostAlloc, "")
CUDRIVE_CALL(MemHostRegister, "_v2")
CUDRIVE_CALL(MemHostUnregister, "")
CUDRIVE_CALL(MemMap, "")
CUDRIVE_CALL(MemPoolCreate, "")
CUDRIVE_CALL(MemPoolDestroy, "")
CUDRIVE_CALL(MemPoolExportPointer, "")
CUDRIVE_CALL(MemPoolExportToShareableHandle, "")
CUDRIVE_CALL(MemPoolGetAccess, "")
CUDRIVE_CALL(MemPoolGetAttribute, "")
CUDRIVE_CALL(MemPoolImportFromShareableHandle, "")
CUDRIVE_CALL(MemPoolImportPointer, "")
CUDRIVE_CALL(MemPoolSetAccess, "")
CUDRIVE_CALL(MemPoolSetAttribute, "")
CUDRIVE_CALL(MemPoolTrimTo, "")
CUDRIVE_CALL(MemRelease, "")
CUDRIVE_CALL(MemSetAccess, "")
CUDRIVE_CALL(MemUnmap, "")
CUDRIVE_CALL(Memcpy3DAsync, "_v2")
CUDRIVE_CALL(MemcpyAsync, "")
CUDRIVE_CALL(MemcpyPeerAsync, "")
CUDRIVE_CALL(MemsetD16Async, "")
CUDRIVE_CALL(MemsetD32Async, "")
CUDRIVE_CALL(MemsetD8Async, "")
CUDRIVE_CALL(MipmappedArrayCreate, "")
CUDRIVE_CALL(MipmappedArrayDestroy, "")
CUDRIVE_CALL(MipmappedArrayGetLevel, "")
CUDRIVE_CALL(OccupancyAvailableDynamicSMemPerBlock, "")
CUDRIVE_CALL(OccupancyMaxActiveBlocksPerMultiprocessor, "")
CUDRIVE_CALL(OccupancyMaxActiveClusters, "")
CUDRIVE_CALL(OccupancyMaxPotentialBlockSize, "")
CUDRIVE_CALL(OccupancyMaxPotentialClusterSize, "")
CUDRIVE_CALL(PointerGetAttributes, "")
CUDRIVE_CALL(StreamAddCallback, "")
CUDRIVE_CALL(StreamBeginCapture, "_v2")
CUDRIVE_CALL(StreamCreateWithPriority, "")
CUDRIVE_CALL(StreamDestroy, "_v2")
CUDRIVE_CALL(StreamEndCapture, "")
CUDRIVE_CALL(StreamGetCtx, "")
CUDRIVE_CALL(StreamGetId, "")
CUDRIVE_CALL(StreamGetPriority, "")
CUDRIVE_CALL(StreamIsCapturing, "")
CUDRIVE_CALL(StreamQuery, "")
CUDRIVE_CALL(StreamSynchronize, "")
CUDRIVE_CALL(StreamWaitEvent, "")
CUDRIVE_CALL(StreamWaitValue32, "_v2")
CUDRIVE_CALL(StreamWaitValue64, "_v2")
CUDRIVE_CALL(StreamWriteValue32, "_v2")
CUDRIVE_CALL(StreamWriteValue64, "_v2")
CUDRIVE_CALL(SurfObjectCreate, "")
CUDRIVE_CALL(SurfObjectDestroy, "")
CUDRIVE_CALL(TexObjectCreate, "")
CUDRIVE_CALL(TexObjectDestroy, "")
CUDRIVE_CALL(ThreadExchangeStreamCaptureMode, "")
CUDRIVE_CALL(UserObjectCreate, "")
CUDRIVE_CALL(UserObjectRelease, "")

// These differ among the headers that we take, or are absent from the oldest, so their types are
// spelled out.

inline constexpr auto StreamGetCaptureInfo =
    api::at_version<"cuStreamGetCaptureInfo", 12000,
                    CUresult(CUstream, CUstreamCaptureStatus*, cuuint64_t* id, CUgraph*,
                             const CUgraphNode** tails, std::size_t* tail_count)>;

inline constexpr auto KernelGetParamInfo =
    api::at_version<"cuKernelGetParamInfo", 12040,
                    CUresult(CUkernel, std::size_t, std::size_t*, std::size_t*)>;

inline constexpr auto LibraryGetKernelCount =
    api::at_version<"cuLibraryGetKernelCount", 12040, CUresult(unsigned*, CUlibrary)>;

inline constexpr auto LibraryEnumerateKernels =
    api::at_version<"cuLibraryEnumerateKernels", 12040, CUresult(CUkernel*, unsigned, CUlibrary)>;

// NOLINTBEGIN(*EnumCastOutOfRange): the oldest header lacks them
inline constexpr auto nearest_host_node = static_cast<CUdevice_attribute>(134);
inline constexpr auto host_virtual_memory_supported = static_cast<CUdevice_attribute>(141);
inline constexpr auto on_host_node = static_cast<CUmemLocationType>(3);
// NOLINTEND(*EnumCastOutOfRange)

struct notification_info {
    int kind;
    unsigned long long bytes_over_budget;
};
using notification_callback = void (*)(notification_info*, void* user, void* registration);
inline constexpr auto DeviceRegisterAsyncNotification =
    api::at_version<"cuDeviceRegisterAsyncNotification", 12040,
                    CUresult(CUdevice, notification_callback, void* user, void** registration)>;

using log_callback = void (*)(void* user, int level, char* text, std::size_t length);
inline constexpr auto LogsRegisterCallback =
    api::at_version<"cuLogsRegisterCallback", 12090,
                    CUresult(log_callback, void* user, void** registration)>;

/// A `CUdevResource` that stands for multiprocessors.
struct alignas(8) sm_resource {
    static constexpr int kind = 1;

    std::array<std::byte, 96> head{};
    unsigned count = 0;
    std::array<std::byte, 44> tail{};
};

inline constexpr unsigned green_default_stream = 1;

inline constexpr auto CtxGetDevResource =
    api::at_version<"cuCtxGetDevResource", 12040, CUresult(CUcontext, sm_resource*, int kind)>;

inline constexpr auto DevSmResourceSplitByCount =
    api::at_version<"cuDevSmResourceSplitByCount", 12040,
                    CUresult(sm_resource* parts, unsigned* count, const sm_resource* whole,
                             sm_resource* rest, unsigned flags, unsigned least)>;

inline constexpr auto DevResourceGenerateDesc =
    api::at_version<"cuDevResourceGenerateDesc", 12040,
                    CUresult(void** descriptor, sm_resource*, unsigned count)>;

inline constexpr auto GreenCtxCreate =
    api::at_version<"cuGreenCtxCreate", 12040,
                    CUresult(void** green, void* descriptor, CUdevice, unsigned flags)>;

inline constexpr auto GreenCtxDestroy =
    api::at_version<"cuGreenCtxDestroy", 12040, CUresult(void* green)>;

inline constexpr auto CtxFromGreenCtx =
    api::at_version<"cuCtxFromGreenCtx", 12040, CUresult(CUcontext*, void* green)>;

inline constexpr auto FuncGetName =
    api::at_version<"cuFuncGetName", 12030, CUresult(const char**, CUfunction)>;

inline constexpr auto GraphAddDependencies =
    api::at_version<"cuGraphAddDependencies", 12000,
                    CUresult(CUgraph, const CUgraphNode* from, const CUgraphNode* to, std::size_t)>;

inline constexpr auto GraphGetEdges =
    api::at_version<"cuGraphGetEdges", 12000,
                    CUresult(CUgraph, CUgraphNode* from, CUgraphNode* to, std::size_t*)>;

using edge_data = std::uint64_t;
inline constexpr auto GraphGetEdgesWithData =
    api::at_version<"cuGraphGetEdges", 12030,
                    CUresult(CUgraph, CUgraphNode* from, CUgraphNode* to, edge_data*,
                             std::size_t*)>;

inline constexpr auto GraphConditionalHandleCreate =
    api::at_version<"cuGraphConditionalHandleCreate", 12030,
                    CUresult(cuuint64_t*, CUgraph, CUcontext, unsigned initial, unsigned flags)>;
inline constexpr unsigned reset_at_launch = 1;

/// `CUgraphNodeParams` with its conditional member in use.
struct conditional_node_params {
    enum kind : int { if_kind, while_kind, switch_kind };  // NOLINT(performance-enum-size)

    int node_type = 13;
    std::array<int, 3> unused{};
    cuuint64_t condition = 0;
    kind type = if_kind;
    unsigned size = 0;
    CUgraph* bodies = nullptr;
    CUcontext context = nullptr;
    std::array<long long, 26> unused_too{};
};
inline constexpr auto GraphAddNode =
    api::at_version<"cuGraphAddNode", 12030,
                    CUresult(CUgraphNode*, CUgraph, const CUgraphNode*, const edge_data*,
                             std::size_t, conditional_node_params*)>;

struct copy_attributes {
    int source_order = 1;  // the stream's
    CUmemLocation source_hint{};
    CUmemLocation destination_hint{};
    unsigned flags = 0;
};

// CUDA 13.0 dropped `failed`, and its drivers still have this form.
inline constexpr auto MemcpyBatchAsync =
    api::at_version<"cuMemcpyBatchAsync", 12080,
                    CUresult(CUdeviceptr* to, CUdeviceptr* from, std::size_t* bytes,
                             std::size_t count, copy_attributes*, std::size_t* attribute_starts,
                             std::size_t attribute_count, std::size_t* failed, CUstream)>;

inline constexpr auto MemAdvise =
    api::at_version<"cuMemAdvise", 12000,
                    CUresult(CUdeviceptr, std::size_t, CUmem_advise, CUdevice)>;
inline constexpr auto MemPrefetchAsync =
    api::at_version<"cuMemPrefetchAsync", 12000,
                    CUresult(CUdeviceptr, std::size_t, CUdevice, CUstream)>;

// The enumerations of these two have values that the oldest header's types cannot hold.

inline constexpr auto TensorMapEncodeTiled =
    api::at_version<"cuTensorMapEncodeTiled", 12000,
                    CUresult(CUtensorMap*, int type, cuuint32_t rank, void* first,
                             const cuuint64_t* sizes, const cuuint64_t* strides,
                             const cuuint32_t* box, const cuuint32_t* steps, int interleave,
                             int swizzle, int l2_fetch, int fill)>;

inline constexpr auto TensorMapEncodeIm2col =
    api::at_version<"cuTensorMapEncodeIm2col", 12000,
                    CUresult(CUtensorMap*, int type, cuuint32_t rank, void* first,
                             const cuuint64_t* sizes, const cuuint64_t* strides, const int* lower,
                             const int* upper, cuuint32_t channels, cuuint32_t pixels,
                             const cuuint32_t* steps, int interleave, int swizzle, int l2_fetch,
                             int fill)>;

}  // namespace cudrive::inline v2::detail::cu

#undef CUDRIVE_CALL
