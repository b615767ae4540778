// Batches against the same work as bare calls with an event, and as a hand-made graph. One thread
// serves all the streams, and each round's results are checked.
#include "batch_rig.hpp"
#include "measure.hpp"
#include "suite.hpp"

#ifdef BENCH_HAS_CUBLAS
#include <cublas_v2.h>
#endif

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <deque>
#include <memory>
#include <string>
#include <vector>

namespace bench {
namespace {

using namespace std::chrono_literals;

/// The first `measured` clients each submit `count` times. The rest keep going until then.
struct load {
    void add(const rig& r, std::size_t streams, const workload& what) {
        for (const cudrive::stream& each : r.make_streams(streams))
            clients.emplace_back(r, each, what);
    }

    std::size_t measured;
    std::size_t count;
    std::deque<client> clients{};
};

/// One round, in microseconds.
struct timings {
    explicit timings(const load& of) : wanted{of.measured * of.count} {
        trips.reserve(wanted);
        submissions.reserve(wanted);
    }

    [[nodiscard]] bool complete() const { return trips.size() == wanted; }

    void add(clock::time_point began, clock::time_point submitted) {
        using microseconds = std::chrono::duration<double, std::micro>;
        end = clock::now();
        trips.push_back(microseconds{end - began}.count());
        submissions.push_back(microseconds{submitted - began}.count());
    }

    std::size_t wanted;
    samples trips;
    samples submissions;
    clock::time_point start = clock::now();
    clock::time_point end;
};

cudrive::task<> serve_batches(load* all, std::size_t index, timings* taken) {
    const bool measured = index < all->measured;
    for (std::size_t done = 0; measured ? done < all->count : !taken->complete(); ++done) {
        const clock::time_point began = clock::now();
        const cudrive::queued_batch queued = all->clients[index].submit_batch();
        const clock::time_point submitted = clock::now();
        co_await queued;
        if (measured) taken->add(began, submitted);
    }
}

timings as_batches(load& all) {
    timings taken{all};
    std::vector<cudrive::task<>> tasks;
    for (std::size_t i = all.clients.size(); i-- > 0;)
        tasks.push_back(serve_batches(&all, i, &taken));
    cudrive::sync_wait(cudrive::when_all(std::move(tasks)));
    return taken;
}

template <void (client::*Submit)(), bool (client::*Done)() const>
timings by_hand(load& all) {
    struct flight {
        clock::time_point began;
        clock::time_point submitted;
        std::size_t count = 0;
        bool flying = false;
    };
    std::vector<flight> flights(all.clients.size());
    timings taken{all};
    for (bool busy = true; busy;) {
        busy = false;
        for (std::size_t i = flights.size(); i-- > 0;) {
            flight& each = flights[i];
            const bool measured = i < all.measured;
            if (each.flying && (all.clients[i].*Done)()) {
                each.flying = false;
                if (measured) taken.add(each.began, each.submitted);
            }
            if (!each.flying && (measured ? each.count < all.count : !taken.complete())) {
                each.began = clock::now();
                (all.clients[i].*Submit)();
                each = {each.began, clock::now(), each.count + 1, true};
            }
            busy = busy || each.flying;
        }
    }
    return taken;
}

timings synchronising(load& all) {
    timings taken{all};
    while (!taken.complete()) {
        const clock::time_point began = clock::now();
        all.clients[0].submit_and_synchronize();
        taken.add(began, began);
    }
    return taken;
}

constexpr auto as_calls = by_hand<&client::submit_calls, &client::calls_done>;
constexpr auto as_graphs = by_hand<&client::submit_graph, &client::graph_done>;

struct figure {
    const char* unit;
    samples (*of)(const timings&);
};

constexpr figure trip{"us", [](const timings& taken) { return taken.trips; }};
constexpr figure submission{"us", [](const timings& taken) { return taken.submissions; }};
constexpr figure rate{"k/s", [](const timings& taken) {
                          const std::chrono::duration<double, std::milli> length =
                              taken.end - taken.start;
                          return samples{static_cast<double>(taken.trips.size()) / length.count()};
                      }};

struct comparison {
    std::string name;
    figure what;
    rule target;
    double bound;
    timings (*baseline)(load&) = as_calls;
    bool has_graph = true;
};

void compare(const rig& r, load& all, const comparison& asked, report& out) {
    cudrive::batch_cache::of(r.gpu).prepare();
    const auto measuring = [&](timings (*way)(load&)) -> contender {
        return [&all, &asked, way] {
            const timings taken = way(all);
            for (const client& each : all.clients) each.verify();
            return asked.what.of(taken);
        };
    };
    std::vector ways{measuring(as_batches), measuring(asked.baseline)};
    if (asked.has_graph) ways.push_back(measuring(as_graphs));
    const std::vector<samples> taken = interleave(10, ways);
    const double ours = median(taken[0]);
    const char* baseline =
        asked.baseline == synchronising ? " / cuStreamSynchronize" : " / bare calls";
    out.add({asked.name + baseline, asked.what.unit, ours, median(taken[1]), asked.target,
             asked.bound});
    if (!asked.has_graph) return;
    const bool more_is_better = asked.target == rule::ratio_at_least;
    out.add({asked.name + " / by hand", asked.what.unit, ours, median(taken[2]),
             more_is_better ? rule::ratio_at_least : rule::ratio_at_most,
             more_is_better ? 1 / 1.25 : 1.25});
}

void compare(const rig& r, load all, const workload& what, const comparison& asked, report& out) {
    all.add(r, all.measured, what);
    compare(r, all, asked, out);
}

workload request(std::chrono::nanoseconds length = {}) {
    return {.copies = true, .kernels = 3, .length = length};
}

}  // namespace

void batch_requests(const rig& r, report& out) {
    compare(r, {64, 200}, request(), {"batch: requests, 64 streams", rate, rule::ratio_at_least, 6},
            out);
    compare(r, {64, 20}, request(1ms),
            {"batch: the same, 1 ms kernel", rate, rule::ratio_at_least, 6}, out);
    compare(r, {1, 1000}, request(), {"batch: a request's trip", trip, rule::ratio_at_most, 0.6},
            out);

    load beside{1, 20};
    beside.add(r, 1, request());
    beside.add(r, 16, request(5ms));
    compare(r, beside, {"batch: that beside 16 of 5 ms", trip, rule::times_faster, 100}, out);
}

void batch_steps(const rig& r, report& out) {
    compare(r, {1, 1000}, {}, {"batch: one kernel", trip, rule::ratio_at_most, 0.75, synchronising},
            out);
    compare(r, {1, 100}, {.kernels = 100}, {"batch: 100 kernels", trip, rule::ratio_at_most, 0.4},
            out);
    compare(r, {1, 100}, {.kernels = 100},
            {"batch: their caller's CPU", submission, rule::ratio_at_most, 0.06}, out);
    compare(r, {1, 200}, {.kernels = 20, .new_shapes = true},
            {"batch: shapes that never repeat", trip, rule::ratio_at_most, 1.15, as_calls, false},
            out);

    const auto cost_of_a_call = [&](int kernels) -> contender {
        return [&r, kernels, on = cudrive::stream{r.context}] {
            const clock::time_point start = clock::now();
            cudrive::sync_wait(cudrive::batch(on, [&] {
                for (int i = 0; i < kernels; ++i) cudrive::launch(on, r.tiny, {}, r.cell, i, 1);
            }));
            return samples{seconds_since(start) * 1e9 / kernels};
        };
    };
    const auto taken = interleave(5, {cost_of_a_call(100'000), cost_of_a_call(10'000)});
    out.add({"batch: a call among 100,000 / among 10,000", "ns", median(taken[0]), median(taken[1]),
             rule::ratio_within, 2});
}

#ifdef BENCH_HAS_CUBLAS

void batch_with_cublas(const rig& r, report& out) {
    constexpr int side = 128;
    const auto succeed = [](cublasStatus_t status) {
        require(status == CUBLAS_STATUS_SUCCESS, "a call to cuBLAS failed");
    };
    const cudrive::stream on{r.context};
    cudrive::device_buffer<float> factor{on, std::size_t{side} * side};
    cudrive::device_buffer<float> product{on, factor.size()};
    cudrive::fill(on, factor, 1.0F);
    cublasHandle_t blas = nullptr;
    succeed(cublasCreate(&blas));
    const std::unique_ptr<cublasContext, decltype(&cublasDestroy)> owner{blas, cublasDestroy};
    succeed(cublasSetStream(blas, handle_for_baseline(on)));
    const auto multiply = [&] {
        const float one = 1;
        const float zero = 0;
        succeed(cublasSgemm(blas, CUBLAS_OP_N, CUBLAS_OP_N, side, side, side, &one, factor.data(),
                            side, factor.data(), side, &zero, product.data(), side));
    };
    load all{1, 200};
    all.clients.emplace_back(r, on, workload{.kernels = 30, .foreign = multiply});
    compare(r, all, {"batch: 15 kernels, cuBLAS, 15 kernels", trip, rule::ratio_at_most, 0.4}, out);
}

#endif

}  // namespace bench
