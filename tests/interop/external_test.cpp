// The lifetimes of imported objects. vulkan_test.cpp shares real ones.
#include <cudrive/interop/external.hpp>

#include "support/rig.hpp"
#include "support/simulator.hpp"
#include "support/test.hpp"

#include <fcntl.h>

#include <vector>

namespace {
namespace external_test {

using namespace cudrive;
using test::error_from;
using test::mentions;

SIM_TEST("external: imports last as long as their work, and the descriptor stays the caller's") {
    const test::rig r;
    const int exported = ::open("/dev/null", O_RDONLY | O_CLOEXEC);
    pinned_buffer<int> seen{r.stream, 4};
    {
        const test::gate gate{r.stream, r.run};
        const external_semaphore turn{r.gpu, exported, semaphore_kind::timeline};
        auto x = external_memory{r.gpu, exported, 64}.buffer<int>(r.stream, 4, {.offset = 48});
        wait_semaphore(r.stream, turn, 1);
        fill(r.stream, x, 7);
        copy(r.stream, x, seen);
        signal_semaphore(r.stream, turn, 2);
        x = {};
    }
    r.gpu.drain();
    CHECK(seen[3] == 7);
    CHECK(::close(exported) == 0);
}

SIM_TEST("external: bad descriptors and ranges are refused, and leak nothing") {
    const test::rig r;
    const int exported = ::open("/dev/null", O_RDONLY | O_CLOEXEC);
    const external_memory memory{r.gpu, exported, 64};
    for (const std::size_t offset : {std::size_t{2}, std::size_t{52}, SIZE_MAX - 3}) {
        CHECK(
            mentions(error_from([&] { (void)memory.buffer<int>(r.stream, 4, {.offset = offset}); }),
                     "not inside the 64"));
    }
    CHECK(mentions(error_from([&] { (void)external_memory{r.gpu, -1, 64}; }), "descriptor -1"));

    const int next_free = ::dup(exported);
    ::close(next_free);
    test::sim().fail("cuImportExternalMemory");
    CHECK(mentions(error_from([&] { (void)external_memory{r.gpu, exported, 64}; }), "importing"));
    CHECK(::fcntl(next_free, F_GETFD) == -1);
    ::close(exported);
}

}  // namespace external_test
}  // namespace
