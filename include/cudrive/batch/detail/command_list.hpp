#pragma once

#include <cudrive/batch/detail/own_kernels.hpp>
#include <cudrive/batch/detail/shape.hpp>
#include <cudrive/kernel/detail/kernel_state.hpp>
#include <cudrive/kernel/launch.hpp>
#include <cudrive/kernel/launch_config.hpp>
#include <cudrive/lifetime/counted.hpp>
#include <cudrive/lifetime/stream_operation.hpp>
#include <cudrive/memory/copy.hpp>
#include <cudrive/memory/fill.hpp>

#include <cuda.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <source_location>
#include <span>
#include <vector>

namespace cudrive::inline v2::detail {

/// The commands of a batch, each as a launch: copies and fills are kernels of ours. It keeps its
/// memory from one batch to the next.
class command_list {
public:
    enum class kind : std::uint8_t { launch, copy, fill };

    struct command {
        const kernel_state* kernel;
        launch_config config;
        std::source_location where;
        std::size_t first;  ///< of its `values()`
        std::size_t size;
        kind origin;
        bool pinned = false;      ///< all the memory of a copy or a fill
        std::uint8_t period = 0;  ///< of a fill's pattern
    };

    void add(const launch_command& launch, const call_site& site) {
        const kernel_state& kernel = launch.kernel;
        const kernel_state*& recent =
            recent_[reinterpret_cast<std::uintptr_t>(&kernel) / 64 % recent_.size()];
        if (recent != &kernel) {
            kernels_.emplace_back(const_cast<kernel_state*>(&kernel));  // only its count changes
            recent = &kernel;
        }
        append(launch, kind::launch, site);
    }

    void add(const copy_command& copy, const own_kernels& own, const call_site& site) {
        append_write({copy.to, copy.bytes, copy.from, 0}, own.copy, kind::copy, copy.to | copy.from,
                     site)
            .pinned = copy.both_pinned;
    }

    /// The bytes repeat after `period`, which divides 16.
    void add(const fill_command& fill, std::size_t period, const own_kernels& own,
             const call_site& site) {
        write_arguments arguments{fill.to, fill.bytes};
        const auto pattern = std::as_writable_bytes(std::span{arguments}.last<2>());
        for (std::size_t i = 0; i < pattern.size(); ++i) pattern[i] = fill.pattern[i % period];
        command& added = append_write(arguments, own.fill, kind::fill, fill.to, site);
        added.pinned = fill.pinned;
        added.period = static_cast<std::uint8_t>(period);
    }

    [[nodiscard]] std::span<const command> commands() const noexcept { return commands_; }

    /// All that a graph can be patched with: each command's grid, block, shared memory and
    /// arguments. Lists of one shape lay them out alike.
    [[nodiscard]] std::span<const std::byte> values() const noexcept {
        return {values_.data(), used_};
    }

    /// It is valid until the next call.
    [[nodiscard]] launch_command launch_of(const command& listed) {
        addresses_.clear();
        for (const kernel_parameter& each : listed.kernel->parameters)
            addresses_.push_back(arguments_of(listed) + each.offset);
        return {*listed.kernel, listed.config, addresses_.data()};
    }

    /// The shape of the commands, for the caller to add that of their stream to.
    [[nodiscard]] shape& take_shape() {
        shape_.clear();
        shape_.add(commands_.size());
        for (const command& each : commands_) {
            const launch_config& config = each.config;
            shape_.add(each.kernel->handle);
            if (!config.cluster && !config.priority) continue;
            // It is odd, as no handle is. A listed cluster has at most eight blocks.
            const dims cluster = config.cluster.value_or(dims{0, 0, 0});
            shape_.add(std::uint64_t{static_cast<unsigned>(config.priority.value_or(0))} << 32U |
                       cluster.x << 24U | cluster.y << 16U | cluster.z << 8U |
                       (config.priority ? 3U : 1U));
        }
        return shape_;
    }

    /// Makes the calls that the program made, up to the first that throws.
    void run_directly(timeline& line) {
        for (const command& each : commands_) {
            if (each.origin == kind::launch) {
                stream_operation op{line, each.kernel->launching, each.where, batch_place::beside};
                submit(op, launch_of(each));
            } else {
                write_directly(line, each);
            }
        }
    }

    void clear() noexcept {
        commands_.clear();
        used_ = 0;
        recent_ = {};
        kernels_.clear();
    }

private:
    using geometry = std::array<std::uint32_t, 8>;
    /// `to`, `bytes`, and then `from` or the pattern.
    using write_arguments = std::array<std::uint64_t, 4>;

    std::byte* arguments_of(const command& listed) noexcept {
        return values_.data() + listed.first + sizeof(geometry);
    }

    command& append(const launch_command& launch, kind origin, const call_site& site) {
        const auto& [kernel, config, values] = launch;
        const std::vector<kernel_parameter>& parameters = kernel.parameters;
        const std::size_t end =
            parameters.empty() ? 0 : parameters.back().offset + parameters.back().size;
        const std::size_t size = sizeof(geometry) + ((end + 15) / 16 * 16);
        if (values_.size() < used_ + size) values_.resize(2 * (used_ + size));
        commands_.push_back({&kernel, config, site.where, used_, size, origin});

        const geometry sizes{config.grid.x,
                             config.grid.y,
                             config.grid.z,
                             config.block.x,
                             config.block.y,
                             config.block.z,
                             static_cast<std::uint32_t>(config.shared_bytes)};
        std::memcpy(values_.data() + used_, sizes.data(), sizeof sizes);
        std::byte* arguments = arguments_of(commands_.back());
        std::memset(arguments, 0, size - sizeof sizes);  // the gaps are compared too
        for (std::size_t i = 0; i < parameters.size(); ++i)
            std::memcpy(arguments + parameters[i].offset, values[i], parameters[i].size);
        used_ += size;
        return commands_.back();
    }

    // Patching a grid costs several times what arguments do, so it goes by powers of two.
    command& append_write(write_arguments arguments, const kernel_state& kernel, kind origin,
                          std::uint64_t addresses, const call_site& site) {
        constexpr std::uint64_t threads = 256;
        const std::uint64_t narrow_unit = addresses % 4 == 0 ? 4 : 1;
        const std::uint64_t per_block = threads * (addresses % 16 == 0 ? 16 : narrow_unit);
        const std::uint64_t blocks = (arguments[1] + per_block - 1) / per_block;
        const launch_config config{std::bit_ceil(std::min<std::uint64_t>(blocks, 4096)), threads};
        std::array<void*, 4> values{};
        for (std::size_t i = 0; i < values.size(); ++i) values[i] = &arguments[i];
        return append({kernel, config, values.data()}, origin, site);
    }

    void write_directly(timeline& line, const command& listed) {
        write_arguments arguments{};
        std::memcpy(arguments.data(), arguments_of(listed), sizeof arguments);
        const CUdeviceptr to = arguments[0];
        const std::size_t bytes = arguments[1];
        const bool copies = listed.origin == kind::copy;
        stream_operation op{line, copies ? "copying" : "filling", listed.where,
                            batch_place::beside};
        if (copies) return copy_bytes(op, arguments[2], to, bytes, listed.pinned);
        const auto pattern = std::as_bytes(std::span{arguments}.last<2>()).first(listed.period);
        submit(op, fill_command{to, bytes, pattern, nullptr, listed.pinned});
    }

    std::vector<command> commands_;
    std::vector<std::byte> values_;
    std::size_t used_ = 0;
    std::vector<ref<kernel_state>> kernels_;
    std::array<const kernel_state*, 13> recent_{};  // some of those, to spare counting them again
    std::vector<void*> addresses_;
    shape shape_;
};

}  // namespace cudrive::inline v2::detail
