#pragma once

#include <cudrive/core/immortal.hpp>
#include <cudrive/sim/detail/address_space.hpp>
#include <cudrive/sim/detail/board.hpp>
#include <cudrive/sim/detail/objects.hpp>
#include <cudrive/sim/types.hpp>

#include <cuda.h>

#include <algorithm>
#include <array>
#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace cudrive::inline v2::detail::simulated {

/// What the driver keeps for each thread. It has no destructor, so it outlasts a thread's objects.
struct thread_state {
    std::uint64_t id = 0;
    std::uint64_t epoch = 0;
    std::array<CUcontext, 64> contexts{};
    std::size_t depth = 0;
    CUstreamCaptureMode capture_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
    bool in_callback = false;
    bool in_driver = false;
};

inline thread_state& this_thread() noexcept {
    static constinit thread_local thread_state mine;
    return mine;
}

struct notification_info {
    int kind;
    unsigned long long bytes;
};

struct notification_listener {
    int device;
    void (*callback)(notification_info*, void* user, void* registration);
    void* user;
};

struct log_listener {
    void (*callback)(void* user, int level, char* text, std::size_t length);
    void* user;
};

struct planned_failure {
    std::string function;  ///< empty for any
    std::uint64_t calls_left;
    CUresult code;
};

/// All that a reset wipes.
struct world {
    struct primary {
        CUcontext handle = nullptr;
        int references = 0;
    };

    [[nodiscard]] bool lacks(CUdevice_attribute which) const noexcept {
        return std::ranges::count(options.absent_attributes, which) > 0;
    }

    sim::options options;
    bool initialised = false;
    std::map<int, primary> primaries;
    handle_table<CUcontext, context> contexts;
    handle_table<CUstream, stream> streams;
    handle_table<CUevent, event> events;
    handle_table<CUlibrary, library> libraries;
    handle_table<CUkernel, const stand_in> kernels;
    std::map<std::pair<CUkernel, CUdevice>, kernel_settings> settings;
    handle_table<CUmemoryPool, pool> pools;
    handle_table<CUgraph, graph> graphs;
    handle_table<void*, condition> conditions;
    handle_table<void*, other_object> others;
    handle_table<void*, notification_listener> notification_listeners;
    handle_table<void*, log_listener> log_listeners;
    bool nvml_initialised = false;
    std::map<int, board> boards;
    handle_table<void*, event_set> event_sets;
    address_space memory;
    std::vector<std::shared_ptr<stream>> captures;
    std::vector<std::shared_ptr<bool>> gates;

    std::map<std::string, std::shared_ptr<const stand_in>, std::less<>> stand_ins;
    std::map<std::string, std::vector<std::byte>, std::less<>> globals;
    std::map<std::string_view, std::uint64_t> calls;
    std::vector<planned_failure> failures;
    std::set<CUkernel> unloaded_kernels;
    std::size_t most_streams = 0;
    std::size_t full_streams = 0;  ///< those that a caller is blocked on
    std::uint64_t stalls = 0;
    /// Streams that outlived a pool they had met. That is legal, but driver 580 can hang on it.
    std::size_t streams_exposed_to_pool_race = 0;
    std::size_t green_pushes = 0;  ///< how often a green context has been made current
};

/// The simulated driver's state.
struct machine : world {
    static machine& get() {
        static immortal<machine> instance;
        return *instance;
    }

    std::uint64_t new_id() noexcept { return ++last_id; }

    std::mutex mutex;
    std::condition_variable progress;  ///< some stream has moved on, or may
    std::mutex host_function_turn;
    /// The streams that have a thread, destroyed ones included.
    std::map<std::uint64_t, std::shared_ptr<stream>> running;
    std::size_t executing = 0;
    bool halted = false;
    std::uint64_t epoch = 1;
    std::uint64_t last_id = 16;  // clear of the default streams' handles
};

}  // namespace cudrive::inline v2::detail::simulated
