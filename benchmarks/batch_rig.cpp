#include "batch_rig.hpp"
#include "measure.hpp"

#include <algorithm>
#include <array>
#include <utility>

namespace bench {
namespace {

constexpr unsigned stage_blocks = 4;
constexpr unsigned stage_threads = 256;

CUdeviceptr address_of(const void* memory) {
    return reinterpret_cast<CUdeviceptr>(memory);
}

CUDA_KERNEL_NODE_PARAMS node_of(CUfunction function, unsigned blocks, unsigned threads,
                                void** values) {
    return {function, blocks, 1, 1, threads, 1, 1, 0, values, nullptr, nullptr, nullptr};
}

}  // namespace

client::client(const rig& r, const cudrive::stream& on, workload what)
    : what_{std::move(what)},
      stream_{on},
      handle_{handle_for_baseline(on)},
      kernels_{{r.code, "stage"}, {r.code, "twin_stage"}} {
    const cudrive::untyped_kernel set_word{r.code, "set_word"};
    for (CUkernel each : {kernels_[0].native(), kernels_[1].native(), set_word.native()})
        check(cuKernelGetFunction(&functions_.emplace_back(), each));
    std::ranges::fill(up_, 0);
    cudrive::fill(stream_, input_, 0);
    cudrive::fill(stream_, counter_, 0U);
    if (!what_.new_shapes) build_graphs();
    stream_.synchronize();
}

client::stage client::stage_at(int index) noexcept {
    const auto length = static_cast<unsigned long long>(what_.length.count());
    return {values_.data(), index == 0 ? input_.data() : values_.data(),
            index % 10 == 0 ? round_ : 1, index == what_.kernels / 2 ? length : 0};
}

std::size_t client::variant_at(int index) const noexcept {
    return what_.new_shapes ? static_cast<std::size_t>(round_ >> index) % 2 : 0;
}

template <class Take>
auto client::with_params(stage arguments, std::size_t variant, Take take) const {
    std::array<void*, 4> values{static_cast<void*>(&arguments.to),
                                static_cast<void*>(&arguments.from), &arguments.amount,
                                &arguments.nanoseconds};
    return take(node_of(functions_[variant], stage_blocks, stage_threads, values.data()));
}

cudrive::queued_batch client::submit_batch() {
    ++round_;
    return cudrive::batch(stream_, [this] {
        if (what_.copies) cudrive::copy(stream_, up_, input_);
        for (int i = 0; i < what_.kernels; ++i) {
            if (is_split_at(i))
                cudrive::with_native(stream_, [this](CUstream) { what_.foreign(); });
            const stage next = stage_at(i);
            cudrive::launch(stream_, kernels_[variant_at(i)], {stage_blocks, stage_threads},
                            values_, i == 0 ? input_ : values_, next.amount, next.nanoseconds);
        }
        if (what_.copies) cudrive::copy(stream_, values_, down_);
    });
}

void client::queue_calls() {
    ++round_;
    const std::size_t bytes = up_.size_bytes();
    if (what_.copies)
        check(cuMemcpyHtoDAsync(address_of(input_.data()), up_.data(), bytes, handle_));
    for (int i = 0; i < what_.kernels; ++i) {
        if (is_split_at(i)) what_.foreign();
        with_params(stage_at(i), variant_at(i), [&](const CUDA_KERNEL_NODE_PARAMS& p) {
            check(cuLaunchKernel(p.func, stage_blocks, 1, 1, stage_threads, 1, 1, 0, handle_,
                                 p.kernelParams, nullptr));
        });
    }
    if (what_.copies)
        check(cuMemcpyDtoHAsync(down_.data(), address_of(values_.data()), bytes, handle_));
}

void client::submit_calls() {
    queue_calls();
    check(cuEventRecord(event_.get(), handle_));
}

void client::submit_and_synchronize() {
    queue_calls();
    check(cuStreamSynchronize(handle_));
}

bool client::calls_done() const {
    const CUresult result = cuEventQuery(event_.get());
    if (result != CUDA_ERROR_NOT_READY) check(result);
    return result == CUDA_SUCCESS;
}

CUgraphNode client::add_node(const CUDA_KERNEL_NODE_PARAMS& params) {
    hand_graph& in = graphs_.back();
    CUgraphNode made = nullptr;
    check(cuGraphAddKernelNode(&made, in.source.get(), in.last != nullptr ? &in.last : nullptr,
                               in.last != nullptr ? 1 : 0, &params));
    return in.last = made;
}

void client::build_graphs() {
    const auto begin_graph = [&] {
        CUgraph made = nullptr;
        check(cuGraphCreate(&made, 0));
        graphs_.emplace_back().source.reset(made);
    };
    const auto add = [&](stage arguments) {
        return with_params(arguments, 0, [&](const auto& params) { return add_node(params); });
    };
    begin_graph();
    if (what_.copies) add({input_.data(), up_.data()});
    for (int i = 0; i < what_.kernels; ++i) {
        if (is_split_at(i)) begin_graph();
        nodes_.push_back(add(stage_at(i)));
    }
    if (what_.copies) add({down_.data(), values_.data()});
    std::array addresses{word_.address(0), address_of(counter_.data())};
    std::array<void*, 2> values{addresses.data(), &addresses[1]};
    add_node(node_of(functions_[2], 1, 1, values.data()));

    for (hand_graph& each : graphs_) {
        CUgraphExec made = nullptr;
        check(cuGraphInstantiateWithFlags(&made, each.source.get(), 0));
        each.executable.reset(made);
    }
}

void client::submit_graph() {
    ++round_;
    const hand_graph* part = graphs_.data();
    for (int i = 0; i < what_.kernels; ++i) {
        if (is_split_at(i)) {
            check(cuGraphLaunch(part++->executable.get(), handle_));
            what_.foreign();
        }
        if (i % 10 != 0) continue;
        with_params(stage_at(i), 0, [&](const CUDA_KERNEL_NODE_PARAMS& params) {
            check(cuGraphExecKernelNodeSetParams(part->executable.get(),
                                                 nodes_[static_cast<std::size_t>(i)], &params));
        });
    }
    check(cuGraphLaunch(part->executable.get(), handle_));
    ++launched_;
}

void client::verify() const {
    std::array<int, 1> last{down_[elements - 1]};
    if (!what_.copies) cudrive::copy_blocking(stream_, values_.subspan(elements - 1), last);
    const int changing = (what_.kernels + 9) / 10;
    require(last[0] == (changing * round_) + what_.kernels - changing,
            "a workload's result is wrong");
}

}  // namespace bench
