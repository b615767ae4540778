// On a GPU, a child process imports. On the simulator, this process plays both parts.
#include <cudrive/async.hpp>
#include <cudrive/memory.hpp>

#include "programs/example.hpp"
#include "support/process.hpp"
#include "support/rig.hpp"
#include "support/simulator.hpp"
#include "support/test.hpp"

#ifndef _WIN32
#include <fcntl.h>
#include <unistd.h>
#endif

#include <array>
#include <bit>
#include <fstream>
#include <optional>
#include <string>
#include <thread>
#include <type_traits>
#include <vector>

namespace {
namespace ipc_test {

using namespace cudrive;
using test::error_from;
using test::mentions;

static_assert(std::has_unique_object_representations_v<ipc::buffer_handle>);
static_assert(std::has_unique_object_representations_v<ipc::event_handle>);

struct message {
    ipc::buffer_handle values;
    ipc::event_handle point;
    int pool = -1;
};

/// Where the two processes leave files for each other.
std::string shared_path(const char* name) {
    return test::setting("IPC_FOLDER") + "/" + name;
}

/// Has the importer run with `sent`. On a GPU it runs in a child, which `play_importer` lets in.
void send(const test::scratch_folder& folder, const message& sent,
          void (*importer)(const message&)) {
    if (test::simulated()) {
        importer(sent);
        device{0}.drain();
        return;
    }
    (void)folder.write("message", {reinterpret_cast<const char*>(&sent), sizeof sent});
    test::isolated({.env = {"IPC_FOLDER=" + folder.path()}});
}

bool play_importer(void (*importer)(const message&)) {
    if (!test::is_child()) return false;
    message received;
    std::ifstream{shared_path("message"), std::ios::binary}.read(reinterpret_cast<char*>(&received),
                                                                 sizeof received);
    importer(received);
    return true;
}

/// Checks the exporter's values, and drops the buffer while its own write is still held up.
void answer(const test::rig& r, device_buffer<int> values) {
    CHECK(test::contents(r.stream, values) == std::vector{1, 1, 1, 1});
    const test::gate gate{r.other, r.run};
    launch(r.other, r.run.add, {.block = 2}, values, values, 4, 2U);
    CHECK(mentions(error_from([&] { (void)ipc::export_buffer(values); }), "ipc::allocate"));
    values = {};
    CHECK(!r.other.query());
}

DRIVER_TEST("ipc: another process reads and writes a buffer") {
    const auto importer = [](const message& received) {
        const test::rig r;
        answer(r, ipc::import_buffer<int>(r.stream, received.values));
        CHECK(test::current_context() == nullptr);
    };
    if (play_importer(importer)) return;

    const stream on{device{0}};
    device_buffer<int> values = ipc::allocate<int>(on, 4);
    fill(on, values, 1);
    on.synchronize();
    send({}, {.values = ipc::export_buffer(values), .point = {}}, importer);
    CHECK(test::contents(on, values) == std::vector{5, 5, 1, 1});
}

DRIVER_TEST("ipc: another process reads and writes a pool's buffer") {
#ifdef _WIN32
    test::skip("Windows has no shareable pools");
#else
    const auto importer = [](const message& received) {
        const test::rig r;
        std::optional<ipc::imported_pool> pool{std::in_place, r.gpu, received.pool};
        const auto open = [&] { return ipc::import_buffer<int>(r.stream, received.values, *pool); };
        const event filled = ipc::import_event(r.gpu, received.point);
        r.stream.wait(filled);
        device_buffer<int> values = open();
        CHECK(mentions(error_from(open), "open here already"));
        values = {};
        r.gpu.drain();
        values = open();
        pool.reset();
        answer(r, std::move(values));
    };
    if (play_importer(importer)) return;

    const stream on{device{0}};
    const memory_pool pool{on.device(), {.shareable = true}};
    const device_buffer<int> neighbour{on, 4, pool};
    device_buffer<int> values{on, 4, pool};
    fill(on, values, 1);
    const event filled = on.record({.interprocess = true});
    const ipc::pool_descriptor descriptor = ipc::export_pool(pool);
    fcntl(descriptor.native(), F_SETFD, 0);  // so that the child inherits it
    send({}, {ipc::export_buffer(values), ipc::export_event(filled), descriptor.native()},
         importer);
    CHECK(test::contents(on, values) == std::vector{5, 5, 1, 1});
#endif
}

task<> await_point(event point) {
    co_await point;
}

GPU_TEST("ipc: another process awaits an event until its work is done") {
    const auto importer = [](const message& received) {
        const stream on{device{0}};
        const event filled = ipc::import_event(on.device(), received.point);
        const device_buffer<int> values = ipc::import_buffer<int>(on, received.values);
        CHECK(!filled.query());
        std::ofstream{shared_path("asked")} << "yes";
        sync_wait(await_point(filled));
        CHECK(test::contents(on, values) == std::vector{8});
    };
    if (play_importer(importer)) return;

    const test::rig r;
    const test::scratch_folder folder;
    device_buffer<int> values = ipc::allocate<int>(r.stream, 1);
    const event filled{r.gpu, {.interprocess = true}};
    const message sent{ipc::export_buffer(values), ipc::export_event(filled)};
    fill(r.stream, values, 7);
    const test::gate gate{r.stream, r.run};
    launch(r.stream, r.run.add, {}, values, values, 1, 1U);
    r.stream.record(filled);
    const std::jthread opener{[&] {
        CHECK(test::eventually([&] { return std::ifstream{folder.path() + "/asked"}.good(); }));
        gate.open();
    }};
    send(folder, sent, importer);
}

GPU_TEST("ipc: a pool's descriptor is closed once, by its last owner") {
#ifdef _WIN32
    test::skip("Windows has no shareable pools");
#else
    std::optional first{ipc::export_pool(memory_pool{device{0}, {.shareable = true}})};
    const int number = first->native();
    auto second = std::move(first);
    // NOLINTNEXTLINE(bugprone-use-after-move): that state is what is tested
    first.reset();
    CHECK(fcntl(number, F_GETFD) != -1);
    device{0}.drain();
    second.reset();
    CHECK(fcntl(number, F_GETFD) == -1);
#endif
}

GPU_TEST("ipc: the example's child changes half of the values") {
    if (test::windows) return test::skip("the example needs POSIX");
    if (!test::built("EXAMPLE_IPC")) return;
    CHECK(test::output_of(test::example("EXAMPLE_IPC")) ==
          "the child changed 500 of 1000 values\n");
}

DRIVER_TEST("ipc: only what was made for sharing can be exported") {
    const device gpu{0};
    const device_buffer<int> plain{stream{gpu}, 1};
    CHECK(mentions(error_from([&] { (void)ipc::export_buffer(plain); }), "ipc::allocate"));
    CHECK(
        mentions(error_from([&] { (void)ipc::export_pool(memory_pool::of(gpu)); }), ".shareable"));
    CHECK(mentions(error_from([&] { (void)ipc::export_event(event{gpu}); }), ".interprocess"));
    CHECK(mentions(error_from([&] { event{gpu, {.timing = true, .interprocess = true}}; }),
                   "timing"));
    CHECK(mentions(error_from([&] { ipc::imported_pool{gpu, -1}; }), "descriptor is -1"));
}

DRIVER_TEST("ipc: a handle that does not fit is refused") {
    const stream on{device{0}};
    const auto importing = [&](const ipc::buffer_handle& handle) {
        return error_from([&] { (void)ipc::import_buffer<double>(on, handle); });
    };
    const device_buffer<int> values = ipc::allocate<int>(on, 3);
    const ipc::buffer_handle handle = ipc::export_buffer(values);
    CHECK(handle.size() == 3);
    CHECK(handle.element_size() == 4);
    CHECK(mentions(importing(handle), "4 bytes, not 8"));
    CHECK(mentions(importing({}), "blank"));
    for (std::size_t i = 0; i < sizeof handle; ++i) {
        auto bytes = std::bit_cast<std::array<std::byte, sizeof handle>>(handle);
        bytes[i] ^= std::byte{0x80};
        CHECK(importing(std::bit_cast<ipc::buffer_handle>(bytes)).code() == std::errc::bad_message);
    }
    const auto confused = std::bit_cast<ipc::event_handle>(handle);
    CHECK(mentions(error_from([&] { (void)ipc::import_event(on.device(), confused); }),
                   "not of an event"));
    CHECK(ipc::import_buffer<int>(on, ipc::export_buffer(device_buffer<int>{})).empty());
}

SIM_TEST("ipc: a pool's buffer needs that pool, imported for its stream's device") {
    if (test::windows) return test::skip("Windows has no shareable pools");
    const stream on{device{0}};
    const memory_pool pool{on.device(), {.shareable = true}};
    const memory_pool another{on.device(), {.shareable = true}};
    const device_buffer<int> values{on, 1, pool};
    const ipc::buffer_handle handle = ipc::export_buffer(values);
    const ipc::imported_pool on_peer{device{1}, ipc::export_pool(pool).native()};
    const ipc::imported_pool wrong{on.device(), ipc::export_pool(another).native()};
    const auto importing = [&](const auto&... through) {
        return error_from([&] { (void)ipc::import_buffer<int>(on, handle, through...); });
    };
    CHECK(mentions(importing(), "from a shareable pool"));
    CHECK(mentions(importing(on_peer), "imported for device 1"));
    CHECK(mentions(importing(wrong), "must be of this pool"));
    CHECK(mentions(importing(wrong), "must be of this pool"));  // a failure leaves no claim
    CHECK(mentions(error_from([&] { ipc::imported_pool{on.device(), 0}; }), "descriptor 0"));
}

SIM_TEST("ipc: errors say when the exporter has gone, or what the device lacks") {
    {
        const stream on{device{0}};
        const ipc::buffer_handle stale = ipc::export_buffer(ipc::allocate<int>(on, 1));
        on.device().drain();
        CHECK(
            mentions(error_from([&] { (void)ipc::import_buffer<int>(on, stale); }), "still holds"));
    }
    test::reset_sim({.absent_attributes = {CU_DEVICE_ATTRIBUTE_IPC_EVENT_SUPPORTED}});
    CHECK(mentions(error_from([] { event{device{0}, {.interprocess = true}}; }),
                   "does not support interprocess events"));
}

}  // namespace ipc_test
}  // namespace
