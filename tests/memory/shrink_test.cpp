// What a growing buffer gives back when it shrinks, and when.
#include <cudrive/api/driver.hpp>
#include <cudrive/gpu.hpp>
#include <cudrive/graph.hpp>
#include <cudrive/lifetime/release_queue.hpp>
#include <cudrive/memory.hpp>
#include <cudrive/memory/detail/pool_access.hpp>

#include "support/rig.hpp"
#include "support/simulator.hpp"
#include "support/test.hpp"

#include <optional>
#include <vector>

namespace {
namespace shrink_test {

using namespace cudrive;
using test::error_from;

struct grown {
    explicit grown(const test::rig& r)
        : granule{physical_memory::granularity(r.gpu) / sizeof(int)},
          buffer{r.gpu, {.max_size = 100 * granule}} {
        buffer.resize(100 * granule);
        fill(r.stream, buffer, 1);
    }

    std::size_t granule;
    growing_buffer<int> buffer;
};

bool is_mapped(const int* address) {
    const CUmemLocation location = detail::location_of(0);
    unsigned long long access = 0;
    if (test::simulated()) return pointer_info::of(address).kind.has_value();
    const context_scope current{device{0}};
    return api::cuMemGetAccess(&access, &location, reinterpret_cast<CUdeviceptr>(address)) ==
               CUDA_SUCCESS &&
           access != 0;
}

DRIVER_TEST("a growing buffer shrinks after its queued work, and keeps its place and its data") {
    const test::rig r;
    grown g{r};
    const int* const place = g.buffer.data();
    const int* const last = place + g.buffer.size() - 1;
    const device_span<int> stale = g.buffer.span();
    pinned_buffer<int> seen{r.stream, 1};
    {
        const test::gate gate{r.stream, r.run};
        copy(r.stream, g.buffer.subspan(g.buffer.size() - 1), seen);
        g.buffer.resize(20 * g.granule);
        g.buffer.shrink_to_fit();
        CHECK(!r.stream.query());
        CHECK(is_mapped(last));
    }
    CHECK(g.buffer.capacity() >= 20 * g.granule);
    CHECK(g.buffer.capacity() <= 25 * g.granule);
    CHECK(g.buffer.data() == place);
    CHECK(error_from([&] { fill(r.stream, stale, 0); }).code() == std::errc::bad_address);
    r.gpu.drain();
    CHECK(seen[0] == 1);
    CHECK(!is_mapped(last));
    CHECK(test::contents(r.stream, g.buffer) == std::vector(20 * g.granule, 1));

    g.buffer.resize(0);
    g.buffer.shrink_to_fit();
    r.gpu.drain();
    CHECK(!is_mapped(place));
    g.buffer.resize(3);
    fill(r.stream, g.buffer, 2);
    CHECK(test::contents(r.stream, g.buffer) == std::vector{2, 2, 2});
}

DRIVER_TEST("a graph keeps what a buffer has shrunk from, and growing takes that back at once") {
    const test::rig r;
    grown g{r};
    const int* const last = g.buffer.data() + g.buffer.size() - 1;
    std::optional<executable_graph> refill{capture(r.stream, [&] { fill(r.stream, g.buffer, 5); })};
    g.buffer.resize(1);
    g.buffer.shrink_to_fit();
    r.gpu.drain();
    launch(r.stream, *refill);

    g.buffer.resize(50 * g.granule);
    refill.reset();
    r.gpu.drain();
    CHECK(!is_mapped(last));
    CHECK(test::contents(r.stream, g.buffer) == std::vector(50 * g.granule, 5));
}

SIM_TEST("a stream that was told of a growing buffer still counts after it has shrunk") {
    const test::rig r;
    std::optional<grown> g{r};
    const int* const place = g->buffer.data();
    g->buffer.used_on(r.other);
    g->buffer.resize(1);
    g->buffer.shrink_to_fit();
    r.gpu.drain();
    const test::gate gate{r.other, r.run};
    g.reset();
    detail::release_queue::of(*detail::access::state(r.gpu)).sweep_all();
    CHECK(is_mapped(place));
}

}  // namespace shrink_test
}  // namespace
