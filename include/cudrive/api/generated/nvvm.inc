// The functions of nvvm.h, CUDA 12.0 to 13.5.
// Written by tools/generate_api.py. Define CUDRIVE_FUNCTION(name), then include this.

CUDRIVE_FUNCTION(nvvmAddModuleToProgram)
CUDRIVE_FUNCTION(nvvmCompileProgram)
CUDRIVE_FUNCTION(nvvmCreateProgram)
CUDRIVE_FUNCTION(nvvmDestroyProgram)
CUDRIVE_FUNCTION(nvvmGetCompiledResult)
CUDRIVE_FUNCTION(nvvmGetCompiledResultSize)
CUDRIVE_FUNCTION(nvvmGetErrorString)
CUDRIVE_FUNCTION(nvvmGetProgramLog)
CUDRIVE_FUNCTION(nvvmGetProgramLogSize)
CUDRIVE_FUNCTION(nvvmIRVersion)
CUDRIVE_FUNCTION(nvvmLazyAddModuleToProgram)
CUDRIVE_FUNCTION(nvvmVerifyProgram)
CUDRIVE_FUNCTION(nvvmVersion)

#if CUDA_VERSION >= 13010
CUDRIVE_FUNCTION(nvvmLLVMVersion)
#endif
