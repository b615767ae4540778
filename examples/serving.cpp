// A small serving engine. Users on several threads send requests; each step of the model makes one
// token for all that are active; the last kernel sends them back, and users time out or cancel. The
// same load runs with plain calls and with `batch`, and every token is checked against the host.
// With --simulate it runs on the simulated driver.
#include <cudrive/batch.hpp>
#include <cudrive/cudrive.hpp>
#include <cudrive/device_channel.hpp>
#include <cudrive/health.hpp>
#include <cudrive/sim.hpp>
#include <cudrive/timing.hpp>
#if __has_include(<nvtx3/nvToolsExt.h>)
#include <cudrive/interop/nvtx.hpp>
#define HAS_NVTX
#endif

#include <algorithm>
#include <array>
#include <chrono>
#include <cstddef>
#include <cstdio>
#include <exception>
#include <future>
#include <optional>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

namespace {

using namespace std::chrono_literals;
using steady = std::chrono::steady_clock;
using milliseconds = std::chrono::duration<double, std::milli>;

// The model: a token becomes a row of numbers, passes through the layers, and gives the next token.
// It uses integers, so that the host gets exactly the same.

constexpr unsigned width = 32;
constexpr unsigned layers = 28;
constexpr unsigned vocabulary = 50'000;
constexpr std::size_t most_rows = 16;

struct made_token {
    unsigned row;
    unsigned token;
};
using token_sender = cudrive::device_sender<made_token>;

constexpr std::string_view source = R"(
#include <cudrive/device_sender.hpp>
struct made_token { unsigned row, token; };

__device__ unsigned blend(unsigned a, unsigned b) { return ((a ^ (a >> 15)) * 2654435761U) + b; }

extern "C" __global__ void embed(const unsigned* tokens, unsigned* rows) {
    rows[blockIdx.x * blockDim.x + threadIdx.x] = blend(tokens[blockIdx.x], threadIdx.x);
}
extern "C" __global__ void layer(const unsigned* from, unsigned* to, unsigned weight) {
    const unsigned row = blockIdx.x * blockDim.x;
    to[row + threadIdx.x] =
        blend(from[row + threadIdx.x] + weight, from[row + (threadIdx.x + 1) % blockDim.x]);
}
extern "C" __global__ void sample(const unsigned* rows, cudrive::device_sender<made_token> out,
                                  unsigned width, unsigned vocabulary) {
    unsigned sum = 0;
    for (unsigned i = 0; i < width; ++i) sum += rows[blockIdx.x * width + i];
    out.send({blockIdx.x, sum % vocabulary});
})";

namespace host {

unsigned blend(unsigned a, unsigned b) {
    return ((a ^ (a >> 15U)) * 2654435761U) + b;
}

void embed(unsigned token, unsigned* row) {
    for (unsigned i = 0; i < width; ++i) row[i] = blend(token, i);
}

void layer(const unsigned* from, unsigned* to, unsigned weight) {
    for (unsigned i = 0; i < width; ++i) to[i] = blend(from[i] + weight, from[(i + 1) % width]);
}

unsigned sample(const unsigned* row) {
    unsigned sum = 0;
    for (unsigned i = 0; i < width; ++i) sum += row[i];
    return sum % vocabulary;
}

unsigned next_token(unsigned token) {
    std::array<unsigned, width> row{};
    embed(token, row.data());
    for (unsigned weight = 0; weight < layers; ++weight)
        layer(std::array{row}.data(), row.data(), weight);
    return sample(row.data());
}

/// The simulator runs no device code, so these stand in for the kernels.
void simulate() {
    using cudrive::sim::grid;
    cudrive::sim::install()
        .kernel("embed",
                [](grid shape, const unsigned* tokens, unsigned* rows) {
                    for (std::size_t r = 0; r < shape.grid_dim.x; ++r)
                        embed(tokens[r], rows + (r * width));
                })
        .kernel("layer",
                [](grid shape, const unsigned* from, unsigned* to, unsigned weight) {
                    for (std::size_t r = 0; r < shape.grid_dim.x; ++r)
                        layer(from + (r * width), to + (r * width), weight);
                })
        .kernel("sample",
                [](grid shape, const unsigned* rows, token_sender out, unsigned, unsigned) {
                    for (unsigned r = 0; r < shape.grid_dim.x; ++r)
                        out.send({r, sample(rows + (std::size_t{r} * width))});
                });
}

}  // namespace host

struct model {
    /// Sends the successor of each token to `made`. It knows nothing of batches.
    void step(const cudrive::stream& stream, cudrive::pinned_span<unsigned> tokens) {
        const cudrive::launch_config each_row{.grid = tokens.size(), .block = width};
        const auto ids = on_device.first(tokens.size());
        cudrive::copy(stream, tokens, ids);
        cudrive::launch(stream, embed, each_row, ids, rows[0]);
        for (unsigned i = 0; i < layers; ++i)
            cudrive::launch(stream, layer, each_row, rows.at(i % 2), rows.at((i + 1) % 2), i);
        cudrive::launch(stream, sample, {.grid = tokens.size()}, rows[layers % 2], made, width,
                        vocabulary);
    }

    cudrive::library code;
    cudrive::stream home{code.context(), {.name = "decode"}};
    cudrive::device_channel<made_token> made{home.device()};
    cudrive::kernel<void(const unsigned*, unsigned*)> embed{code, "embed"};
    cudrive::kernel<void(const unsigned*, unsigned*, unsigned)> layer{code, "layer"};
    cudrive::kernel<void(const unsigned*, token_sender, unsigned, unsigned)> sample{code, "sample"};
    cudrive::device_buffer<unsigned> on_device{home, most_rows};
    std::array<cudrive::device_buffer<unsigned>, 2> rows{
        {{home, most_rows* width}, {home, most_rows* width}}};
};

// The engine.

struct request {
    unsigned token;                    ///< the prompt, and then the latest
    std::size_t left;                  ///< how many more to make
    cudrive::channel<unsigned> reply;  ///< has room for them all; closing it cancels the request
};

/// Continuous batching: a request joins at the next step, and leaves as soon as it is done.
cudrive::task<> run_engine(model& net, cudrive::channel<request> inbox, bool batched) {
    cudrive::pinned_buffer<unsigned> tokens{net.home, most_rows};
    std::vector<request> active;
    for (;;) {
        while (active.size() < most_rows) {
            std::optional<request> next = inbox.try_receive();
            if (!next && active.empty()) next = co_await inbox.receive();
            if (!next) break;
            active.push_back(std::move(*next));
        }
        if (active.empty()) co_return;

        std::ranges::transform(active, tokens.begin(), &request::token);
        const auto step = [&] { net.step(net.home, tokens.first(active.size())); };
        if (batched) {
            cudrive::batch(net.home, step);
        } else {
            step();
        }

        for (std::size_t left = active.size(); left > 0; --left) {
            const std::optional<made_token> made = co_await net.made.receive();
            if (!made) co_return;
            request& each = active.at(made->row);
            each.token = made->token;
            if (!each.reply.try_send(each.token) || --each.left == 0) each.reply.close();
        }
        std::erase_if(active, [](const request& each) { return each.reply.closed(); });
    }
}

// The users.

struct answer {
    unsigned prompt;
    std::size_t wanted;
    std::vector<unsigned> tokens{};
    bool timed_out = false;
    milliseconds latency{};
};

/// Reads a reply to its end, or until it has `enough`.
cudrive::task<> read(cudrive::channel<unsigned> reply, std::size_t enough, answer& into) {
    while (into.tokens.size() < enough) {
        const std::optional<unsigned> token = co_await reply.receive();
        if (!token) break;
        into.tokens.push_back(*token);
    }
}

/// Some requests are cancelled after three tokens, and some ask for far more than they wait for.
cudrive::task<std::vector<answer>> user(cudrive::channel<request> engine, unsigned first,
                                        unsigned count) {
    std::vector<answer> answers;
    for (unsigned id = first; id < first + count; ++id) {
#ifdef HAS_NVTX
        const cudrive::nvtx_range in_profiler{"request"};
#endif
        const bool impatient = id % 29 == 7;
        answer& mine = answers.emplace_back(answer{id, impatient ? 10'000 : 8 + (id * 7 % 25)});
        const cudrive::channel<unsigned> reply{mine.wanted};
        const steady::time_point began = steady::now();
        request asked{id, mine.wanted, reply};
        if (!co_await engine.send(std::move(asked))) break;
        const std::size_t enough = id % 11 == 5 ? 3 : mine.wanted;
        const std::chrono::milliseconds patience = impatient ? 2ms : 20s;
        mine.timed_out = !co_await cudrive::with_timeout(read(reply, enough, mine), patience);
        mine.latency = steady::now() - began;
        reply.close();
    }
    co_return answers;
}

/// Four threads of five users each.
std::vector<answer> run_users(const cudrive::channel<request>& engine, unsigned each) {
    std::vector<std::future<std::vector<std::vector<answer>>>> threads;
    threads.reserve(4);
    for (unsigned thread = 0; thread < 4; ++thread) {
        threads.push_back(std::async(std::launch::async, [=] {
            std::vector<cudrive::task<std::vector<answer>>> users;
            users.reserve(5);
            for (unsigned i = 0; i < 5; ++i)
                users.push_back(user(engine, ((thread * 5) + i) * each, each));
            return cudrive::sync_wait(cudrive::when_all(std::move(users)));
        }));
    }
    std::vector<answer> all;
    for (auto& thread : threads) {
        for (const std::vector<answer>& some : thread.get())
            all.insert(all.end(), some.begin(), some.end());
    }
    return all;
}

/// Runs the load, prints a line, and says whether every token was right.
bool serve(model& net, bool batched, bool simulated) {
    const cudrive::channel<request> inbox{64};
    const steady::time_point began = steady::now();
    auto users = std::async(std::launch::async, [&] {
        std::vector<answer> all = run_users(inbox, simulated ? 5 : 100);
        inbox.close();
        return all;
    });
    try {
        cudrive::sync_wait(run_engine(net, inbox, batched));
    } catch (...) {
        inbox.close();  // or the users would wait for an engine that has gone
        throw;
    }
    const std::vector<answer> answers = users.get();
    const milliseconds took = steady::now() - began;

    std::size_t tokens = 0;
    std::size_t wrong = 0;
    std::vector<double> latencies;
    for (const answer& each : answers) {
        unsigned before = each.prompt;
        for (const unsigned token : each.tokens)
            wrong += token != host::next_token(std::exchange(before, token)) ? 1 : 0;
        tokens += each.tokens.size();
        if (each.tokens.size() == each.wanted) latencies.push_back(each.latency.count());
    }
    const auto timed_out =
        static_cast<std::size_t>(std::ranges::count(answers, true, &answer::timed_out));
    std::printf("%-12s %zu completed, %zu cancelled, %zu timed out, %zu tokens wrong\n",
                batched ? "batch:" : "plain calls:", latencies.size(),
                answers.size() - latencies.size() - timed_out, timed_out, wrong);
    if (!simulated && !latencies.empty()) {
        std::ranges::sort(latencies);
        std::printf("%12s %.0f tokens a second; a request takes %.2f ms, and %.2f ms at p99\n", "",
                    static_cast<double>(tokens) / took.count() * 1000,
                    latencies[latencies.size() / 2], latencies[latencies.size() * 99 / 100]);
    }
    return wrong == 0;
}

// For its operator.

/// Prints the GPU's faults, whichever process has them. It is empty where there is no NVML.
cudrive::subscription watch_hardware(const cudrive::device& gpu) try {
    return cudrive::on_health_event(gpu, [](const cudrive::health_event& event) {
        if (event.kind == cudrive::health_event_kind::xid_error)
            std::fprintf(stderr, "The GPU reports Xid %u\n", event.xid);
    });
} catch (const cudrive::error& absent) {
    std::fprintf(stderr, "The hardware is not watched: %s\n", absent.what());
    return {};
}

cudrive::task<> print_step_time(model& net) {
    cudrive::pinned_buffer<unsigned> token{net.home, 1};
    token[0] = 0;
    const cudrive::gpu_timer timer{net.home};
    cudrive::batch(net.home, [&] { net.step(net.home, token); });
    const cudrive::timed_work step = timer.stop();
    std::printf("A step takes %.3f ms on the GPU.\n", (co_await step).count());
}

}  // namespace

int main(int argc, char** argv) try {
    const bool simulated = argc > 1 && std::string_view{argv[1]} == "--simulate";
    if (simulated) host::simulate();

    const cudrive::device gpu{0};
    model net{{gpu, cudrive::jit::compile(gpu.arch(), source)}};
    const cudrive::batch_cache cache = cudrive::batch_cache::of(gpu);
    cache.prepare();
    const cudrive::subscription watching = watch_hardware(gpu);
#ifdef HAS_NVTX
    cudrive::nvtx_name(net.home);
#endif

    const bool plain_right = serve(net, /*batched=*/false, simulated);
    const bool batch_right = serve(net, /*batched=*/true, simulated);
    const cudrive::batch_stats stats = cache.stats();
    std::printf(
        "Of the steps in batches, %zu ran directly, %zu built a graph, and %zu replayed it.\n",
        stats.direct, stats.built, stats.replayed);
    if (!simulated) cudrive::sync_wait(print_step_time(net));
    return plain_right && batch_right ? 0 : 1;
} catch (const std::exception& failure) {
    std::fprintf(stderr, "%s\n", failure.what());
    return 1;
}
