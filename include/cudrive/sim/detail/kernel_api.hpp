/// Simulated libraries and launches. No device code runs: a kernel is its stand-in.
#pragma once

#include <cudrive/core/error.hpp>
#include <cudrive/sim/detail/address_space.hpp>
#include <cudrive/sim/detail/batch_kernels.hpp>
#include <cudrive/sim/detail/call.hpp>
#include <cudrive/sim/detail/device_api.hpp>
#include <cudrive/sim/detail/exports.hpp>
#include <cudrive/sim/detail/objects.hpp>
#include <cudrive/sim/types.hpp>

#include <cuda.h>

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <exception>
#include <limits>
#include <memory>
#include <string_view>
#include <utility>
#include <vector>

namespace cudrive::inline v2::detail::simulated {

inline bool looks_like_code(std::string_view start, int driver_version) noexcept {
    if (start == "\177TileIR") return driver_version >= 13020;
    return start.starts_with("\177ELF") || start.starts_with("\x50\xED\x55\xBA") ||
           start.find(".version") != std::string_view::npos;
}

inline std::shared_ptr<library> loaded(const call& c, CUlibrary handle) {
    std::shared_ptr<library> code = c.m.libraries.get(handle);
    require(code->problem == CUDA_SUCCESS, code->problem, "The image is not device code");
    return code;
}

inline void load_library(call& c, CUlibrary* handle, const void* code) {
    CUlibrary& result = out(handle);
    auto made = std::make_shared<library>();
    if (!looks_like_code(&out(static_cast<const char*>(code)), c.m.options.driver_version)) {
        made->problem = CUDA_ERROR_INVALID_IMAGE;
    }
    add_batch_kernels(c.m, static_cast<const char*>(code));
    for (const auto& [name, body] : c.m.stand_ins) {
        const std::uintptr_t id = made->kernels[name] = c.m.new_id();
        c.m.unloaded_kernels.insert(c.m.kernels.add(id, body));
    }
    result = c.m.libraries.add(c.m.new_id(), std::move(made));
}

inline void unload_library(call& c, CUlibrary handle) {
    c.disturb_captures();
    const std::shared_ptr<library> code = c.m.libraries.take(handle);
    for (const auto& [name, id] : code->kernels) {
        c.m.kernels.objects.erase(id);
        c.m.unloaded_kernels.erase(decltype(c.m.kernels)::handle(id));
    }
    if (const auto home = c.m.contexts.find(c.current_handle())) c.stop_and_wait_for(*home);
    for (const auto& [name, global] : code->globals) {
        c.m.memory.free(global);
        global->dead = true;
    }
}

inline void find_kernel(call& c, CUkernel* kernel, CUlibrary handle, const char* name) {
    const std::shared_ptr<library> code = loaded(c, handle);
    const auto found = c.m.stand_ins.find(&out(name));
    require(found != c.m.stand_ins.end(), CUDA_ERROR_NOT_FOUND,
            "No stand-in of that name is registered with the simulator");
    const std::uintptr_t id = code->kernels.try_emplace(name, c.m.new_id()).first->second;
    // It is the stand-in that is registered when it is first bound.
    if (code->bound.insert(name).second) c.m.kernels.objects.erase(id);
    out(kernel) = c.m.kernels.add(id, found->second);
}

inline void export_libraries(export_table& table) {
    table.add("cuLibraryLoadData",
              [](call& c, CUlibrary* handle, const void* code, CUjit_option*, void**, unsigned,
                 CUlibraryOption*, void**, unsigned) { load_library(c, handle, code); });
    table.add("cuLibraryGetKernelCount",
              [](call& c, unsigned* count, CUlibrary handle) {
                  out(count) = static_cast<unsigned>(loaded(c, handle)->kernels.size());
              },
              {.version = 12040});
    table.add("cuLibraryEnumerateKernels",
              [](call& c, CUkernel* kernels, unsigned most, CUlibrary handle) {
                  for (const auto& [name, id] : loaded(c, handle)->kernels) {
                      if (most-- == 0) break;
                      out(kernels++) = decltype(c.m.kernels)::handle(id);
                  }
              },
              {.version = 12040});
    table.add("cuLibraryGetModule", [](call& c, CUmodule* module, CUlibrary handle) {
        (void)loaded(c, handle);
        c.stop_and_wait_for(*c.current());
        out(module) = reinterpret_cast<CUmodule>(handle);
    });
    table.add("cuLibraryUnload", [](call& c, CUlibrary handle) { unload_library(c, handle); });
    table.add("cuLibraryGetGlobal", [](call& c, CUdeviceptr* address, std::size_t* size,
                                       CUlibrary handle, const char* name) {
        const std::shared_ptr<library> code = loaded(c, handle);
        const std::shared_ptr<context> home = c.current();
        const auto initial = c.m.globals.find(&out(name));
        require(initial != c.m.globals.end(), CUDA_ERROR_NOT_FOUND,
                "No global of that name is registered with the simulator");
        if (!code->globals.contains(name)) {
            const auto made =
                c.m.memory.allocate(initial->second.size(), block::kind::global, home);
            std::memcpy(made->data.get(), initial->second.data(), made->size);
            code->globals.emplace(name, made);
        }
        if (address != nullptr) *address = address_of(code->globals[name]->data.get());
        if (size != nullptr) *size = code->globals[name]->size;
    });
    table.add("cuLibraryGetKernel", [](call& c, CUkernel* kernel, CUlibrary handle,
                                       const char* name) { find_kernel(c, kernel, handle, name); });
}

inline kernel_settings& settings_of(call& c, CUkernel kernel, CUdevice device) {
    (void)c.m.kernels.get(kernel);
    const kernel_settings initial{
        {CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, max_shared_bytes},
        {CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT, -1},
        {CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 0}};
    return c.m.settings.try_emplace({kernel, c.device(device)}, initial).first->second;
}

inline void check_shape(const sim::grid& shape, const kernel_settings& settings) {
    const auto [x, y, z] = shape.block_dim;
    constexpr unsigned most = max_block_threads;
    require(x <= most && y <= most && z <= 64 && x * y * z >= 1 && x * y * z <= most,
            CUDA_ERROR_INVALID_VALUE, "The block dimensions are out of range");
    const sim::index3d& grid = shape.grid_dim;
    require(grid.x >= 1 && grid.x <= unsigned{std::numeric_limits<int>::max()} && grid.y >= 1 &&
                grid.y <= 65535 && grid.z >= 1 && grid.z <= 65535,
            CUDA_ERROR_INVALID_VALUE, "The grid dimensions are out of range");
    require(std::cmp_less_equal(shape.shared_bytes,
                                settings.at(CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES)),
            CUDA_ERROR_INVALID_VALUE, "The shared memory is over the kernel's limit");
}

/// A pointer to freed or ordinary memory faults the context, as following it on a GPU would.
inline operation kernel_run(const call& c, std::shared_ptr<const stand_in> kernel,
                            const sim::grid& shape, void** values) {
    operation job{.kind = CU_GRAPH_NODE_TYPE_KERNEL, .shape = shape};
    std::vector<std::byte> arguments;
    bool wild = false;
    for (const stand_in::parameter& each : kernel->parameters) {
        const void* value = out(values++);
        arguments.resize(each.offset + each.size);
        std::memcpy(&arguments[each.offset], value, each.size);
        CUdeviceptr address = 0;
        if (each.is_pointer) std::memcpy(&address, value, sizeof address);
        if (address == 0) continue;
        const std::shared_ptr<block> target = c.m.memory.find(address);
        wild |= !target || target->freed;
        if (target) job.touches.push_back(target);
    }
    job.on_device = [=] {
        const auto fault = [&](CUresult code, std::string_view why, std::string_view more = {}) {
            require(false, code, concat("The kernel '", kernel->name, "' ", why, more).c_str());
        };
        if (wild) fault(CUDA_ERROR_ILLEGAL_ADDRESS, "was given freed or ordinary host memory");
        try {
            kernel->run(shape, arguments.data());
        } catch (const std::exception& thrown) {
            fault(CUDA_ERROR_LAUNCH_FAILED, "threw: ", thrown.what());
        } catch (...) {
            fault(CUDA_ERROR_LAUNCH_FAILED, "threw");
        }
    };
    return job;
}

inline operation kernel_run(call& c, const context& home, CUfunction function,
                            const sim::grid& shape, void** values) {
    auto* kernel = reinterpret_cast<CUkernel>(function);
    check_shape(shape, settings_of(c, kernel, home.device));
    operation job = kernel_run(c, c.m.kernels.get(kernel), shape, values);
    job.function = function;
    return job;
}

inline void launch_kernel(call& c, CUfunction function, const sim::grid& shape, CUstream on,
                          void** values) {
    const std::shared_ptr<stream> line = c.stream_at(on);
    c.enqueue(line,
              confined_to(line->home->root(), kernel_run(c, *line->home, function, shape, values)));
}

inline void find_parameter(call& c, CUkernel kernel, std::size_t index, std::size_t* offset,
                           std::size_t* size) {
    (void)c.current();
    const std::shared_ptr<const stand_in> asked = c.m.kernels.get(kernel);
    require(index < asked->parameters.size(), CUDA_ERROR_INVALID_VALUE,
            "The kernel has no such parameter");
    out(offset) = asked->parameters[index].offset;
    if (size != nullptr) *size = asked->parameters[index].size;
}

inline void export_kernels(export_table& table) {
    table.add("cuKernelGetFunction", [](call& c, CUfunction* function, CUkernel kernel) {
        (void)c.current();
        (void)c.m.kernels.get(kernel);
        if (c.m.unloaded_kernels.erase(kernel) > 0) c.stop_and_wait_for(*c.current());
        out(function) = reinterpret_cast<CUfunction>(kernel);
    });
    table.add("cuKernelGetParamInfo",
              [](call& c, CUkernel kernel, std::size_t index, std::size_t* offset,
                 std::size_t* size) { find_parameter(c, kernel, index, offset, size); },
              {.version = 12040});
    table.add("cuKernelGetName",
              [](call& c, const char** name, CUkernel kernel) {
                  out(name) = c.m.kernels.get(kernel)->name.c_str();
              },
              {.version = 12030});
    table.add("cuFuncGetName",
              [](call& c, const char** name, CUfunction function) {
                  out(name) = c.m.kernels.get(reinterpret_cast<CUkernel>(function))->name.c_str();
              },
              {.version = 12030});
    table.add("cuLaunchKernel", [](call& c, CUfunction function, unsigned grid_x, unsigned grid_y,
                                   unsigned grid_z, unsigned block_x, unsigned block_y,
                                   unsigned block_z, unsigned shared_bytes, CUstream on,
                                   void** values, void** extra) {
        require(extra == nullptr, CUDA_ERROR_NOT_SUPPORTED, "It takes no packed arguments");
        const sim::grid shape{{grid_x, grid_y, grid_z}, {block_x, block_y, block_z}, shared_bytes};
        launch_kernel(c, function, shape, on, values);
    });
}

/// A module is a library, and a function is its kernel.
inline void export_modules(export_table& table) {
    table.add("cuModuleLoadData", [](call& c, CUmodule* module, const void* code) {
        CUmodule& result = out(module);
        c.stop_and_wait_for(*c.current());
        CUlibrary made = nullptr;
        load_library(c, &made, code);
        result = reinterpret_cast<CUmodule>(made);
    });
    table.add("cuModuleUnload", [](call& c, CUmodule module) {
        unload_library(c, reinterpret_cast<CUlibrary>(module));
    });
    table.add("cuModuleGetFunction",
              [](call& c, CUfunction* function, CUmodule module, const char* name) {
                  CUkernel found = nullptr;
                  find_kernel(c, &found, reinterpret_cast<CUlibrary>(module), name);
                  out(function) = reinterpret_cast<CUfunction>(found);
              });
    table.add("cuFuncGetParamInfo",
              [](call& c, CUfunction function, std::size_t index, std::size_t* offset,
                 std::size_t* size) {
                  find_parameter(c, reinterpret_cast<CUkernel>(function), index, offset, size);
              },
              {.version = 12040});
}

}  // namespace cudrive::inline v2::detail::simulated
