#pragma once

#include <cudrive/gpu/arch.hpp>

#include <cuda.h>

#include <cstddef>

namespace cudrive::inline v2 {

/// One parameter of a kernel, as the device lays it out.
struct kernel_parameter {
    std::size_t offset = 0;  ///< in bytes from the first parameter
    std::size_t size = 0;    ///< in bytes
};

/// A kernel attribute together with the type of its value.
template <class Value>
struct kernel_attribute {
    CUfunction_attribute id;  ///< the driver's name for it
};

/// What a kernel's `attribute` tells. That also takes any `CUfunction_attribute`.
namespace kernel_attributes {

/// The registers that each thread uses.
inline constexpr kernel_attribute<int> registers_per_thread{CU_FUNC_ATTRIBUTE_NUM_REGS};
/// The local memory that each thread uses.
inline constexpr kernel_attribute<std::size_t> local_bytes_per_thread{
    CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES};
/// The shared memory that it declares with a size.
inline constexpr kernel_attribute<std::size_t> static_shared_bytes{
    CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES};
/// The constant memory that it needs.
inline constexpr kernel_attribute<std::size_t> constant_bytes{CU_FUNC_ATTRIBUTE_CONST_SIZE_BYTES};

/// The architecture that its PTX was made for, without any suffix.
inline constexpr kernel_attribute<arch> ptx_arch{CU_FUNC_ATTRIBUTE_PTX_VERSION};
/// The same for its machine code.
inline constexpr kernel_attribute<arch> binary_arch{CU_FUNC_ATTRIBUTE_BINARY_VERSION};

/// The width of the cluster that it was compiled for, in blocks; zero if the launch chooses.
inline constexpr kernel_attribute<int> cluster_width{CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH};
/// That cluster's height.
inline constexpr kernel_attribute<int> cluster_height{CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_HEIGHT};
/// That cluster's depth.
inline constexpr kernel_attribute<int> cluster_depth{CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_DEPTH};

/// What `untyped_kernel::allow_shared_bytes` sets.
inline constexpr kernel_attribute<std::size_t> allowed_shared_bytes{
    CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES};
/// What `untyped_kernel::prefer_carveout` sets.
inline constexpr kernel_attribute<int> preferred_carveout{
    CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT};
/// What `untyped_kernel::allow_large_clusters` sets.
inline constexpr kernel_attribute<bool> large_clusters_allowed{
    CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED};

}  // namespace kernel_attributes
}  // namespace cudrive::inline v2
