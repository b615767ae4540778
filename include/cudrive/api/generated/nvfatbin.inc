// The functions of nvFatbin.h, CUDA 12.4 to 13.5.
// Written by tools/generate_api.py. Define CUDRIVE_FUNCTION(name), then include this.

CUDRIVE_FUNCTION(nvFatbinAddCubin)
CUDRIVE_FUNCTION(nvFatbinAddLTOIR)
CUDRIVE_FUNCTION(nvFatbinAddPTX)
CUDRIVE_FUNCTION(nvFatbinCreate)
CUDRIVE_FUNCTION(nvFatbinDestroy)
CUDRIVE_FUNCTION(nvFatbinGet)
CUDRIVE_FUNCTION(nvFatbinGetErrorString)
CUDRIVE_FUNCTION(nvFatbinSize)
CUDRIVE_FUNCTION(nvFatbinVersion)

#if CUDA_VERSION >= 12050
CUDRIVE_FUNCTION(nvFatbinAddIndex)
CUDRIVE_FUNCTION(nvFatbinAddReloc)
#endif

#if CUDA_VERSION >= 13010
CUDRIVE_FUNCTION(nvFatbinAddTileIR)
#endif
