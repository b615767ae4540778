// What one call costs the calling thread.
#include <cudrive/api/driver.hpp>

#include "dropin.hpp"
#include "measure.hpp"
#include "suite.hpp"

#include <stdexcept>
#include <string>

namespace bench {

void raw_call(const rig& /*r*/, report& out) {
    constexpr int calls = 20'000;
    CUcontext current = nullptr;
    const auto ours = [&] {
        return nanoseconds_each(calls, [&] { check(cudrive::api::cuCtxGetCurrent(&current)); });
    };
    const auto linked = [&] {
        return nanoseconds_each(calls, [&] { check(cuCtxGetCurrent(&current)); });
    };
    const auto dropin = [&] {
        const auto start = clock::now();
        if (!get_context_through_dropin(calls)) throw std::runtime_error{"a drop-in call failed"};
        return samples{seconds_since(start) * 1e9 / calls};
    };
    const auto taken = interleave(400, {ours, linked, dropin});
    out.add({"api::cuCtxGetCurrent / the linked call", "ns", median(taken[0]), median(taken[1]),
             rule::excess_at_most, 2});
    out.add({"drop-in cuCtxGetCurrent / the linked call", "ns", median(taken[2]), median(taken[1]),
             rule::excess_at_most, 2});
}

namespace {

template <class Launch>
contender launches_on(CUstream stream, Launch launch) {
    return [=] {
        // The driver blocks a launch at about 1,020 queued. Draining is not timed.
        samples each = nanoseconds_each(100, launch);
        check(cuStreamSynchronize(stream));
        return each;
    };
}

}  // namespace

void launch_cost(const rig& r, report& out) {
    CUstream handle = r.stream.native();
    const auto taken = interleave(1000, {launches_on(handle, [&] { r.launch_tiny(r.stream); }),
                                         launches_on(handle, [&] { r.launch_tiny_bare(handle); })});
    out.add({"launch / cuLaunchKernel", "ns", median(taken[0]), median(taken[1]),
             rule::ratio_at_most, 1.02});
}

void launch_with_memory(const rig& r, report& out) {
    for (const bool taken_handle : {false, true}) {
        const cudrive::stream on{r.context};
        CUstream handle = taken_handle ? on.native() : handle_for_baseline(on);
        four_buffers m{r, on};
        const auto subspans = [&] {
            cudrive::launch(on, m.sum, {}, m.out.subspan(0, 1), m.a.subspan(0, 2),
                            m.b.subspan(0, 3), m.c.subspan(0, 4));
        };
        const auto taken = interleave(2000, {launches_on(handle, [&] { m.launch(on); }),
                                             launches_on(handle, [&] { m.launch_bare(handle); }),
                                             launches_on(handle, subspans)});
        const std::string rest = taken_handle ? ", after native() / bare" : " / cuLaunchKernel";
        out.add({"launch with four buffers" + rest, "ns", median(taken[0]), median(taken[1]),
                 rule::ratio_at_most, 1.02});
        out.add({"launch with four subspans" + rest, "ns", median(taken[2]), median(taken[1]),
                 rule::ratio_at_most, 1.03});
    }
}

}  // namespace bench
