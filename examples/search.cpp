// A search that would run for hours. It reports progress and finds while it runs, and is cancelled
// once there are enough. With --simulate it runs on the simulated driver.
#include <cudrive/cudrive.hpp>
#include <cudrive/device_channel.hpp>
#include <cudrive/sim.hpp>

#include <chrono>
#include <cstdio>
#include <exception>
#include <optional>
#include <string_view>

namespace {

using namespace std::chrono_literals;
using number = unsigned long long;

struct report {
    number tried;
    bool found;  ///< or else it only tells how far the search is
};

// It looks for numbers whose hash begins with so many zero bits.
constexpr std::string_view source = R"(
#include <cudrive/device_sender.hpp>
using number = unsigned long long;
struct report { number tried; bool found; };

extern "C" __global__ void search(cudrive::device_sender<report> out, int zeros) {
    const number first = blockIdx.x * blockDim.x + threadIdx.x;
    for (number round = 0; round < 1ULL << 38; ++round) {
        const number n = round * gridDim.x * blockDim.x + first;
        if ((n * 0x9E3779B97F4A7C15 ^ n << 40) >> (64 - zeros) == 0) out.send({n, true});
        if (round % 4096 != 0) continue;
        if (out.closed()) return;
        if (first == 0) out.try_send({n, false});  // progress is not worth waiting for
    }
})";

using search_kernel = cudrive::kernel<void(cudrive::device_sender<report>, int)>;

bool is_hit(number n, int zeros) {
    return ((n * 0x9E3779B97F4A7C15) ^ (n << 40U)) >> static_cast<unsigned>(64 - zeros) == 0;
}

void stand_in(cudrive::sim::grid /*shape*/, cudrive::device_sender<report> out, int zeros) {
    for (number n = 0; !out.closed(); ++n) {
        if (is_hit(n, zeros)) out.send({n, true});
        if (n % 4096 == 0) out.try_send({n, false});
    }
}

/// However this ends, dropping the channel ends the kernel.
cudrive::task<int> find(cudrive::stream stream, search_kernel search, int zeros, int wanted) {
    const cudrive::device_channel<report> reports{stream.device()};
    cudrive::launch(stream, search, {.grid = 64, .block = 256}, reports, zeros);
    reports.close_after(stream);

    int right = 0;
    number reached = 0;
    while (right < wanted) {
        const std::optional<report> next = co_await reports.receive();
        if (!next) break;
        if (!next->found) {
            reached = next->tried;
        } else if (is_hit(next->tried, zeros)) {
            std::printf("%d: %llu, with the search past %llu\n", ++right, next->tried, reached);
        }
    }
    co_return right;
}

}  // namespace

int main(int argc, char** argv) try {
    const bool simulated = argc > 1 && std::string_view{argv[1]} == "--simulate";
    if (simulated) cudrive::sim::install().kernel("search", stand_in);

    const cudrive::device gpu{0};
    const cudrive::stream stream{gpu, {.name = "search"}};
    const search_kernel search{{gpu, cudrive::jit::compile(gpu.arch(), source)}, "search"};
    const std::optional<int> found = cudrive::sync_wait(
        cudrive::with_timeout(find(stream, search, simulated ? 14 : 30, 5), 60s));
    stream.synchronize();
    std::printf("found %d, and cancelled the search\n", found.value_or(0));
    return found == 5 ? 0 : 1;
} catch (const std::exception& failure) {
    std::fprintf(stderr, "%s\n", failure.what());
    return 1;
}
