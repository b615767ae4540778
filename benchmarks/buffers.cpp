// What making and dropping a device buffer costs the calling thread.
#include "measure.hpp"
#include "suite.hpp"

#include <cstddef>

namespace bench {
namespace {

/// Makes a bare call as a library must that cannot know whether anything is being captured.
template <class Call>
void beside_captures(CUstream stream, Call call) {
    CUstreamCaptureStatus status{};
    check(cuStreamIsCapturing(stream, &status));
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    check(cuThreadExchangeStreamCaptureMode(&mode));
    call();
    check(cuThreadExchangeStreamCaptureMode(&mode));
}

}  // namespace

void buffer_cost(const rig& r, report& out) {
    constexpr std::size_t bytes = std::size_t{1} << 20U;
    const cudrive::stream on{r.context};
    CUstream stream = handle_for_baseline(on);
    CUmemoryPool pool = cudrive::memory_pool::of(r.gpu).native();
    CUdeviceptr address = 0;
    const auto allocate = [&] { check(cuMemAllocFromPoolAsync(&address, bytes, pool, stream)); };
    const auto release = [&] { check(cuMemFreeAsync(address, stream)); };

    const auto batches_of = [&](auto pair) -> contender {
        return [=] {
            samples each = nanoseconds_each(200, pair);
            check(cuStreamSynchronize(stream));
            return each;
        };
    };
    const auto ours = [&] { const cudrive::device_buffer<std::byte> dropped{on, bytes}; };
    const cudrive::memory_pool own{r.gpu};
    const auto from_own = [&] { const cudrive::device_buffer<std::byte> dropped{on, bytes, own}; };
    const auto bare = [&] {
        allocate();
        release();
    };
    const auto careful = [&] {
        beside_captures(stream, allocate);
        beside_captures(stream, release);
    };
    const auto taken = interleave(1000, {batches_of(ours), batches_of(bare), batches_of(from_own)});
    out.add({"1 MiB device_buffer / the stream-ordered pair", "ns", median(taken[0]),
             median(taken[1]), rule::ratio_at_most, 1.1});
    out.add({"1 MiB device_buffer of a pool of one's own / the pair", "ns", median(taken[2]),
             median(taken[1])});

    stream = on.native();
    const auto after = interleave(1000, {batches_of(ours), batches_of(bare), batches_of(careful)});
    out.add({"1 MiB device_buffer, after native() / the pair", "ns", median(after[0]),
             median(after[1]), rule::ratio_at_most, 1.1});
    out.add(
        {"the same / that pair, safe beside captures", "ns", median(after[0]), median(after[2])});
}

}  // namespace bench
