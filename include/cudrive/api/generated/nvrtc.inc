// The functions of nvrtc.h, CUDA 12.0 to 13.5.
// Written by tools/generate_api.py. Define CUDRIVE_FUNCTION(name), then include this.

CUDRIVE_FUNCTION(nvrtcAddNameExpression)
CUDRIVE_FUNCTION(nvrtcCompileProgram)
CUDRIVE_FUNCTION(nvrtcCreateProgram)
CUDRIVE_FUNCTION(nvrtcDestroyProgram)
CUDRIVE_FUNCTION(nvrtcGetCUBIN)
CUDRIVE_FUNCTION(nvrtcGetCUBINSize)
CUDRIVE_FUNCTION(nvrtcGetErrorString)
CUDRIVE_FUNCTION(nvrtcGetLTOIR)
CUDRIVE_FUNCTION(nvrtcGetLTOIRSize)
CUDRIVE_FUNCTION(nvrtcGetLoweredName)
CUDRIVE_FUNCTION(nvrtcGetNumSupportedArchs)
CUDRIVE_FUNCTION(nvrtcGetOptiXIR)
CUDRIVE_FUNCTION(nvrtcGetOptiXIRSize)
CUDRIVE_FUNCTION(nvrtcGetPTX)
CUDRIVE_FUNCTION(nvrtcGetPTXSize)
CUDRIVE_FUNCTION(nvrtcGetProgramLog)
CUDRIVE_FUNCTION(nvrtcGetProgramLogSize)
CUDRIVE_FUNCTION(nvrtcGetSupportedArchs)
CUDRIVE_FUNCTION(nvrtcVersion)

#if CUDA_VERSION < 13000
CUDRIVE_FUNCTION(nvrtcGetNVVM)
CUDRIVE_FUNCTION(nvrtcGetNVVMSize)
#endif

#if CUDA_VERSION >= 12080
CUDRIVE_FUNCTION(nvrtcGetPCHCreateStatus)
CUDRIVE_FUNCTION(nvrtcGetPCHHeapSize)
CUDRIVE_FUNCTION(nvrtcGetPCHHeapSizeRequired)
CUDRIVE_FUNCTION(nvrtcSetFlowCallback)
CUDRIVE_FUNCTION(nvrtcSetPCHHeapSize)
#endif

#if CUDA_VERSION >= 13020
CUDRIVE_FUNCTION(nvrtcGetTileIR)
CUDRIVE_FUNCTION(nvrtcGetTileIRSize)
#endif

#if CUDA_VERSION >= 13030
CUDRIVE_FUNCTION(nvrtcGetBundledHeadersInfo)
CUDRIVE_FUNCTION(nvrtcInstallBundledHeaders)
CUDRIVE_FUNCTION(nvrtcRemoveBundledHeaders)
#endif
