#include <cudrive/batch.hpp>
#include <cudrive/cudrive.hpp>
#include <cudrive/graph.hpp>
#include <cudrive/io.hpp>
#include <cudrive/memory.hpp>
#include <cudrive/texture.hpp>

#include "support/process.hpp"
#include "support/rig.hpp"
#include "support/simulator.hpp"
#include "support/test.hpp"
#include "survival/workflows.hpp"

#include <array>
#include <atomic>
#include <chrono>
#include <memory>
#include <new>
#include <span>
#include <stop_token>
#include <string>
#include <thread>
#include <vector>

namespace {
namespace survival_workflows {

using namespace cudrive;
using namespace std::chrono_literals;
using test::rig;

/// Computes in `memory` on both streams, and leaves a kernel running in it.
template <class Memory>
bool computes_in(const rig& r, Memory&& memory) {
    const auto four = memory.subspan(0, 4);
    copy_blocking(r.stream, std::array{1, 2, 3, 4}, four);
    launch(r.other, r.run.add, {.block = 4}, memory, memory, 10, 4U);
    const bool right = test::contents(r.other, four) == std::vector{11, 12, 13, 14};
    launch(r.other, r.run.add, {.block = 4}, memory, memory, 10, 4U);
    return right;
}

bool pools(const rig& r) {
    const memory_pool pool{r.gpu, {.limit = std::size_t{1} << 26U}};
    const bool right = computes_in(r, device_buffer<int>{r.stream, 4, pool}) &&
                       computes_in(r, pinned_buffer<int>{r.stream, 4});
    pool.trim();
    return right;
}

bool managed(const rig& r) {
    managed_buffer<int> values{r.stream, 4};
    advise(r.gpu, values, advice::preferred_location(r.gpu));
    prefetch(r.stream, values);
    return computes_in(r, values);
}

bool virtual_memory(const rig& r) {
    const std::size_t granule = physical_memory::granularity(r.gpu) / sizeof(int);
    growing_buffer<int> values{r.gpu, {.max_size = 2 * granule}};
    values.resize(4);
    values.resize(granule + 1);
    return computes_in(r, values);
}

bool registered(const rig& r) {
    // A page of its own, since the driver pins whole ones.
    struct alignas(4096) page : std::array<int, 1024> {};
    struct own_page {
        [[nodiscard]] int* begin() const { return memory->data(); }
        [[nodiscard]] int* end() const { return begin() + size(); }
        [[nodiscard]] int* data() const { return begin(); }
        [[nodiscard]] std::size_t size() const { return memory->size(); }

        std::unique_ptr<page> memory = std::make_unique<page>();
    };
    return computes_in(r, registered_memory<own_page>{r.gpu, own_page{}});
}

/// Closes what was imported before the exporter can let go of it, even after a failure.
class importing {
public:
    explicit importing(const device& gpu) : gpu_{gpu} {}
    importing(const importing&) = delete;
    importing& operator=(const importing&) = delete;
    ~importing() {
        while (!drained()) std::this_thread::yield();
    }

private:
    [[nodiscard]] bool drained() const {
        try {
            gpu_.drain();
            return true;
        } catch (const std::bad_alloc&) {
            return false;
        }
    }

    device gpu_;
};

// Only the simulator lets a process import what it has exported.
bool shared_buffer(const rig& r) {
    device_buffer<int> values = ipc::allocate<int>(r.stream, 4);
    const ipc::buffer_handle handle = ipc::export_buffer(values);
    if (!test::simulated()) return computes_in(r, values);

    const importing guest{r.gpu};
    return computes_in(r, ipc::import_buffer<int>(r.stream, handle));
}

bool shared_pool(const rig& r) {
    const memory_pool pool{r.gpu, {.shareable = true}};
    device_buffer<int> values{r.stream, 4, pool};
    const event allocated = r.stream.record({.interprocess = true});
    const ipc::pool_descriptor descriptor = ipc::export_pool(pool);
    const ipc::buffer_handle handle = ipc::export_buffer(values);
    const ipc::event_handle point = ipc::export_event(allocated);
    if (!test::simulated()) return computes_in(r, values);

    const importing guest{r.gpu};
    const ipc::imported_pool theirs{r.gpu, descriptor.native()};
    r.other.wait(ipc::import_event(r.gpu, point));
    return computes_in(r, ipc::import_buffer<int>(r.stream, handle, theirs));
}

bool textures(const rig& r) {
    const std::array pixels{1, 2, 3, 4};
    const texel_array<int> picture{r.gpu, {2, 2}, {.surface = true}};
    pitched_buffer<int> rows{r.stream, {2, 2}};
    copy_blocking(r.stream, pixels, picture);
    copy(r.stream, picture, rows);
    texture{picture}.used_on(r.stream);
    surface{picture}.used_on(r.other);
    std::array<int, 4> back{};
    copy_blocking(r.stream, rows, back);
    return back == pixels;
}

bool graphs(const rig& r) {
    device_buffer<int> values{r.stream, 4};
    const auto calls = std::make_shared<std::atomic<int>>(0);
    const auto adding = [&](int amount) {
        return capture(r.stream, [&] {
            launch(r.stream, r.run.add, {.block = 4}, values, values, amount, 4U);
            host_call(r.stream, [calls] { ++*calls; });
        });
    };
    fill(r.stream, values, 0);
    const executable_graph replay{adding(1)};
    launch(r.stream, replay);
    launch(r.stream, replay);
    replay.update(adding(100));
    launch(r.stream, replay);
    launch(r.stream, executable_graph{adding(10)});
    return test::contents(r.stream, values)[3] == 112 && *calls == 4;
}

bool batches(const rig& r) {
    pinned_buffer<int> host{r.stream, 4};
    host[3] = 0;
    for (const int amount : {1, 10, 100}) {
        const queued_batch queued = batch(r.stream, [&] {
            device_buffer<int> scratch{r.stream, 4};
            fill(r.stream, scratch, amount);
            launch(r.stream, r.run.add, {.block = 4}, scratch, scratch, 1, 4U);
            copy(r.stream, scratch, host);
        });
        if (amount == 100) sync_wait(queued);
    }
    return host[3] == 101;
}

bool files(const rig& r) {
    static const test::scratch_folder folder;
    static std::atomic<int> threads{0};
    static thread_local const int me = ++threads;
    const std::string path = detail::concat(folder.path(), "/", me);

    const std::array sent{1, 2, 3, 4};
    std::array<int, 4> back{};
    device_buffer<int> values{r.stream, 4};
    const io::file file{path, {io::file_mode::replace, io::cufile_policy::never}};
    sync_wait(io::upload(r.stream, sent, values));
    (void)file.write_blocking(r.stream, values);
    (void)file.read_blocking(r.stream, values.subspan(0, 2), 2 * sizeof(int));
    sync_wait(io::download(r.stream, values, back));
    return back == std::array{3, 4, 3, 4};
}

bool callbacks(const rig& r) {
    const std::string text(100, 'x');
    const auto registry = std::make_shared<callback_registry<std::string>>();
    const feed<std::string> texts{[&](auto collect) { return registry->subscribe(collect); }, {}};
    const feed<notification> notices = notifications(r.gpu);
    const subscription log = on_log([](const log_message&) {});

    host_call(r.stream, [registry, text, owned = pinned_buffer<int>{r.stream, 1}] {
        registry->notify(text);
    });
    if (test::simulated()) {
        test::sim().over_budget(0, 5);
        if (!notices.try_next()) return false;
    }
    r.stream.synchronize();
    return texts.try_next() == text;
}

task<bool> end_waits_early(const rig& r) {
    co_await resume_on(background_loop());
    const std::stop_source stop;
    launch(r.stream, r.run.dawdle, {}, 200'000ULL);
    const event point = r.stream.record();
    const wait_status hurried = co_await wait(r.stream, 20us);
    (void)co_await when_any(point, sleep_for(20us));
    host_call(r.other, [stop]() mutable { stop.request_stop(); });
    const wait_status stopped = co_await wait(r.stream, stop.get_token());
    const wait_status patient = co_await wait(point, 1h);
    co_return hurried != wait_status::stopped&& stopped != wait_status::timed_out&& patient ==
        wait_status::done;
}

bool waits(const rig& r) {
    return sync_wait(end_waits_early(r));
}

task<> produce(stream on, channel<int> to, int value) {
    co_await on;
    const int square = co_await offload([value] { return value * value; });
    co_await to.send(square);
}

task<int> consume(const rig& r, scope& tasks) {
    const channel<int> squares{1};
    for (const int value : {1, 2, 3}) tasks.spawn(produce(r.stream, squares, value));
    int sum = 0;
    for (int i = 0; i < 3; ++i) sum += (co_await squares.receive()).value();
    co_return sum;
}

bool scopes(const rig& r) {
    return sync_wait(with_scope([&r](scope& tasks) { return consume(r, tasks); })) == 14;
}

constexpr auto all = std::to_array<test::workflow>({
    {"pools", pools},
    {"managed memory", managed},
    {"virtual memory", virtual_memory},
    {"registered memory", registered},
    {"a shared buffer", shared_buffer},
    {"textures", textures},
    {"graphs", graphs},
    {"batches", batches},
    {"files", files},
    {"callbacks", callbacks},
    {"waits", waits},
    {"scopes", scopes},
    {"a shared pool", shared_pool},  // last, since Windows has none
});

}  // namespace survival_workflows
}  // namespace

std::span<const test::workflow> test::workflows() {
    const std::span all{survival_workflows::all};
    return all.first(all.size() - (windows ? 1 : 0));
}
