// Spans, textures, tensor maps and lists, and the memory behind them.
#include <cudrive/graph.hpp>
#include <cudrive/memory.hpp>
#include <cudrive/texture.hpp>

#include "lifetime/lifetime_rig.hpp"
#include "support/simulator.hpp"
#include "support/test.hpp"

#include <array>
#include <atomic>
#include <bit>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <thread>
#include <type_traits>
#include <vector>

namespace {
namespace view_test {

using namespace cudrive;
using test::error_from;
using test::lifetime_rig;
using test::mentions;

static_assert(std::is_trivially_copyable_v<device_span<int>> &&
              std::is_trivially_copyable_v<pitched_span<int>> &&
              std::is_trivially_copyable_v<tensor_map>);

DRIVER_TEST("views: work on another stream that is given one keeps the buffer") {
    lifetime_rig r;
    device_buffer<int> x = r.filled(1);
    const test::gate gate{r.other, r.run};
    SUBCASE("a subspan") {
        r.read(r.other, x.first(2).subspan(1));
    }
    SUBCASE("a span that has gained const, in a copy") {
        copy(r.other, device_span<const int>{x.first(1)}, r.out);
    }
    SUBCASE("a box of a pitched span") {
        copy(r.other, pitched_span{x.span(), {4, 4}}.box({1, 1}, {1, 1}), r.out);
    }
    SUBCASE("an untyped launch") {
        launch(r.other, r.run.add.untyped(), {}, x.first(1), r.out, 0, 1U);
    }
    SUBCASE("a batch of copies") {
        copy_batch(r.other, {{x.first(1), r.out}});
    }
    x = {};
    const device_buffer<int> next = r.filled(9);
    CHECK(r.pending() == 2);
    gate.open();
    CHECK(r.result() == 1);
    CHECK(r.kept() == 1);
}

DRIVER_TEST("views: memory that has no stream of its own waits for a span's") {
    lifetime_rig r;
    std::optional<growing_buffer<int>> x{std::in_place, r.gpu, growing_buffer_options{1U << 20U}};
    x->resize(4);
    launch(r.stream, r.run.dawdle, {}, 50'000'000ULL);
    fill(r.stream, x->first(1), 1);
    r.read(r.stream, x->first(1));
    x.reset();
    CHECK(r.result() == 1);
}

DRIVER_TEST("views: a library's global keeps it loaded for the work, and is refused after it") {
    lifetime_rig r;
    std::optional<test::kernels> own{std::in_place, r.gpu};
    const device_span<int> table = own->code.global<int>("table");
    launch(r.other, r.run.dawdle, {}, 50'000'000ULL);
    copy(r.other, table.subspan(2, 1), r.out);
    const executable_graph replay{capture(r.stream, [&] { r.read(r.stream, table.subspan(3)); })};
    own.reset();
    r.gpu.drain();
    CHECK(r.result() == 3);
    launch(r.stream, replay);
    CHECK(r.result() == 4);

    const device_span<int> gone = test::kernels{r.gpu}.code.global<int>("table");
    CHECK(mentions(error_from([&] { r.read(r.stream, gone); }), "dropped"));
}

DRIVER_TEST("views: one of a dropped buffer is refused, though another has its address") {
    lifetime_rig r;
    const device_span<int> gone = [&] {
        device_buffer<int> x = r.filled(1);
        return x.span();
    }();
    const device_buffer<int> next = r.filled(9);
    const graph built{r.gpu};
    const auto refused = [](const std::function<void()>& action) {
        const error e = error_from(action);
        return e.code() == std::errc::bad_address && mentions(e, "has been dropped") &&
               mentions(e, "view_test.cpp");
    };
    CHECK(refused([&] { launch(r.stream, r.run.add, {}, gone, r.out, 0, 1U); }));
    CHECK(refused([&] { fill(r.stream, gone, 0); }));
    CHECK(refused([&] { copy(r.stream, gone.first(1), r.out); }));
    CHECK(refused([&] { copy(r.stream, pitched_span{gone, {1, 1}}, r.out); }));
    CHECK(refused([&] { fill(stream::borrow(r.gpu, CU_STREAM_PER_THREAD), gone, 0); }));
    CHECK(refused([&] { (void)capture(r.stream, [&] { fill(r.stream, gone, 0); }); }));
    CHECK(refused([&] { built.add_fill({}, gone, 0); }));
    CHECK(refused([&] { (void)kernel_argument{gone}; }));
    CHECK(refused([&] { (void)copy_item{gone.first(1), r.out}; }));
    CHECK(refused([&] { (void)texture{r.gpu, gone}; }));
    CHECK(built.nodes().empty());
    CHECK(test::contents(r.stream, next).front() == 9);
}

DRIVER_TEST("views: a span works on the per-thread stream, and one of a bare pointer anywhere") {
    lifetime_rig r;
    device_buffer<int> x = r.filled(1);
    const stream own = stream::borrow(r.gpu, CU_STREAM_PER_THREAD);
    fill(own, x.span(), 2);
    own.synchronize();
    r.read(r.other, device_span<int>{x.data(), 1});
    CHECK(r.result() == 2);
    x = {};
    CHECK(r.pending() == 0);  // no other stream was noted, so it went in stream order
}

DRIVER_TEST("views: a texture keeps its buffer, and using it uses that") {
    lifetime_rig r;
    device_buffer<int> x = r.filled(1);
    std::optional<texture> over{std::in_place, r.gpu, x.span()};
    x = {};
    CHECK(r.kept() == 1);
    const test::gate gate{r.other, r.run};
    over->used_on(r.other);
    over.reset();
    CHECK(r.pending() == 1);
    gate.open();
    CHECK(r.kept() == 0);
}

SIM_TEST("views: a tensor map counts as a use, and a kernel gets only its 128 bytes") {
    using words = std::array<std::uint64_t, 16>;
    words seen{};
    test::sim().kernel("take", [&](sim::grid, words map) { seen = map; });
    lifetime_rig r;
    const kernel<void(tensor_map)> take{r.run.code, "take"};
    device_buffer<int> x = r.filled(1);
    const tensor_map map = tensor_map::tiled(r.gpu, x.span(), {{32, 32}}, {4, 4});
    const test::gate gate{r.other, r.run};
    SUBCASE("typed") {
        launch(r.other, take, {}, map);
    }
    SUBCASE("untyped") {
        launch(r.other, take.untyped(), {}, map);
    }
    x = {};
    CHECK(r.pending() == 1);
    CHECK(mentions(error_from([&] { launch(r.other, take, {}, map); }), "dropped"));
    gate.open();
    CHECK(r.kept() == 0);
    CHECK(seen == std::bit_cast<words>(map.native()));
}

SIM_TEST("views: a kernel whose parameter is a span gets its pointer and its size") {
    struct twin {
        int* first;
        std::size_t count;
    };
    test::sim().kernel("measure",
                       [](sim::grid, twin all) { *all.first = static_cast<int>(all.count); });
    const lifetime_rig r;
    device_buffer<int> x = r.filled(1);
    launch(r.stream, kernel<void(device_span<int>)>{r.run.code, "measure"}, {}, x.first(7));
    CHECK(test::contents(r.stream, x).front() == 7);
}

DRIVER_TEST("lists: they own their values and their memory") {
    lifetime_rig r;
    pinned_buffer<double> sum{r.stream, 1};
    test::wide big{{1, 2, 3}, 4};
    const std::vector<kernel_argument> values{
        char{0}, big,
        kernel_argument::from_bytes(
            std::as_bytes(std::span<double* const>{std::array{sum.data()}}))};
    big.values[0] = 1000;
    launch(r.stream, r.run.mix.untyped(), {}, values);

    std::vector<device_buffer<int>> moving;
    std::vector<kernel_argument> args;
    std::vector<copy_item> items;
    pinned_buffer<int> copies{r.stream, 8};
    for (std::size_t i = 0; i < copies.size(); ++i) {
        moving.push_back(r.filled(static_cast<int>(i) + 1));
        items.emplace_back(moving.back().first(1), copies.subspan(i, 1));
        if (i == 0) args = {moving.back(), r.out, 0, 1U};
    }
    moving.clear();
    const device_buffer<int> next = r.filled(99);
    launch(r.other, r.run.add.untyped(), {}, args);
    copy_batch(r.other, items);
    CHECK(r.result() == 1);
    CHECK(sum[0] == 10);
    CHECK(std::vector(copies.begin(), copies.end()) == std::vector{1, 2, 3, 4, 5, 6, 7, 8});
    args.clear();
    items.clear();
    CHECK(r.kept() == 1);
}

SIM_TEST("views: a launch with subspans allocates nothing, and is one call to the driver") {
    lifetime_rig r;
    device_buffer<int> x = r.filled(1);
    const auto calls = test::sim().calls();
    const std::size_t before = test::allocations();
    launch(r.stream, r.run.add, {}, x.first(1), x.subspan(1), 1, 1U);
    launch(r.stream, r.run.mix.untyped(), {}, char{}, test::wide{},
           reinterpret_cast<double*>(x.data()));
    const std::size_t made = test::allocations() - before;
    CHECK(made == 0);
    CHECK(test::sim().calls() == calls + 2);
}

DRIVER_TEST("views: a buffer is dropped while threads launch with its span") {
    const lifetime_rig r;
    for (int round = 0; round < 50; ++round) {
        device_buffer<int> x = r.filled(round);
        const device_span<const int> view = x.span();
        std::atomic<int> running{0};
        const auto until_refused = [&](const stream& on) {
            pinned_buffer<int> seen{on, 1};
            bool first = true;
            try {
                for (;; first = false) {
                    launch(on, r.run.add, {}, view, seen, 0, 1U);
                    if (first) ++running;
                    on.synchronize();
                    CHECK(seen[0] == round);
                }
            } catch (const error& e) {
                CHECK(e.code() == std::errc::bad_address);
            }
        };
        const std::jthread at_home{until_refused, r.stream};
        const std::jthread elsewhere{until_refused, r.other};
        while (running < 2) std::this_thread::yield();
        x = {};
        x = r.filled(-1);
    }
}

}  // namespace view_test
}  // namespace
