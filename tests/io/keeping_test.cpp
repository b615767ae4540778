// What a transfer keeps, and what it keeps others from doing.
#include <cudrive/graph.hpp>
#include <cudrive/io.hpp>
#include <cudrive/memory.hpp>

#include "lifetime/lifetime_rig.hpp"
#include "support/loops.hpp"
#include "support/process.hpp"
#include "support/test.hpp"

#include <array>
#include <optional>
#include <span>
#include <vector>

namespace {
namespace transfer_keeping_test {

using namespace cudrive;
using test::error_from;
using test::lifetime_rig;
using test::mentions;
using ints = std::vector<int>;

constexpr std::size_t count = lifetime_rig::count;

DRIVER_TEST("a transfer keeps its GPU memory from the call until it ends") {
    const lifetime_rig r;
    const test::scratch_folder folder;
    const io::file file{folder.path() + "/parts",
                        {io::file_mode::replace, io::cufile_policy::never}};
    ints host(count);
    task<io::file_route> writing = file.write(r.stream, r.filled(1));
    task<> fetching = [&] {
        device_buffer<int> x = r.filled(2);
        return io::download(r.stream, x.span(), host);
    }();
    device_buffer<int> next = r.filled(9);
    CHECK(r.kept() == 3);

    run_loop loop;
    writing.start(loop);
    fetching.start(loop);
    test::finish(loop, writing);
    test::finish(loop, fetching);
    CHECK(r.kept() == 1);
    CHECK(host == ints(count, 2));
    file.read_blocking(r.stream, next);
    CHECK(test::contents(r.stream, next) == ints(count, 1));
}

DRIVER_TEST("a transfer owns a container that is moved into it, and a download gives it back") {
    const lifetime_rig r;
    device_buffer<int> x{r.other, count};
    task<> sending = io::upload(r.stream, ints(count, 4), x);
    task<> patching = io::upload(r.stream, std::array{5, 6}, x.first(2));
    const ints in_its_place(count, -1);
    sync_wait(std::move(sending));
    sync_wait(std::move(patching));
    CHECK(sync_wait(io::download(r.stream, x.first(3), ints(3))) == ints{5, 6, 4});

    task<> from_pinned = [&] {
        pinned_buffer<int> named{r.stream, 1};
        named[0] = 7;
        return io::upload(r.stream, named, x.first(1));
    }();
    r.gpu.drain();
    pinned_buffer<int> next{r.stream, 1};
    next[0] = -1;
    sync_wait(std::move(from_pinned));
    CHECK(test::contents(r.stream, x).front() == 7);
}

DRIVER_TEST("a copy or a fill that would overwrite a running transfer's bytes is refused") {
    lifetime_rig r;
    device_buffer<int> x = r.filled(1);
    device_buffer<int> y = r.filled(2);
    const device_span<int> moving = x.subspan(36, 4);  // in row 1 of 32, from column 4
    const pitched_span rows{x.span(), {32, 32}};
    ints host(4);
    ints again(4);
    run_loop loop;
    task<> lazy = io::download(r.stream, moving, host);
    fill(r.stream, moving, 3);  // it has not begun

    const test::gate gate{r.stream, r.run};
    lazy.start(loop);
    auto second = test::started(loop, io::download(r.stream, moving, again));
    const auto refused = [](const std::function<void()>& action) {
        const error e = error_from(action);
        return e.code() == std::errc::device_or_resource_busy && mentions(e, "transfer");
    };
    CHECK(refused([&] { fill(r.stream, x, 9); }));
    CHECK(refused([&] { copy(r.other, y.first(1), x.subspan(39, 1)); }));
    CHECK(refused([&] { copy_batch(r.other, {{y.first(37), x.first(37)}}); }));
    CHECK(refused([&] { copy(r.other, y.first(4), rows.box({7, 0}, {2, 2})); }));

    fill(r.stream, x.first(36), 9);
    fill(r.stream, x.subspan(40), 9);
    copy(r.stream, y.first(12), rows.box({0, 0}, {4, 3}));
    copy(r.stream, y.first(12), rows.box({8, 0}, {4, 3}));
    copy(r.stream, moving.first(1), r.out);
    (void)capture(r.other, [&] { fill(r.other, x, 9); });

    gate.open();
    test::finish(loop, lazy);
    test::finish(loop, second);
    CHECK(host == ints(4, 3));
    CHECK(again == host);
    CHECK_NOTHROW(fill(r.stream, x, 9));
}

DRIVER_TEST("a transfer fails if its registered view ends before it runs") {
    const lifetime_rig r;
    ints samples(100'000, 1);
    task<> sending = [&] {
        registered_memory view{r.gpu, std::span{samples}};
        return io::upload(r.stream, ints(samples.size(), 2), view);
    }();
    CHECK(mentions(error_from([&] { sync_wait(std::move(sending)); }), "registration has ended"));
    CHECK(samples.back() == 1);
}

}  // namespace transfer_keeping_test
}  // namespace
