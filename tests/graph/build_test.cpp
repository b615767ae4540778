#include <cudrive/graph.hpp>

#include "graph/graph_rig.hpp"
#include "support/simulator.hpp"
#include "support/test.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace {
namespace build_test {

using namespace cudrive;
using test::error_from;
using test::mentions;

DRIVER_TEST("graph: every kind of node runs, in the order of its edges") {
    test::graph_rig r;
    pinned_buffer<int> seen{r.stream, 4};
    std::atomic<int> on_host{0};
    const event done{r.gpu};

    const graph built{r.gpu};
    const auto scratch = built.add_allocate<int>({}, 4);
    const auto filled = built.add_fill(scratch, scratch.span(), 40);
    const auto waited = built.add_wait({}, r.other.record());
    const auto added = built.add_kernel({filled, waited, filled}, r.run.add, {.block = 4},
                                        scratch.span(), r.x, 1, 4U);
    const auto child = built.add_child(added, capture(r.stream, [&] { r.add(r.stream, 1); }));
    const auto host = built.add_host({}, [&] { on_host = seen[3]; });
    built.add_edge(built.add_copy(child, r.x, seen), host);
    const std::vector<graph_node> ends{host, built.add_free(added, scratch)};
    built.add_record(built.add_empty(ends), done);

    using kind = node_kind;
    CHECK(test::kinds_in(built) == std::vector{kind::kernel, kind::copy, kind::fill, kind::host,
                                               kind::child, kind::empty, kind::wait, kind::record,
                                               kind::allocate, kind::free});
    launch(r.stream, executable_graph{built});
    done.synchronize();
    CHECK(on_host == 42);
    r.stream.synchronize();
}

DRIVER_TEST("graph: a wait node holds the launch until its event") {
    test::graph_rig r;
    const event ready{r.gpu};
    const graph built{r.gpu};
    built.add_fill(built.add_wait({}, ready), r.x, 8);
    const executable_graph replay{built};
    CHECK(replay == executable_graph{replay});
    CHECK(replay != executable_graph{built});
    replay.upload(r.stream);
    r.stream.synchronize();

    const test::gate held{r.other, r.run};
    r.other.record(ready);
    launch(r.stream, replay);
    CHECK(!r.stream.query());
    held.open();
    CHECK(test::contents(r.stream, r.x).back() == 8);
}

DRIVER_TEST("graph: fills of one, two, four and eight bytes, and of nothing") {
    const test::rig r;
    device_buffer<std::uint8_t> bytes{r.stream, 3};
    device_buffer<std::uint16_t> halves{r.stream, 3};
    device_buffer<double> doubles{r.stream, 3};
    const graph built{r.gpu};
    built.add_fill({}, bytes, 7);
    built.add_fill({}, halves, 0x1234);
    built.add_fill({}, doubles, 0.0);
    CHECK(built.add_fill({}, bytes.subspan(0, 0), 1).kind() == node_kind::empty);
    CHECK(mentions(error_from([&] { built.add_fill({}, doubles, 1.0); }), "capture a fill"));
    launch(r.stream, executable_graph{built});
    CHECK(test::contents(r.stream, bytes) == std::vector<std::uint8_t>(3, 7));
    CHECK(test::contents(r.stream, halves) == std::vector<std::uint16_t>(3, 0x1234));
    CHECK(test::contents(r.stream, doubles) == std::vector<double>(3, 0.0));
}

DRIVER_TEST("graph: listed nodes and edges are values that outlive the graph's own") {
    const test::rig r;
    std::optional<graph> built{std::in_place, r.gpu};
    CHECK(built->edges().empty());
    const graph_node first = built->add_empty({});
    const graph_node second = built->add_host(first, [] {});
    const std::vector<graph_edge> edges = built->edges();
    built->add_empty({first, second});
    CHECK(built->edges().size() == 3);
    built.reset();
    r.gpu.drain();
    REQUIRE(edges == std::vector{graph_edge{first, second}});
    CHECK(edges.front().to.kind() == node_kind::host);
}

DRIVER_TEST("graph: arguments, shapes and enabling change for later launches") {
    test::graph_rig r;
    const graph built{r.gpu};
    const auto typed = built.add_kernel({}, r.run.add, {.block = 4}, r.x, r.x, 1, 4U);
    const auto untyped =
        built.add_kernel(typed, r.run.add.untyped(), {.block = 4}, r.x, r.x, 0, 4U);
    const executable_graph replay{built};
    CHECK(r.after(replay) == 1);

    set_arguments(replay, typed, r.x, r.x, 10, 4U);
    const std::array<kernel_argument, 4> list{r.x, r.x, 100, 4U};
    set_arguments(replay, untyped, list);
    CHECK(r.after(replay) == 111);

    replay.set_enabled(untyped, false);
    CHECK(!replay.enabled(untyped));
    CHECK(replay.enabled(typed));
    set_launch(replay, typed, {.block = 1}, r.x, r.x, 1000, 4U);
    CHECK(r.after(replay) == 111);
    CHECK(test::contents(r.stream, r.x).front() == 1111);

    replay.set_enabled(untyped, true);
    CHECK(mentions(error_from([&] { set_arguments(replay, untyped, r.x, r.x, 1.0, 4U); }),
                   "parameter 3 has 4 bytes"));
    CHECK(r.after(replay) == 211);
}

DRIVER_TEST("graph: new arguments undo neither a new shape nor an update") {
    test::graph_rig r;
    const graph built{r.gpu};
    const auto node = built.add_kernel({}, r.run.add, {.block = 1}, r.x, r.x, 1, 4U);
    const executable_graph replay{built};
    set_launch(replay, node, {.block = 4}, r.x, r.x, 1, 4U);
    set_arguments(replay, node, r.x, r.x, 10, 4U);
    CHECK(r.after(replay) == 10);

    const graph next{r.gpu};
    next.add_kernel({}, r.run.add, {.block = 4}, r.x, r.x, 100, 4U);
    replay.update(next);
    CHECK(
        mentions(error_from([&] { set_arguments(replay, node, r.x, r.x, 1, 4U); }), "set_launch"));
    CHECK(r.after(replay) == 110);
    set_launch(replay, node, {.block = 4}, r.x, r.x, 1, 4U);
    set_arguments(replay, node, r.x, r.x, 2, 4U);
    CHECK(r.after(replay) == 112);
}

SIM_TEST("graph: a node whose options are refused is not left behind") {
    test::graph_rig r;
    const graph built{r.gpu};
    built.add_kernel({}, r.run.add, {.grid = 2, .block = 2, .cluster = 2}, r.x, r.x, 1, 4U);
    const auto uneven = [&] { built.add_kernel({}, r.run.nothing, {.grid = 3, .cluster = 2}); };
    CHECK(mentions(error_from(uneven), "do not divide the grid"));
    const auto endless = [&] { built.add_switch({}, built.make_condition(), 4'000'000'000U); };
    CHECK(mentions(error_from(endless), "at most 65536"));
    CHECK(built.nodes().size() == 1);
    CHECK(r.after(executable_graph{built}) == 1);
}

DRIVER_TEST("graph: mistakes are refused by name, and add no node") {
    test::graph_rig r;
    const graph built{r.gpu};
    const graph other{r.gpu};
    const graph_node empty = built.add_empty({});
    const graph_node foreign = other.add_fill({}, r.x, 0);
    const auto add = [&](const launch_config& config) {
        return error_from([&] { built.add_kernel({}, r.run.nothing, config); });
    };
    CHECK(mentions(add({.grid = 0}), "cannot be empty"));
    CHECK(mentions(add({.block = 2048}), "over its limit"));
    CHECK(mentions(add({.overlap_previous = true}), "capture it"));
    CHECK(mentions(add({.grid = 0}), "build_test.cpp"));
    CHECK(mentions(error_from([&] { built.add_empty(foreign); }), "another graph"));
    CHECK(mentions(error_from([&] { built.add_edge(empty, foreign); }), "another graph"));
    CHECK(mentions(error_from([&] { built.add_copy({}, r.x, r.x); }), "overlap"));
    CHECK(mentions(error_from([&] { (void)built.add_allocate<int>({}, no_limit); }), "elements"));
    CHECK(mentions(error_from([&] { (void)kernel_node{empty, r.run.add}; }), "not a kernel"));
    CHECK(mentions(error_from([&] { (void)body_of(empty); }), "that has 0"));
    CHECK(built.nodes().size() == 1);

    const executable_graph replay{built};
    CHECK(mentions(error_from([&] { replay.set_enabled(empty, false); }), "only kernel"));
    CHECK(mentions(error_from([&] { replay.set_enabled(foreign, false); }), "not of the graph"));
    const graph part = body_of(built.add_child({}, other));
    CHECK(mentions(error_from([&] { (void)executable_graph{part}; }), "body of a node"));
}

DRIVER_TEST("graph: a node keeps its kernel, also inside a child") {
    test::graph_rig r;
    std::optional<test::kernels> own{std::in_place, r.gpu};
    const auto library_state = detail::weak_ref{detail::access::state(own->code).get()};
    std::optional<graph> built{std::in_place, r.gpu};
    body_of(built->add_child({}, graph{r.gpu}))
        .add_kernel({}, own->add, {.block = 4}, r.x, r.x, 6, 4U);
    own.reset();
    r.gpu.drain();
    REQUIRE(static_cast<bool>(library_state.lock()));
    CHECK(r.after(executable_graph{*built}) == 6);
    built.reset();
    CHECK(r.released([&] { return !library_state.lock(); }));
}

DRIVER_TEST("graph: a borrowed graph and library can be used, and stay their owner's") {
    test::graph_rig r;
    const graph owned{r.gpu};
    {
        const decltype(r.run.add) add{library::borrow(r.gpu, r.run.code.native()), "add"};
        graph::borrow(r.gpu, owned.native()).add_kernel({}, add, {.block = 4}, r.x, r.x, 2, 4U);
    }
    (void)library::borrow(r.gpu, r.run.code.native());
    r.gpu.drain();
    r.add(r.stream, 1);
    CHECK(r.after(executable_graph{owned}) == 3);
    CHECK(mentions(error_from([&] { (void)graph::borrow(r.gpu, nullptr); }), "null"));
    CHECK(mentions(error_from([&] { (void)library::borrow(r.gpu, nullptr); }), "null"));
}

GPU_TEST("graph: kernel nodes take launch options, and kernels of another context") {
    test::graph_rig r;
    if (r.gpu.arch().major_version() < 9) return test::skip("it needs sm_90");
    const graph built{r.gpu};
    const auto clustered = built.add_kernel(
        {}, r.run.add, {.grid = 2, .block = 2, .cluster = 2, .priority = -1}, r.x, r.x, 1, 4U);
    built.add_kernel(clustered, r.run.add, {.block = 4, .cooperative = true}, r.x, r.x, 1, 4U);
    CUkernelNodeAttrValue value{};
    CHECK(api::cuGraphKernelNodeGetAttribute(clustered.native(),
                                             CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, &value) == 0);
    CHECK(value.clusterDim.x == 2);
    CHECK(r.after(executable_graph{built}) == 2);

    const test::foreign_context foreign{r.gpu};
    const stream there{foreign.borrowed()};
    pinned_buffer<int> cell{there, 1};
    cell[0] = 0;
    const graph elsewhere{foreign.borrowed()};
    const auto node = elsewhere.add_kernel({}, r.run.add, {}, cell, cell, 1, 1U);
    const executable_graph replay{elsewhere};
    set_arguments(replay, node, cell, cell, 5, 1U);
    launch(there, replay);
    there.synchronize();
    CHECK(cell[0] == 5);
}

DRIVER_TEST("graphviz: it shows kernels, edges and bodies, and a label stays text") {
    test::graph_rig r;
    const graph built{r.gpu};
    const auto first = built.add_kernel({}, r.run.nothing, {.grid = {2, 3}});
    first.set_label("a\"] n9 [x=\\N &lt; \xC3\xA9\nend\\");
    built.add_child(first, capture(r.stream, [&] { fill(r.stream, r.x, 0); }));
    CHECK(to_graphviz(built) == R"(digraph {
node [shape=box]
n0 [label="a\"] n9 [x=\\N &amp;lt; )"
                                "\xC3\xA9"
                                R"(\nend\\\nkernel nothing\ngrid 2x3x1, block 1x1x1"]
n1 [label="child"]
subgraph cluster_n1_0 {
n1_0 [shape=plain label="body 0"]
n2 [label="fill"]
}
n1 -> n1_0 [style=dashed]
n0 -> n1
}
)");
}

TEST_CASE("graphviz: a long label is written in pieces, with no escape cut in two") {
    const std::string text = detail::dot_string(std::string(5000, '"'));
    CHECK(std::ranges::count(text, '+') == 2);
    CHECK(mentions(text, R"(\"" + "\")"));
}

int graph_job() {
    test::graph_rig r;
    const graph built{r.gpu};
    const auto child =
        built.add_child({}, capture(r.stream, [&] {
                            r.add(r.stream, 1);
                            host_call(r.stream, [owned = std::make_unique<int>()] {});
                        }));
    const auto node = built.add_kernel(child, r.run.add, {.block = 4}, r.x, r.x, 0, 4U);
    const executable_graph replay{built};
    set_arguments(replay, node, r.x, r.x, 2, 4U);
    return r.after(replay);
}

SIM_TEST("graph: whichever step fails, it throws or is right, and leaks nothing unreported") {
    test::fail_each_call([] { return graph_job() == 3; });
    test::fail_each_allocation([] { return graph_job() == 3; });
}

}  // namespace build_test
}  // namespace
