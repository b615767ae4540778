#pragma once

#include <cudrive/batch/detail/own_kernels.hpp>
#include <cudrive/batch/detail/shape.hpp>
#include <cudrive/kernel/detail/kernel_state.hpp>
#include <cudrive/kernel/detail/launch_attributes.hpp>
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
#include <utility>
#include <vector>

namespace cudrive::inline v2::detail {

/// The commands of a batch, each as a launch: copies and fills are kernels of ours. It keeps its
/// memory from one batch to the next.
class command_list {
public:
    enum class kind : std::uint8_t { launch, copy, fill };

    /// What a launch may have besides its sizes. A listed cluster has at most eight blocks.
    struct options {
        std::array<std::uint8_t, 3> cluster{};  ///< zeros for none
        bool has_priority = false;
        int priority = 0;
    };

    struct command {
        const kernel_state* kernel = nullptr;
        std::source_location where;
        options asked;
        std::uint32_t first = 0;  ///< of its `values()`
        std::uint32_t size = 0;
        kind origin = kind::launch;
        bool overlaps = false;
        bool pinned = false;      ///< all the memory of a copy or a fill
        std::uint8_t period = 0;  ///< of a fill's pattern
    };

    void add(const launch_command& launch, const call_site& site) {
        const kernel_state& kernel = launch.kernel;
        const kernel_state*& recent = recent_[kernel.number % recent_.size()];
        if (recent != &kernel) {
            kernels_.emplace_back(const_cast<kernel_state*>(&kernel));  // only its count changes
            recent = &kernel;
        }
        command& added = append(kernel, launch.config, kernel.argument_words, site);
        if (launch_attributes::wanted_by(launch.config)) keep_options(added, launch.config);

        // The gaps are compared too, so each argument is padded with zeros.
        std::uint64_t* slot = arguments_of(added);
        void* const* value = launch.values;
        for (const kernel_parameter& each : kernel.parameters) {
            const void* from = *value++;
            if (each.size == 8) {  // the usual sizes need no call
                std::memcpy(slot++, from, 8);
            } else if (each.size == 4) {
                *slot = 0;
                std::memcpy(slot++, from, 4);
            } else {
                const std::size_t words = kernel_state::words_for(each.size);
                slot[words - 1] = 0;
                std::memcpy(std::exchange(slot, slot + words), from, each.size);
            }
        }
    }

    void add(const copy_command& copy, const own_kernels& own, const call_site& site) {
        append_write({copy.to, copy.bytes, {copy.from}}, own.copy, kind::copy, copy.to | copy.from,
                     site)
            .pinned = copy.both_pinned;
    }

    /// The bytes repeat after `period`, which divides 16.
    void add(const fill_command& fill, std::size_t period, const own_kernels& own,
             const call_site& site) {
        write_arguments arguments{fill.to, fill.bytes};
        const auto pattern = std::as_writable_bytes(std::span{arguments.source});
        for (std::size_t i = 0; i < pattern.size(); ++i) pattern[i] = fill.pattern[i % period];
        command& added = append_write(arguments, own.fill, kind::fill, fill.to, site);
        added.pinned = fill.pinned;
        added.period = static_cast<std::uint8_t>(period);
    }

    /// Makes sure that the last command is a kernel of ours, if need be a fill of nothing.
    void end_with_write(const own_kernels& own, const call_site& site) {
        if (commands_.back().origin == kind::launch)
            append_write({}, own.fill, kind::fill, 0, site);
    }

    /// Has that one set `word`.
    void signal(const signal_word& word) noexcept {
        values_[used_ - 2] = device_address(word.word);
        values_[used_ - 1] = word.counter;
    }

    [[nodiscard]] std::span<const command> commands() const noexcept { return commands_; }

    /// All that a graph can be patched with: each command's grid, block, shared memory and
    /// arguments. Lists of one shape lay them out alike.
    [[nodiscard]] std::span<const std::uint64_t> values() const noexcept {
        return {values_.data(), used_};
    }

    /// It is valid until the next call.
    [[nodiscard]] launch_command launch_of(const command& listed) {
        config_ = {.overlap_previous = listed.overlaps};
        std::memcpy(static_cast<void*>(&config_), &values_[listed.first], size_bytes);
        if (const auto [x, y, z] = listed.asked.cluster; x != 0) config_.cluster = dims{x, y, z};
        if (listed.asked.has_priority) config_.priority = listed.asked.priority;

        addresses_.clear();
        std::uint64_t* slot = arguments_of(listed);
        for (const kernel_parameter& each : listed.kernel->parameters) {
            addresses_.push_back(slot);
            slot += kernel_state::words_for(each.size);
        }
        return {*listed.kernel, config_, addresses_.data()};
    }

    /// The shape of the commands, for the caller to add that of their stream to.
    [[nodiscard]] shape& take_shape() {
        shape_.clear();
        shape_.add(commands_.size());
        for (const command& each : commands_) {
            const auto asked = std::bit_cast<std::uint64_t>(each.asked);
            // No handle is odd, so that says that options follow.
            shape_.add(reinterpret_cast<std::uintptr_t>(each.kernel->anywhere) +
                       (asked != 0 ? 1 : 0));
            if (asked != 0) shape_.add(asked);
        }
        return shape_;
    }

    /// Makes the calls that the program made, up to the first that throws.
    [[gnu::noinline]] void run_directly(timeline& line) {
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
    /// A launch's grid, block and shared memory, with no gaps.
    static constexpr std::size_t size_bytes = offsetof(launch_config, cluster);
    static constexpr std::size_t size_words = size_bytes / sizeof(std::uint64_t);
    static_assert(size_bytes == (2 * sizeof(dims)) + sizeof(std::uint64_t));

    static void keep_options(command& added, const launch_config& config) noexcept {
        const dims cluster = config.cluster.value_or(dims{0, 0, 0});
        const auto narrow = [](unsigned blocks) { return static_cast<std::uint8_t>(blocks); };
        added.asked = {{narrow(cluster.x), narrow(cluster.y), narrow(cluster.z)},
                       config.priority.has_value(),
                       config.priority.value_or(0)};
        added.overlaps = config.overlap_previous;
    }

    std::uint64_t* arguments_of(const command& listed) noexcept {
        return values_.data() + listed.first + size_words;
    }

    [[gnu::noinline]] void grow(std::size_t words) { values_.resize(2 * words); }

    // The caller writes the arguments.
    command& append(const kernel_state& kernel, const launch_config& config,
                    std::size_t argument_words, const call_site& site) {
        const std::size_t size = size_words + argument_words;
        if (values_.size() < used_ + size) grow(used_ + size);
        command& added = commands_.emplace_back();
        added.kernel = &kernel;
        added.where = site.where;
        added.first = static_cast<std::uint32_t>(used_);
        added.size = static_cast<std::uint32_t>(size);
        std::memcpy(&values_[used_], &config, size_bytes);
        used_ += size;
        return added;
    }

    // Patching a grid costs several times what arguments do, so it goes by powers of two.
    command& append_write(const write_arguments& arguments, const kernel_state& kernel, kind origin,
                          std::uint64_t addresses, const call_site& site) {
        const unsigned threads = arguments.bytes > 0 ? 256 : 1;
        const unsigned narrow_shift = addresses % 4 == 0 ? 10 : 8;
        const unsigned shift = addresses % 16 == 0 ? 12 : narrow_shift;  // bytes for a block
        const std::uint64_t blocks = (arguments.bytes + (1U << shift) - 1) >> shift;
        const launch_config config{std::bit_ceil(std::min<std::uint64_t>(blocks, 4096)), threads};
        command& added = append(kernel, config, sizeof arguments / sizeof(std::uint64_t), site);
        added.origin = origin;
        std::memcpy(arguments_of(added), &arguments, sizeof arguments);
        return added;
    }

    void write_directly(timeline& line, const command& listed) {
        const std::uint64_t* arguments = arguments_of(listed);
        const CUdeviceptr to = arguments[0];
        const std::size_t bytes = arguments[1];
        if (bytes == 0) return;
        const bool copies = listed.origin == kind::copy;
        stream_operation op{line, copies ? "copying" : "filling", listed.where,
                            batch_place::beside};
        if (copies) return copy_bytes(op, arguments[2], to, bytes, listed.pinned);
        const auto pattern = std::as_bytes(std::span{arguments + 2, 2}).first(listed.period);
        submit(op, fill_command{to, bytes, pattern, nullptr, listed.pinned});
    }

    std::vector<command> commands_;
    std::vector<std::uint64_t> values_;
    std::size_t used_ = 0;
    std::vector<ref<kernel_state>> kernels_;
    std::array<const kernel_state*, 16> recent_{};  // some of those, to spare counting them again
    launch_config config_;
    std::vector<void*> addresses_;
    shape shape_;
};

}  // namespace cudrive::inline v2::detail
