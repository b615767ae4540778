#pragma once

#include <cudrive/core/version.hpp>

#include <cuda.h>

#include <cstddef>

namespace cudrive::inline v2 {

/// A device attribute together with the type of its value.
template <class Value>
struct device_attribute {
    CUdevice_attribute id;  ///< the driver's name for it
};

/// The common attributes, for `device::attribute`. That also takes any `CUdevice_attribute`.
namespace device_attributes {

/// How many multiprocessors it has.
inline constexpr device_attribute<int> multiprocessors{CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT};
/// The threads in a warp.
inline constexpr device_attribute<int> warp_size{CU_DEVICE_ATTRIBUTE_WARP_SIZE};
/// The largest block, in threads. A kernel may have a lower limit.
inline constexpr device_attribute<int> max_threads_per_block{
    CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK};
/// The most threads that one multiprocessor holds at once.
inline constexpr device_attribute<int> max_threads_per_multiprocessor{
    CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR};
/// The most blocks that one multiprocessor holds at once.
inline constexpr device_attribute<int> max_blocks_per_multiprocessor{
    CU_DEVICE_ATTRIBUTE_MAX_BLOCKS_PER_MULTIPROCESSOR};
/// The 32-bit registers that a block can have.
inline constexpr device_attribute<int> registers_per_block{
    CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_BLOCK};
/// The 32-bit registers of one multiprocessor.
inline constexpr device_attribute<int> registers_per_multiprocessor{
    CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_MULTIPROCESSOR};
/// The widest block.
inline constexpr device_attribute<int> max_block_x{CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X};
/// The highest block.
inline constexpr device_attribute<int> max_block_y{CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y};
/// The deepest block.
inline constexpr device_attribute<int> max_block_z{CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z};
/// The widest grid, in blocks.
inline constexpr device_attribute<int> max_grid_x{CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X};
/// The highest grid.
inline constexpr device_attribute<int> max_grid_y{CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y};
/// The deepest grid.
inline constexpr device_attribute<int> max_grid_z{CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z};
/// The multiprocessors' clock.
inline constexpr device_attribute<int> clock_khz{CU_DEVICE_ATTRIBUTE_CLOCK_RATE};
/// The memory's peak clock.
inline constexpr device_attribute<int> memory_clock_khz{CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE};
/// The width of the memory bus.
inline constexpr device_attribute<int> memory_bus_bits{CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH};
/// How many copies can overlap with kernels.
inline constexpr device_attribute<int> copy_engines{CU_DEVICE_ATTRIBUTE_ASYNC_ENGINE_COUNT};

/// The shared memory that a block can have without asking.
inline constexpr device_attribute<std::size_t> shared_bytes_per_block{
    CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK};
/// The same after `untyped_kernel::allow_shared_bytes`.
inline constexpr device_attribute<std::size_t> shared_bytes_per_block_opt_in{
    CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN};
/// The shared memory that a multiprocessor's blocks have among them.
inline constexpr device_attribute<std::size_t> shared_bytes_per_multiprocessor{
    CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR};
/// What the driver takes of that for each block.
inline constexpr device_attribute<std::size_t> reserved_shared_bytes_per_block{
    CU_DEVICE_ATTRIBUTE_RESERVED_SHARED_MEMORY_PER_BLOCK};
/// The room for `__constant__` variables.
inline constexpr device_attribute<std::size_t> constant_bytes{
    CU_DEVICE_ATTRIBUTE_TOTAL_CONSTANT_MEMORY};
/// The size of the L2 cache.
inline constexpr device_attribute<std::size_t> l2_cache_bytes{CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE};
/// The greatest `context_limit::persisting_l2_bytes`.
inline constexpr device_attribute<std::size_t> max_persisting_l2_bytes{
    CU_DEVICE_ATTRIBUTE_MAX_PERSISTING_L2_CACHE_SIZE};
/// The most bytes that `set_l2_window` takes.
inline constexpr device_attribute<std::size_t> max_l2_window_bytes{
    CU_DEVICE_ATTRIBUTE_MAX_ACCESS_POLICY_WINDOW_SIZE};
/// The longest pitch of a copy, in bytes.
inline constexpr device_attribute<std::size_t> max_pitch{CU_DEVICE_ATTRIBUTE_MAX_PITCH};
/// A texture over linear memory starts at a multiple of this many bytes.
inline constexpr device_attribute<std::size_t> texture_alignment{
    CU_DEVICE_ATTRIBUTE_TEXTURE_ALIGNMENT};
/// And its row pitch is a multiple of this many.
inline constexpr device_attribute<std::size_t> texture_pitch_alignment{
    CU_DEVICE_ATTRIBUTE_TEXTURE_PITCH_ALIGNMENT};

/// Whether its memory corrects errors.
inline constexpr device_attribute<bool> ecc_enabled{CU_DEVICE_ATTRIBUTE_ECC_ENABLED};
/// Whether a watchdog ends long kernels.
inline constexpr device_attribute<bool> kernel_timeout{CU_DEVICE_ATTRIBUTE_KERNEL_EXEC_TIMEOUT};
/// Whether kernels can run at the same time.
inline constexpr device_attribute<bool> concurrent_kernels{CU_DEVICE_ATTRIBUTE_CONCURRENT_KERNELS};
/// Whether it has one address space with the host.
inline constexpr device_attribute<bool> unified_addressing{CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING};
/// Whether its memory is the host's.
inline constexpr device_attribute<bool> integrated{CU_DEVICE_ATTRIBUTE_INTEGRATED};
/// Whether it can have a `managed_buffer`.
inline constexpr device_attribute<bool> managed_memory{CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY};
/// Whether the host may touch managed memory while a kernel runs.
inline constexpr device_attribute<bool> concurrent_managed_access{
    CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS};
/// Whether kernels can reach ordinary host memory.
inline constexpr device_attribute<bool> pageable_memory_access{
    CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS};
/// Whether it can have `registered_memory`.
inline constexpr device_attribute<bool> host_registration{
    CU_DEVICE_ATTRIBUTE_HOST_REGISTER_SUPPORTED};
/// Whether atomic operations work across the link to the host.
inline constexpr device_attribute<bool> host_atomics{
    CU_DEVICE_ATTRIBUTE_HOST_NATIVE_ATOMIC_SUPPORTED};
/// Whether it can have `physical_memory`, and the buffers that map it.
inline constexpr device_attribute<bool> virtual_memory{
    CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED};
/// Whether other devices, such as network cards, can reach its memory.
inline constexpr device_attribute<bool> gpu_direct_rdma{
    CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_SUPPORTED};
/// Whether its events can be shared between processes.
inline constexpr device_attribute<bool> ipc_events{CU_DEVICE_ATTRIBUTE_IPC_EVENT_SUPPORTED};
/// Whether it can have a `memory_pool`.
inline constexpr device_attribute<bool> memory_pools{CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED};
/// Whether it has `launch_config::cooperative`.
inline constexpr device_attribute<bool> cooperative_launch{CU_DEVICE_ATTRIBUTE_COOPERATIVE_LAUNCH};
/// Whether it has `launch_config::cluster`.
inline constexpr device_attribute<bool> cluster_launch{CU_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH};
/// Whether it can use a `tensor_map`.
inline constexpr device_attribute<bool> tensor_maps{
    CU_DEVICE_ATTRIBUTE_TENSOR_MAP_ACCESS_SUPPORTED};
/// Whether `write_value` and `wait_value` take 64-bit elements.
inline constexpr device_attribute<bool> stream_values_64_bit{
    CU_DEVICE_ATTRIBUTE_CAN_USE_64_BIT_STREAM_MEM_OPS};
/// Whether it has `value_comparison::any_bit_clear`.
inline constexpr device_attribute<bool> stream_wait_any_bit_clear{
    CU_DEVICE_ATTRIBUTE_CAN_USE_STREAM_WAIT_VALUE_NOR};

}  // namespace device_attributes
}  // namespace cudrive::inline v2
