// Kernels as people write them compile unchanged, and give what nvcc's build of them does.
#include <cudrive/gpu.hpp>
#include <cudrive/jit.hpp>

#include "programs/example.hpp"
#include "support/rig.hpp"

#include <cmath>
#include <cstddef>
#include <string>
#include <vector>

namespace {
namespace styles_test {

using namespace cudrive;

TEST_CASE("kernels in public projects' styles compile unchanged") {
    CHECK(jit::compile_file({9, 0}, test::setting("STYLES_SOURCE")).log() == "");
}

GPU_TEST("kernels in public projects' styles give the results of nvcc's") {
    if (!test::built("STYLES_FATBIN", "nvcc")) return;
    constexpr unsigned n = 64;
    const device gpu{0};
    const stream on{gpu};
    const library ours{gpu, jit::compile_file(gpu.arch(), test::setting("STYLES_SOURCE"))};
    const library theirs = library::from_file(gpu, test::setting("STYLES_FATBIN"));
    pinned_buffer<float> in{on, std::size_t{n} * n};
    device_buffer<float> out{on, in.size()};
    for (std::size_t i = 0; i < in.size(); ++i) in[i] = 3 * std::sin(static_cast<float>(i));

    for (const char* name : {"product", "softmax", "gelu", "quantise"}) {
        const auto result_of = [&](const library& code) {
            fill(on, out, NAN);
            launch(on, kernel<void(const float*, float*, unsigned)>{code, name}, {n, n}, in, out,
                   n);
            return test::contents(on, out);
        };
        const std::vector<float> expected = result_of(theirs);
        const std::vector<float> actual = result_of(ours);
        std::size_t close = 0;
        for (std::size_t i = 0; i < actual.size(); ++i)
            close +=
                std::abs(actual[i] - expected[i]) <= 1e-5F * (1 + std::abs(expected[i])) ? 1U : 0U;
        CHECK_MESSAGE(close == actual.size(), std::string{name});
    }
}

}  // namespace styles_test
}  // namespace
