// The functions of nvJitLink.h, CUDA 12.0 to 13.5.
// Written by tools/generate_api.py. Define CUDRIVE_FUNCTION(name), then include this.

CUDRIVE_FUNCTION(nvJitLinkAddData)
CUDRIVE_FUNCTION(nvJitLinkAddFile)
CUDRIVE_FUNCTION(nvJitLinkComplete)
CUDRIVE_FUNCTION(nvJitLinkCreate)
CUDRIVE_FUNCTION(nvJitLinkDestroy)
CUDRIVE_FUNCTION(nvJitLinkGetErrorLog)
CUDRIVE_FUNCTION(nvJitLinkGetErrorLogSize)
CUDRIVE_FUNCTION(nvJitLinkGetInfoLog)
CUDRIVE_FUNCTION(nvJitLinkGetInfoLogSize)
CUDRIVE_FUNCTION(nvJitLinkGetLinkedCubin)
CUDRIVE_FUNCTION(nvJitLinkGetLinkedCubinSize)
CUDRIVE_FUNCTION(nvJitLinkGetLinkedPtx)
CUDRIVE_FUNCTION(nvJitLinkGetLinkedPtxSize)

#if CUDA_VERSION >= 12030
CUDRIVE_FUNCTION(nvJitLinkVersion)
#endif

#if CUDA_VERSION >= 13030
CUDRIVE_FUNCTION(nvJitLinkGetLinkedLTOIR)
CUDRIVE_FUNCTION(nvJitLinkGetLinkedLTOIRSize)
#endif
