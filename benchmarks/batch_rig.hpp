/// One piece of work, submitted in three ways: as a batch, as bare calls, and as a hand-made graph.
#pragma once

#include <cudrive/batch.hpp>

#include "rig.hpp"

#include <cuda.h>

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

namespace bench {

struct workload {
    bool copies = false;                ///< 4 KiB up before the kernels, and 4 KiB down after them
    int kernels = 1;                    ///< every tenth has a new argument each time
    std::chrono::nanoseconds length{};  ///< of the middle kernel
    std::function<void()> foreign{};    ///< other code's call, before the middle kernel
    bool new_shapes = false;            ///< each time, another mix of two kernels
};

/// A stream, its memory, and one workload at a time in flight.
class client {
public:
    client(const rig& r, const cudrive::stream& on, workload what);

    cudrive::queued_batch submit_batch();

    void submit_calls();
    [[nodiscard]] bool calls_done() const;

    /// Copies are kernels, a last kernel sets a word, and what changes is patched.
    void submit_graph();
    [[nodiscard]] bool graph_done() const {
        return word_[0].load(std::memory_order_acquire) == launched_;
    }

    /// For a baseline that synchronises, and so needs no event.
    void submit_and_synchronize();

    /// Throws unless the latest submission, which must be done, has computed what it should.
    void verify() const;

private:
    static constexpr std::size_t elements = 1024;

    /// The arguments of the kernel `stage`.
    struct stage {
        int* to;
        const int* from;
        int amount = 0;
        unsigned long long nanoseconds = 0;
    };

    struct hand_graph {
        std::unique_ptr<CUgraph_st, decltype(&cuGraphDestroy)> source{nullptr, cuGraphDestroy};
        std::unique_ptr<CUgraphExec_st, decltype(&cuGraphExecDestroy)> executable{
            nullptr, cuGraphExecDestroy};
        CUgraphNode last = nullptr;
    };

    [[nodiscard]] stage stage_at(int index) noexcept;
    [[nodiscard]] std::size_t variant_at(int index) const noexcept;
    [[nodiscard]] bool is_split_at(int index) const noexcept {
        return what_.foreign && index == what_.kernels / 2;
    }

    void queue_calls();
    void build_graphs();
    CUgraphNode add_node(const CUDA_KERNEL_NODE_PARAMS& params);

    /// Gives `take` the node's parameters for these arguments.
    template <class Take>
    auto with_params(stage arguments, std::size_t variant, Take take) const;

    workload what_;
    cudrive::stream stream_;
    CUstream handle_;
    std::vector<cudrive::kernel<void(int*, const int*, int, unsigned long long)>> kernels_;
    std::vector<CUfunction> functions_;  // of those, and then of `set_word`
    cudrive::pinned_buffer<int> up_{stream_, elements};
    cudrive::pinned_buffer<int> down_{stream_, elements};
    cudrive::device_buffer<int> input_{stream_, elements};
    cudrive::device_buffer<int> values_{stream_, elements};
    cudrive::device_buffer<unsigned> counter_{stream_, 1};
    bare_event event_ = make_bare_event();
    host_words word_{1};
    std::vector<hand_graph> graphs_;
    std::vector<CUgraphNode> nodes_;  // of the workload's kernels
    std::uint32_t launched_ = 0;
    int round_ = 0;
};

}  // namespace bench
