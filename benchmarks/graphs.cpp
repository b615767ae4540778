// Replaying a graph, and bringing one up to date.
#include <cudrive/graph.hpp>

#include "measure.hpp"
#include "suite.hpp"

#include <functional>
#include <memory>

namespace bench {
namespace {

using bare_graph = std::unique_ptr<CUgraph_st, decltype(&cuGraphDestroy)>;
using bare_executable = std::unique_ptr<CUgraphExec_st, decltype(&cuGraphExecDestroy)>;

template <class Work>
bare_graph capture_bare(CUstream on, Work work) {
    CUgraph captured = nullptr;
    check(cuStreamBeginCapture(on, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
    work();
    check(cuStreamEndCapture(on, &captured));
    return {captured, cuGraphDestroy};
}

bare_executable instantiate(const bare_graph& source) {
    CUgraphExec made = nullptr;
    check(cuGraphInstantiateWithFlags(&made, source.get(), 0));
    return {made, cuGraphExecDestroy};
}

}  // namespace

// A chain of 100 small kernels, from the first call until the host knows that all are done.

void graph_replay(const rig& r, report& out) {
    constexpr int kernels = 100;
    CUstream handle = r.stream.native();
    const auto launch_bare = [&] {
        for (int i = 0; i < kernels; ++i) r.launch_tiny_bare(handle);
    };

    const cudrive::executable_graph ours{cudrive::capture(r.stream, [&] {
        for (int i = 0; i < kernels; ++i) r.launch_tiny(r.stream);
    })};

    const bare_executable bare = instantiate(capture_bare(handle, launch_bare));

    const auto timed = [&](const std::function<void()>& queue) -> contender {
        return [handle, queue] {
            samples each;
            for (int i = 0; i < 10; ++i) {
                const auto start = clock::now();
                queue();
                check(cuStreamSynchronize(handle));
                each.push_back(seconds_since(start) * 1e6);
            }
            return each;
        };
    };
    const auto taken = interleave(
        100, {timed([&] { cudrive::launch(r.stream, ours); }),
              timed([&] { check(cuGraphLaunch(bare.get(), handle)); }), timed(launch_bare)});
    out.add({"100-kernel graph / cuGraphLaunch", "us", median(taken[0]), median(taken[1]),
             rule::ratio_at_most, 1.02});
    out.add({"100-kernel graph / 100 bare launches", "us", median(taken[0]), median(taken[2])});
}

// Capturing 31 launches of four buffers each, updating from that graph, and dropping it.
void graph_update(const rig& r, report& out) {
    constexpr int kernels = 31;
    CUstream handle = r.stream.native();
    four_buffers memory{r, r.stream};
    const auto capture_ours = [&] {
        return cudrive::capture(r.stream, [&] {
            for (int i = 0; i < kernels; ++i) memory.launch(r.stream);
        });
    };
    const auto capture_theirs = [&] {
        return capture_bare(handle, [&] {
            for (int i = 0; i < kernels; ++i) memory.launch_bare(handle);
        });
    };
    const cudrive::executable_graph ours{capture_ours()};
    const bare_executable bare = instantiate(capture_theirs());
    const auto update_bare = [&] {
        CUgraphExecUpdateResultInfo outcome{};
        check(cuGraphExecUpdate(bare.get(), capture_theirs().get(), &outcome));
    };
    const auto taken =
        interleave(500, {[&] { return nanoseconds_each(10, [&] { ours.update(capture_ours()); }); },
                         [&] { return nanoseconds_each(10, update_bare); }});
    out.add({"capturing 31 launches and updating / bare calls", "us", median(taken[0]) / 1000,
             median(taken[1]) / 1000, rule::ratio_at_most, 1.3});
}

}  // namespace bench
