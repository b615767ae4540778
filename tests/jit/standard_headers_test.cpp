// Sources that begin as people's do.
#include <cudrive/jit/compile.hpp>

#include "jit/workspace.hpp"
#include "support/test.hpp"

#include <string>

namespace {
namespace standard_headers_test {

using namespace cudrive;
using test::error_from;
using test::mentions;

std::string log_of(const std::string& source, jit::compile_options how = {}) {
    how.output = jit::format::ptx;
    return jit::compile({9, 0}, source, how).log();
}

const std::string c_includes = R"(
#include <assert.h>
#include <cuda.h>
#include <float.h>
#include <limits.h>
#include <math.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <cassert>
#include <cfloat>
#include <cinttypes>
#include <climits>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <iostream>
#include <vector>
using namespace std;
)";

const std::string c_uses = R"(
struct block { uint16_t scale; std::int8_t values[32]; };
static_assert(offsetof(block, values) == 2 && sizeof(std::uintptr_t) == 8 && sizeof(CUtensorMap) == 128);
static_assert(FLT_EPSILON == 1.0F / 8388608 && FLT_MAX > 3.4e38F && DBL_MIN > 0 && INT_MAX == INT32_MAX);
#if CUDA_VERSION >= 13000
static_assert(-INFINITY < -FLT_MAX && NAN != NAN && HUGE_VAL > DBL_MAX && SIZE_MAX > 0);
#endif
__global__ void gelu(float* x, std::size_t n, block* out) {
    assert(n > 0 && x != NULL);
    *x = 0.5F * *x * (1 + std::tanh(std::sqrt(2 / M_PI) * std::pow(*x, 3.0F))) + sqrt(2) + fabs(*x) + std::expf(*x);
    if (std::isnan(*x) || isinf(*x)) std::printf("%d", std::abs(-1));
    x[1] = fmaxf(-INFINITY, x[1]) + pow(*x, 2.0) + pow(2, n) + pow(*x, *x) + std::fmax(*x, 0);
    static_assert(sizeof(std::pow(*x, 2)) == 8 && sizeof(std::pow(*x, 2.0F)) == 4);
    printf("%" PRId64, int64_t{1});
    std::memcpy(out, x, sizeof *x);
})";

const std::string cpp_includes = R"(
#include <algorithm>
#include <array>
#include <complex>
#include <functional>
#include <initializer_list>
#include <limits>
#include <tuple>
#include <type_traits>
#include <utility>
)";

const std::string cpp_uses = R"(
template <class T, std::enable_if_t<std::is_floating_point_v<T>, int> = 0>
__device__ std::pair<T, T> range_of(const std::array<T, 4>& all) {
    T low = std::numeric_limits<T>::max();
    for (const T each : all) low = std::min(low, std::clamp(each, T{-1}, T{1}));
    return {std::move(low), std::max({all[0], all[1]})};
}
__global__ void mix(std::array<float, 4> all, std::complex<float>* out) {
    auto [low, high] = range_of(all);
    std::swap(low, high);
    *out = std::conj(*out) * std::plus<float>{}(low, std::get<0>(std::make_tuple(high, 1)));
    static_assert(std::tuple_size<std::tuple<int>>::value == 1);
    *out += std::exp(*out) + sqrt(*out) * std::abs(*out) + max(move(low), high);
})";

const std::string nvidia_includes = R"(
#include <cooperative_groups.h>
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#if __CUDACC_VER_MAJOR__ > 12
#include <cub/block/block_reduce.cuh>
#endif
)";

TEST_CASE("jit: the standard headers of C compile, with their global names and those in std") {
    CHECK(log_of(c_includes + c_uses) == "");
}

TEST_CASE("jit: those of C++ do, before NVIDIA's own headers and after them") {
    CHECK(log_of(c_includes + cpp_includes + nvidia_includes + c_uses + cpp_uses) == "");
    CHECK(log_of(nvidia_includes + cpp_includes + c_includes + c_uses + cpp_uses) == "");
}

TEST_CASE("jit: a header of the user's wins over a standard one, and the cache sees it come") {
    const test::workspace work;
    const std::string source = "#include <stdint.h>\n#ifdef MINE\n#warning mine\n#endif\n";
    const jit::compile_options how{.include_paths = {work.path("own")}};
    CHECK(log_of(source, how) == "");
    CHECK(jit::compile({9, 0}, source,
                       {.include_paths = how.include_paths, .output = jit::format::ptx})
              .from_cache());
    work.write("own/stdint.h", "#define MINE\n");
    CHECK(mentions(log_of(source, how), "mine"));
    CHECK(mentions(log_of(source, {.headers = {{"stdint.h", "#define MINE\n"}}}), "mine"));

    work.write("math.h", "#pragma once\n#include <math.h>\nconstexpr double tau = 2 * M_PI;\n");
    work.write("k.cu", "#include \"math.h\"\nstatic_assert(tau > 6);\n");
    CHECK(jit::compile_file({9, 0}, work.path("k.cu")).log() == "");
}

TEST_CASE("jit: a source that asks for a header of the host is told that there is none") {
    CHECK(log_of(
              "#if __has_include(<vector>)\n#include <vector>\nstd::vector<int>* all;\n#endif\n") ==
          "");
}

TEST_CASE("jit: a missing header's error says where it was looked for") {
    const error missing =
        error_from([] { log_of("#include <absent.h>\n", {.include_paths = {"my/folder"}}); });
    CHECK(mentions(missing, "absent.h"));
    CHECK(mentions(missing, "\n  my/folder\n"));
}

}  // namespace standard_headers_test
}  // namespace
