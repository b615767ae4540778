// The rules of tensor maps, and what the bulk copy engine does with them.
#include <cudrive/jit.hpp>
#include <cudrive/texture.hpp>

#include "memory/boxes.hpp"
#include "programs/example.hpp"
#include "support/rig.hpp"
#include "support/simulator.hpp"
#include "support/test.hpp"

#include <array>
#include <cmath>
#include <cstdint>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

namespace {
namespace tensor_map_test {

using namespace cudrive;
using test::listed;
using test::refuses;
using sizes = std::vector<std::size_t>;

template <class Ours, class Theirs>
constexpr bool same(Ours ours, Theirs theirs) {
    return static_cast<int>(ours) == static_cast<int>(theirs);
}

static_assert(detail::parameter_size<tensor_map> == sizeof(CUtensorMap) &&
              std::is_trivially_copyable_v<tensor_map>);
static_assert(same(tensor_type::float16, CU_TENSOR_MAP_DATA_TYPE_FLOAT16));
static_assert(same(tensor_type::bfloat16, CU_TENSOR_MAP_DATA_TYPE_BFLOAT16));
static_assert(same(tensor_type::tfloat32_ftz, CU_TENSOR_MAP_DATA_TYPE_TFLOAT32_FTZ));
static_assert(same(tensor_interleave::bytes_32, CU_TENSOR_MAP_INTERLEAVE_32B));
static_assert(same(tensor_swizzle::bytes_128, CU_TENSOR_MAP_SWIZZLE_128B));
static_assert(same(tensor_l2_fetch::bytes_256, CU_TENSOR_MAP_L2_PROMOTION_L2_256B));
#if CUDA_VERSION >= 12080
static_assert(same(tensor_type::uint4, CU_TENSOR_MAP_DATA_TYPE_16U4_ALIGN8B));
static_assert(same(tensor_type::uint6_padded, CU_TENSOR_MAP_DATA_TYPE_16U6_ALIGN16B));
static_assert(same(tensor_swizzle::bytes_128_atom_32, CU_TENSOR_MAP_SWIZZLE_128B_ATOM_32B));
static_assert(same(tensor_swizzle::bytes_128_atom_64, CU_TENSOR_MAP_SWIZZLE_128B_ATOM_64B));
#endif
static_assert(detail::tensor_type_of(detail::number_of<int>()) == tensor_type::int32);
static_assert(detail::tensor_type_of(detail::number_of<short>()) == tensor_type::uint16);
static_assert(detail::tensor_type_of(detail::number_of<double>()) == tensor_type::float64);

/// Actions that make maps over 4096 floats, from some offset on.
struct maker {
    auto tiled(const tensor_layout& layout, const sizes& box,
               const tensor_map_options& options = {}, std::size_t offset = 0) const {
        return [=, this] {
            (void)tensor_map::tiled(gpu, memory.subspan(offset), layout, box, options);
        };
    }

    auto im2col(const tensor_layout& layout, const im2col_window& window,
                const tensor_map_options& options = {}) const {
        return [=, this] { (void)tensor_map::im2col(gpu, memory.span(), layout, window, options); };
    }

    device gpu{0};
    device_buffer<float> memory{stream{gpu}, 4096};
};

SIM_TEST("a tensor map names the broken rule of a layout") {
    const maker m;
    const std::size_t two_32 = std::size_t{1} << 32U;
    CHECK(refuses("1 to 5 dimensions, not 0", m.tiled({}, {})));
    CHECK(refuses("1 to 5 dimensions, not 6", m.tiled({sizes(6, 4)}, sizes(6, 4))));
    CHECK(refuses("sizes[1] is 0, not from 1 to 2147483648", m.tiled({{4, 0}}, {4, 1})));
    CHECK(refuses("sizes[0] is 2147483649", m.tiled({{(two_32 / 2) + 1}}, {4})));
    CHECK(refuses("multiple of 16 bytes, and is 8 past", m.tiled({{4}}, {4}, {}, 2)));
    CHECK(refuses("strides has 2 entries, and 2 dimensions need 1",
                  m.tiled({{4, 4}, {16, 64}}, {4, 1})));
    CHECK(refuses("strides[0] is 20 bytes with no padding, which is not a multiple of 16",
                  m.tiled({{5, 2}}, {4, 1})));
    CHECK(refuses("is 1099511627776 bytes, which is not below 2^40",
                  m.tiled({{4, 1}, {two_32 << 8U}}, {4, 1})));
    CHECK(refuses("strides[0] is 16 bytes, which is less than the 32",
                  m.tiled({{8, 2}, {16}}, {4, 1})));
    CHECK(refuses("strides[1] is 32 bytes, which is less than the 48",
                  m.tiled({{4, 3, 2}, {16, 32}}, {4, 1, 1})));
    CHECK(refuses("over 16400 bytes, and the memory has 16384", m.tiled({{4, 1025}}, {4, 1})));
    CHECK(refuses("overflows", m.tiled({{4, two_32 / 2}, {two_32 << 7U}}, {4, 1})));
    const device_buffer<std::array<float, 4>> vectors{stream{m.gpu}, 4};
    CHECK(refuses("no tensor_type",
                  [&] { (void)tensor_map::tiled(m.gpu, vectors.span(), {{4}}, {4}); }));
    CHECK(test::sim().calls("cuTensorMapEncodeTiled") == 0);
}

SIM_TEST("on Blackwell, a map of little memory does not let the engine reach past that") {
    const auto reaches_far = [](int capability, std::size_t floats) {
        test::reset_sim({.compute_capability = capability});
        const device gpu{0};
        device_buffer<float> memory{stream{gpu}, floats};
        const auto map = tensor_map::tiled(gpu, memory.span(), {{4, 4}, {64}}, {4, 1}).native();
        return (map.opaque[1] >> 21U & 1U) != 0;
    };
    CHECK(!reaches_far(100, 32767));
    CHECK(!reaches_far(120, 64));
    CHECK(reaches_far(100, 32768));
    CHECK(reaches_far(90, 64));
}

SIM_TEST("a tensor map names the broken rule of a box or an option") {
    using enum tensor_swizzle;
    const maker m;
    const tensor_layout square{{64, 64}};
    CHECK(refuses("box has 1 entries, and 2 dimensions need 2", m.tiled(square, {4})));
    CHECK(refuses("box[1] is 0, not from 1 to 256", m.tiled(square, {4, 0})));
    CHECK(refuses("box[0] is 260", m.tiled(square, {260, 1})));
    CHECK(refuses("box[0] is 6 elements of 32 bits, which is not a multiple of 16 bytes",
                  m.tiled(square, {6, 1})));
    CHECK(refuses("swizzle's 32 bytes", m.tiled(square, {12, 1}, {.swizzle = bytes_32})));
    CHECK(refuses("swizzle's 64 bytes", m.tiled(square, {20, 1}, {.swizzle = bytes_64})));
    CHECK(refuses("swizzle's 128 bytes", m.tiled(square, {36, 1}, {.swizzle = bytes_128})));
    CHECK(refuses("swizzle's 128 bytes", m.tiled(square, {36, 1}, {.swizzle = bytes_128_atom_64})));
    CHECK(refuses("steps has 1 entries", m.tiled(square, {4, 1}, {.steps = {1}})));
    CHECK(refuses("steps[1] is 9, not from 1 to 8", m.tiled(square, {4, 1}, {.steps = {1, 9}})));
    CHECK(refuses("steps[1] is 0", m.tiled(square, {4, 1}, {.steps = {1, 0}})));
    CHECK(refuses("steps[0] is 2", m.tiled(square, {4, 1}, {.steps = {2, 1}})));
    CHECK(refuses("nan_fill needs a floating-point type",
                  m.tiled({.sizes = {4}, .type = tensor_type::int32}, {4}, {.nan_fill = true})));
    CHECK(refuses("atoms need sm_100 or later, and the device is sm_90",
                  m.tiled(square, {32, 1}, {.swizzle = bytes_128_atom_32})));
}

SIM_TEST("a tensor map names the broken rule of interleaving or of a packed type") {
    using enum tensor_type;
    const maker m;
    const sizes box{128, 1, 1};
    const auto groups = [](sizes all) {
        return tensor_layout{.sizes = std::move(all), .interleave = tensor_interleave::bytes_32};
    };
    CHECK(refuses("interleaving needs 3 to 5 dimensions, not 2", m.tiled(groups({8, 2}), {8, 1})));
    CHECK(refuses("multiple of 32 bytes, and is 16 past", m.tiled(groups({8, 2, 2}), box, {}, 4)));
    CHECK(refuses("not a multiple of 32", m.tiled(groups({4, 2, 2}), box)));
    CHECK(refuses("needs the swizzle bytes_32", m.tiled(groups({8, 2, 2}), box)));

    const auto packed = [](tensor_type type, std::size_t width = 128, sizes strides = {}) {
        return tensor_layout{{width, 2, 1}, std::move(strides), type};
    };
    tensor_layout grouped = packed(uint6_padded);
    grouped.interleave = tensor_interleave::bytes_16;
    CHECK(refuses("is 33, and this packed type needs a multiple of 2",
                  m.tiled(packed(uint4, 33), box)));
    CHECK(refuses("needs a multiple of 128", m.tiled(packed(uint4_padded, 64), box)));
    CHECK(
        refuses("multiple of 32 bytes, and is 16 past", m.tiled(packed(uint6_padded), box, {}, 4)));
    CHECK(refuses("not a multiple of 32", m.tiled(packed(uint4_padded, 128, {80, 160}), box)));
    CHECK(refuses("box[0] is 64, and a padded type needs 128",
                  m.tiled(packed(uint4_padded), {64, 1, 1})));
    CHECK(refuses("cannot be interleaved", m.tiled(grouped, box)));
    CHECK(refuses("takes only the swizzles",
                  m.tiled(packed(uint6_padded), box, {.swizzle = tensor_swizzle::bytes_64})));
    CHECK(refuses(
        "takes only the swizzles",
        m.tiled(packed(uint4_padded), box, {.swizzle = tensor_swizzle::bytes_128_atom_64})));
    CHECK(refuses("nan_fill", m.tiled(packed(uint4), box, {.nan_fill = true})));
    CHECK(refuses("4 and 6 bits need sm_100", m.tiled(packed(uint6_padded), box)));
}

SIM_TEST("a tensor map names the broken rule of an im2col window") {
    const maker m;
    const tensor_layout line{{16, 3, 1}};
    CHECK(refuses("3 to 5 dimensions, not 2", m.im2col({{4, 4}}, {{}, {}, 4, 4})));
    CHECK(refuses("lower has 0 entries", m.im2col(line, {{}, {0}, 4, 4})));
    CHECK(refuses("upper has 2 entries", m.im2col(line, {{0}, {0, 0}, 4, 4})));
    CHECK(refuses("upper[0] is 32768, not from -32768 to 32767",
                  m.im2col(line, {{0}, {32768}, 4, 4})));
    CHECK(refuses("lower[1] is -129, not from -128 to 127",
                  m.im2col({sizes(4, 4)}, {{0, -129}, {0, 0}, 4, 4})));
    CHECK(refuses("upper[2] is 16, not from -16 to 15",
                  m.im2col({sizes(5, 4)}, {{0, 0, 0}, {0, 0, 16}, 4, 4})));
    CHECK(refuses("leave nothing of a size of 3", m.im2col(line, {{1}, {-2}, 4, 4})));
    CHECK(refuses("channels is 257", m.im2col(line, {{0}, {0}, 257, 4})));
    CHECK(refuses("pixels is 1025", m.im2col(line, {{0}, {0}, 4, 1025})));
    CHECK(refuses("channels is 16 elements of 32 bits, which is more than the swizzle's 32",
                  m.im2col(line, {{0}, {0}, 16, 4}, {.swizzle = tensor_swizzle::bytes_32})));
}

SIM_TEST("a tensor map says which GPU it needs") {
    test::reset_sim({.compute_capability = 86});
    CHECK(refuses("tensor maps need sm_90 or later, and the device is sm_86",
                  maker{}.tiled({{4}}, {4})));
}

bool lacks_engine() {
    const bool lacks = device{0}.arch() < arch{9, 0};
    if (lacks) test::skip("the bulk copy engine needs sm_90");
    return lacks;
}

DRIVER_TEST("the driver takes tensor maps at the edges of the rules") {
    if (lacks_engine()) return;
    const maker m;
    CHECK_NOTHROW(m.tiled({{4092}}, {256}, {}, 4)());
    CHECK_NOTHROW(m.tiled({sizes(5, 4)}, sizes(5, 4), {.steps = {1, 8, 1, 1, 1}})());
    CHECK_NOTHROW(m.tiled({{64, 64}}, {32, 256}, {.swizzle = tensor_swizzle::bytes_128})());
    CHECK_NOTHROW(m.tiled({.sizes = {8, 2, 2}, .interleave = tensor_interleave::bytes_32},
                          {8, 2, 1}, {.swizzle = tensor_swizzle::bytes_32})());
    CHECK_NOTHROW(m.im2col({sizes(4, 4)}, {{-128, 0}, {0, 127}, 4, 1024})());
}

constexpr std::string_view source = R"(
struct alignas(128) Map { char bytes[128]; };
// Loads `count` floats from coordinate (x, y): a tile, or pixels if `gather` is set.
extern "C" __global__ void load(const __grid_constant__ Map map, bool gather, int x, int y,
                                unsigned count, float* out) {
    __shared__ alignas(1024) float tile[256];
    __shared__ unsigned long long barrier;
    const unsigned to = __cvta_generic_to_shared(tile), bar = __cvta_generic_to_shared(&barrier);
    asm volatile("mbarrier.init.shared::cta.b64 [%0], 1; fence.proxy.async;"
                 "mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;"
                 :: "r"(bar), "r"(4 * count) : "memory");
    if (gather) {
        asm volatile("cp.async.bulk.tensor.4d.shared::cluster.global.im2col"
                     ".mbarrier::complete_tx::bytes [%0], [%1, {%5, %3, %4, %5}], [%2], {%6, %6};"
                     :: "r"(to), "l"(&map), "r"(bar), "r"(x), "r"(y), "r"(0), "h"(short(0)) : "memory");
    } else {
        asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global"
                     ".mbarrier::complete_tx::bytes [%0], [%1, {%3, %4}], [%2];"
                     :: "r"(to), "l"(&map), "r"(bar), "r"(x), "r"(y) : "memory");
    }
    unsigned done = 0;
    for (const auto start = clock64(); !done && clock64() - start < 2000000000;) {
        asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], 0;"
                     "selp.u32 %0, 1, 0, p; }" : "=r"(done) : "r"(bar) : "memory");
    }
    for (unsigned i = 0; i < count; ++i) out[i] = done ? tile[i] : -2;
})";

/// Loads from memory that holds 0, 1, 2 and so on.
struct loader : test::rig {
    loader() { copy_blocking(stream, test::counting<float>(memory.size()), memory); }

    /// The first float of each 16 bytes, with -1 for a NaN. All are -2 if the copy never ended.
    std::string pieces(const tensor_map& map, bool gather, int x, int y, unsigned count) const {
        device_buffer<float> out{stream, count};
        launch(stream, load, {}, map, gather, x, y, count, out);
        const std::vector<float> all = test::contents(stream, out);
        std::vector<int> firsts;
        for (unsigned i = 0; i < count; i += 4) {
            firsts.push_back(std::isnan(all[i]) ? -1 : static_cast<int>(all[i]));
        }
        return listed(firsts);
    }

    kernel<void(tensor_map, bool, int, int, unsigned, float*)> load{
        library{gpu, jit::compile(gpu.arch(), source)}, "load"};
    device_buffer<float> memory{stream, 256};
};

GPU_TEST("tiles follow the strides, steps and fill of their map") {
    if (lacks_engine()) return;
    const loader l;
    const auto map = [&](const sizes& box, const tensor_map_options& options = {}) {
        return tensor_map::tiled(l.gpu, l.memory.span(), {{12, 8}, {80}}, box, options);
    };
    CHECK(l.pieces(map({8, 2}), false, 4, 1, 16) == "24 28 44 48");
    CHECK(l.pieces(map({8, 2}), false, 8, 7, 16) == "148 0 0 0");
    CHECK(l.pieces(map({8, 2}, {.nan_fill = true}), false, 8, 7, 16) == "148 -1 -1 -1");
    CHECK(l.pieces(map({4, 6}, {.steps = {1, 2}}), false, 0, 1, 12) == "20 60 100");
}

GPU_TEST("a swizzled tile has its pieces shuffled") {
    if (lacks_engine()) return;
    const loader l;
    const auto map = tensor_map::tiled(l.gpu, l.memory.span(), {{32, 8}}, {32, 2},
                                       {.swizzle = tensor_swizzle::bytes_128});
    CHECK(l.pieces(map, false, 0, 0, 64) == "0 4 8 12 16 20 24 28 36 32 44 40 52 48 60 56");
}

GPU_TEST("an im2col map gathers pixels from between its corners") {
    if (lacks_engine()) return;
    const loader l;
    const auto map =
        tensor_map::im2col(l.gpu, l.memory.subspan(4), {{4, 3, 2, 1}},
                           {.lower = {-1, 0}, .upper = {0, 0}, .channels = 4, .pixels = 8});
    CHECK(l.pieces(map, true, -1, 0, 32) == "0 4 8 12 0 16 20 24");
}

GPU_TEST("examples: tensor_map transposes a matrix") {
    if (lacks_engine()) return;
    if (!test::built("EXAMPLE_TENSOR_MAP")) return;
    CHECK(test::output_of({test::setting("EXAMPLE_TENSOR_MAP")}) == "0 of 701000 elements wrong\n");
}

}  // namespace tensor_map_test
}  // namespace
