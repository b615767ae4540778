// The functions of cufile.h, CUDA 12.1 to 13.5.
// Written by tools/generate_api.py. Define CUDRIVE_FUNCTION(name), then include this.

CUDRIVE_FUNCTION(cuFileBatchIOCancel)
CUDRIVE_FUNCTION(cuFileBatchIODestroy)
CUDRIVE_FUNCTION(cuFileBatchIOGetStatus)
CUDRIVE_FUNCTION(cuFileBatchIOSetUp)
CUDRIVE_FUNCTION(cuFileBatchIOSubmit)
CUDRIVE_FUNCTION(cuFileBufDeregister)
CUDRIVE_FUNCTION(cuFileBufRegister)
CUDRIVE_FUNCTION(cuFileDriverClose)
CUDRIVE_FUNCTION(cuFileDriverGetProperties)
CUDRIVE_FUNCTION(cuFileDriverOpen)
CUDRIVE_FUNCTION(cuFileDriverSetMaxCacheSize)
CUDRIVE_FUNCTION(cuFileDriverSetMaxDirectIOSize)
CUDRIVE_FUNCTION(cuFileDriverSetMaxPinnedMemSize)
CUDRIVE_FUNCTION(cuFileDriverSetPollMode)
CUDRIVE_FUNCTION(cuFileHandleDeregister)
CUDRIVE_FUNCTION(cuFileHandleRegister)
CUDRIVE_FUNCTION(cuFileRead)
CUDRIVE_FUNCTION(cuFileUseCount)
CUDRIVE_FUNCTION(cuFileWrite)

#if CUDA_VERSION >= 12020
CUDRIVE_FUNCTION(cuFileReadAsync)
CUDRIVE_FUNCTION(cuFileStreamDeregister)
CUDRIVE_FUNCTION(cuFileStreamRegister)
CUDRIVE_FUNCTION(cuFileWriteAsync)
#endif

#if CUDA_VERSION >= 12040
CUDRIVE_FUNCTION(cuFileGetVersion)
#endif

#if CUDA_VERSION >= 12090
CUDRIVE_FUNCTION(cuFileGetParameterBool)
CUDRIVE_FUNCTION(cuFileGetParameterSizeT)
CUDRIVE_FUNCTION(cuFileGetParameterString)
CUDRIVE_FUNCTION(cuFileSetParameterBool)
CUDRIVE_FUNCTION(cuFileSetParameterSizeT)
CUDRIVE_FUNCTION(cuFileSetParameterString)
#endif

#if CUDA_VERSION >= 13000
CUDRIVE_FUNCTION(cuFileGetBARSizeInKB)
CUDRIVE_FUNCTION(cuFileGetParameterMinMaxValue)
CUDRIVE_FUNCTION(cuFileGetParameterPosixPoolSlabArray)
CUDRIVE_FUNCTION(cuFileGetStatsL1)
CUDRIVE_FUNCTION(cuFileGetStatsL2)
CUDRIVE_FUNCTION(cuFileGetStatsL3)
CUDRIVE_FUNCTION(cuFileGetStatsLevel)
CUDRIVE_FUNCTION(cuFileSetParameterPosixPoolSlabArray)
CUDRIVE_FUNCTION(cuFileSetStatsLevel)
CUDRIVE_FUNCTION(cuFileStatsReset)
CUDRIVE_FUNCTION(cuFileStatsStart)
CUDRIVE_FUNCTION(cuFileStatsStop)
#endif

#if CUDA_VERSION >= 13010
CUDRIVE_FUNCTION(cuFileDriverGetP2PFlags)
CUDRIVE_FUNCTION(cuFileDriverSetP2PFlags)
#endif

#if CUDA_VERSION >= 13020
CUDRIVE_FUNCTION(cuFileExportPCIeTopology)
CUDRIVE_FUNCTION(cuFileGetParameterGpuBounceBufferSlabArray)
CUDRIVE_FUNCTION(cuFileSetParameterGpuBounceBufferSlabArray)
#endif

#if CUDA_VERSION >= 13040
CUDRIVE_FUNCTION(cuFileReadv)
CUDRIVE_FUNCTION(cuFileWritev)
#endif
