#include <cudrive/checkpoint.hpp>

#include "support/process.hpp"
#include "support/rig.hpp"
#include "support/simulator.hpp"
#include "support/test.hpp"

#ifndef _WIN32
#include <unistd.h>

#include <vector>

namespace {
namespace checkpoint_test {

using namespace cudrive;
using namespace std::chrono_literals;

GPU_TEST("a process that is checkpointed and restored has all that it had") {
    if (test::not_for_memcheck("the tool cannot follow it") || test::isolated()) return;
    allow_checkpoints();
    const test::rig r;
    device_buffer<int> x{r.stream, 4};
    pinned_buffer<int> seen{r.stream, 4};
    fill(r.stream, x, 40);
    {
        const test::gate gate{r.other, r.run};
        CHECK(
            test::mentions(test::error_from([] { checkpoint_process_blocking(getpid(), {50ms}); }),
                           "cuCheckpointProcessLock"));
    }
    checkpoint_process_blocking(getpid());
    restore_process_blocking(getpid());
    sync_wait(checkpoint_process(getpid()));
    sync_wait(restore_process(getpid()));
    launch(r.stream, r.run.add, {.block = 4}, x, seen, 2, 4U);
    sync_wait(r.stream);
    CHECK(seen[3] == 42);
}

DRIVER_TEST("a checkpoint that could not be restored is refused, and loses nothing") {
    if (!test::simulated() && test::isolated()) return;
    if (test::simulated()) test::reset_sim({.host_virtual_memory = true});
    const test::rig r;
    {
        pinned_buffer<int> early{r.stream, 1};
        const error refused = test::error_from([] { checkpoint_process_blocking(getpid()); });
        CHECK(refused.code() == std::errc::device_or_resource_busy);
        CHECK(test::mentions(refused, "allow_checkpoints"));
        CHECK(detail::driver_state::get({}).may_map_host_memory.load());
        fill(r.stream, early, 7);
        sync_wait(r.stream);
        CHECK(early[0] == 7);
    }
    r.gpu.drain();
    pinned_cache::of(r.gpu).trim();
    r.gpu.drain();
    allow_checkpoints();
    const pinned_buffer<int> later{r.stream, 1};
    CHECK_NOTHROW(allow_checkpoints());
}

}  // namespace checkpoint_test
}  // namespace
#endif
