// Runs the programs that link to NVIDIA's other libraries, or are loaded by PyTorch.
#include <cudrive/gpu/device.hpp>

#include "programs/example.hpp"
#include "support/process.hpp"
#include "support/test.hpp"

#include <string>

namespace {
namespace programs_test {

using test::mentions;
using test::output_of;
using test::setting;

void run_nvcc_case(const char* name) {
    if (test::built("NVCC_CASES", "nvcc, the option gpu_examples"))
        output_of({setting("NVCC_CASES"), name});
}

TEST_CASE("nvcc: cudrive compiles beside CCCL, Thrust and cuda_runtime.h") {
    run_nvcc_case("host side");
}

GPU_TEST("nvcc: launch takes a __global__ function, with options") {
    run_nvcc_case("launches");
}

GPU_TEST("nvcc: a bad launch throws") {
    run_nvcc_case("launch errors");
}

GPU_TEST("nvcc: a host function is refused, and no error is left in the runtime") {
    run_nvcc_case("host function");
}

GPU_TEST("nvcc: launch leaves the current context and device alone") {
    run_nvcc_case("current device");
}

GPU_TEST("nvcc: the runtime takes our streams, events and memory") {
    run_nvcc_case("ours to the runtime");
}

GPU_TEST("nvcc: we take the runtime's streams, events and memory") {
    run_nvcc_case("the runtime's to us");
}

GPU_TEST("nvcc: streams and buffers become CCCL's views") {
    run_nvcc_case("spans");
}

GPU_TEST("nvcc: Thrust and CUB work on a device buffer") {
    run_nvcc_case("Thrust and CUB");
}

GPU_TEST("examples: cublas keeps its place in a batch, however it got the stream") {
    if (!test::built("EXAMPLE_CUBLAS", "cuBLAS")) return;
    CHECK(output_of({setting("EXAMPLE_CUBLAS")}) ==
          "lent: 4 of 4 correct, replayed\n"
          "given: 4 of 4 correct, direct\n"
          "trusted: 4 of 4 correct, replayed\n");
}

GPU_TEST("examples: nccl awaits an all-reduce, with a rank for each GPU") {
    if (!test::built("EXAMPLE_NCCL", "NCCL")) return;
    const std::string output = output_of(
        {setting("EXAMPLE_NCCL")},
        {"NCCL_SOCKET_IFNAME==lo", "NCCL_COMM_ID", "NCCL_NET=Socket", "NCCL_NET_PLUGIN=none",
         "NCCL_IB_DISABLE=1", "NCCL_RAS_ENABLE=0", "NCCL_DEBUG=WARN"});
    CHECK(mentions(output, "all-reduce over " + std::to_string(cudrive::device::count()) +
                               " rank(s): correct"));
}

GPU_TEST("examples: tensors make a round trip from PyTorch, which then exits cleanly") {
    if (!test::built("EXAMPLE_PYTORCH", "DLPack 1.0")) return;
    const char* probe = "import sys, torch; sys.exit(not torch.cuda.is_available())";
    if (test::run({"python3", "-c", probe}).status != 0) {
        test::skip("python3 has no PyTorch with CUDA");
        return;
    }
    CHECK(mentions(output_of({"python3", setting("PYTORCH_SCRIPT"), setting("EXAMPLE_PYTORCH")}),
                   "all checks passed"));
}

}  // namespace programs_test
}  // namespace
