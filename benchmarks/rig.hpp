/// The GPU, the kernels, and the bare driver calls that the baselines are made of.
#pragma once

#include <cudrive/gpu.hpp>

#include <cuda.h>

#include <array>
#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <source_location>
#include <vector>

namespace bench {

[[noreturn]] void fail(CUresult result, std::source_location where);

inline void check(CUresult result, std::source_location where = std::source_location::current()) {
    if (result != CUDA_SUCCESS) [[unlikely]] {
        fail(result, where);
    }
}

/// Both sides launch the same functions, with the same arguments, on the same streams.
struct rig {
    /// Makes the context current on the calling thread, as the bare calls need.
    rig();

    [[nodiscard]] std::vector<cudrive::stream> make_streams(std::size_t count) const;

    void launch_tiny(const cudrive::stream& on) const {
        cudrive::launch(on, tiny, {.grid = 1, .block = 1}, cell, 1, 2);
    }

    void launch_tiny_bare(CUstream on) const {
        int* out = cell;
        int a = 1;
        int b = 2;
        std::array<void*, 3> args{static_cast<void*>(&out), &a, &b};
        check(cuLaunchKernel(bare_tiny, 1, 1, 1, 1, 1, 1, 0, on, args.data(), nullptr));
    }

    void launch_lasting(const cudrive::stream& on, std::chrono::nanoseconds length) const {
        cudrive::launch(on, dawdle, {}, static_cast<unsigned long long>(length.count()));
    }

    void launch_lasting_bare(CUstream on, std::chrono::nanoseconds length) const {
        auto count = static_cast<unsigned long long>(length.count());
        std::array<void*, 1> args{&count};
        check(cuLaunchKernel(bare_dawdle, 1, 1, 1, 1, 1, 1, 0, on, args.data(), nullptr));
    }

    cudrive::device gpu{0};
    cudrive::context context{gpu};
    cudrive::stream stream{context};
    cudrive::library code;
    cudrive::kernel<void(int*, int, int)> tiny{code, "tiny"};
    /// Runs for this many nanoseconds.
    cudrive::kernel<void(unsigned long long)> dawdle{code, "dawdle"};
    /// Runs until the word at this address is set, or for this many nanoseconds at most.
    cudrive::kernel<void(CUdeviceptr, unsigned long long)> gate{code, "gate"};
    CUfunction bare_tiny = nullptr;
    CUfunction bare_dawdle = nullptr;
    cudrive::device_buffer<int> scratch{stream, 1};
    int* cell = scratch.data();
};

/// For a baseline on the same stream. Unlike `native()` it leaves cudrive's side as it is in a
/// program that makes no raw calls, which need not ask whether other code is capturing.
inline CUstream handle_for_baseline(const cudrive::stream& of) {
    return cudrive::detail::timeline_of(of).handle();
}

/// A kernel that takes four buffers of one stream.
struct four_buffers {
    four_buffers(const rig& r, const cudrive::stream& home);

    void launch(const cudrive::stream& on) { cudrive::launch(on, sum, {}, out, a, b, c); }

    void launch_bare(CUstream on) {
        std::array<int*, 4> values{out.data(), a.data(), b.data(), c.data()};
        std::array<void*, 4> args{};
        for (std::size_t i = 0; i < args.size(); ++i) args[i] = static_cast<void*>(&values[i]);
        check(cuLaunchKernel(bare_sum, 1, 1, 1, 1, 1, 1, 0, on, args.data(), nullptr));
    }

    cudrive::kernel<void(int*, const int*, const int*, const int*)> sum;
    CUfunction bare_sum = nullptr;
    cudrive::device_buffer<int> out, a, b, c;
};

using bare_event = std::unique_ptr<CUevent_st, decltype(&cuEventDestroy)>;

/// An event without timing.
bare_event make_bare_event(unsigned flags = 0);

/// Zeroed words of pinned memory, one to a cache line, which streams can write.
class host_words {
public:
    explicit host_words(std::size_t count);

    [[nodiscard]] CUdeviceptr address(std::size_t index) const {
        return base_ + (index * sizeof(line));
    }

    [[nodiscard]] std::atomic<std::uint32_t>& operator[](std::size_t index) const {
        return static_cast<line*>(memory_.get())[index].value;
    }

private:
    struct alignas(64) line {
        std::atomic<std::uint32_t> value{0};
    };

    std::unique_ptr<void, decltype(&cuMemFreeHost)> memory_{nullptr, cuMemFreeHost};
    CUdeviceptr base_ = 0;
};

}  // namespace bench
