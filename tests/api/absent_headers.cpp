// .ci/run compiles this with no CUDA headers but cuda.h and nvrtc.h.
#include <cudrive/api/cufile.hpp>
#include <cudrive/api/nvfatbin.hpp>
#include <cudrive/api/nvjitlink.hpp>
#include <cudrive/api/nvml.hpp>
#include <cudrive/api/nvvm.hpp>
#include <cudrive/health.hpp>
#include <cudrive/io.hpp>
#include <cudrive/jit.hpp>

static_assert(CUDRIVE_HAS_NVJITLINK + CUDRIVE_HAS_NVVM + CUDRIVE_HAS_NVFATBIN + CUDRIVE_HAS_CUFILE +
                  CUDRIVE_HAS_NVML ==
              0);
