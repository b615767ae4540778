#pragma once

#include <cudrive/api/driver.hpp>
#include <cudrive/gpu.hpp>

#include "support/kernels.hpp"
#include "support/test.hpp"

#include <vector>

namespace test {

/// What most cases start from.
struct rig {
    cudrive::device gpu{0};
    kernels run{gpu};
    cudrive::stream stream{gpu};
    cudrive::stream other{gpu};
};

template <class Memory>
std::vector<typename Memory::value_type> contents(const cudrive::stream& on, const Memory& memory) {
    std::vector<typename Memory::value_type> host(memory.size());
    cudrive::copy_blocking(on, memory, host);
    return host;
}

inline cuuint64_t reserved_by(CUmemoryPool pool) {
    cuuint64_t bytes = 0;
    CHECK(cudrive::api::cuMemPoolGetAttribute(pool, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT, &bytes) ==
          CUDA_SUCCESS);
    return bytes;
}

inline CUcontext current_context() {
    CUcontext current = nullptr;
    CHECK(cudrive::api::cuCtxGetCurrent(&current) == CUDA_SUCCESS);
    return current;
}

/// A context that is not the primary one, and is not left current.
class foreign_context {
public:
    explicit foreign_context(const cudrive::device& gpu) : gpu_{gpu} {
#if CUDA_VERSION >= 13000
        REQUIRE(cudrive::api::cuCtxCreate(&handle_, nullptr, 0, gpu.native()) == CUDA_SUCCESS);
#else
        REQUIRE(cudrive::api::cuCtxCreate(&handle_, 0, gpu.native()) == CUDA_SUCCESS);
#endif
        CUcontext popped = nullptr;
        REQUIRE(cudrive::api::cuCtxPopCurrent(&popped) == CUDA_SUCCESS);
    }
    foreign_context(const foreign_context&) = delete;
    foreign_context& operator=(const foreign_context&) = delete;
    ~foreign_context() {
        gpu_.drain();
        CHECK(cudrive::api::cuCtxDestroy(handle_) == CUDA_SUCCESS);
    }

    [[nodiscard]] cudrive::context borrowed() const { return cudrive::context::borrow(handle_); }

private:
    cudrive::device gpu_;
    CUcontext handle_ = nullptr;
};

}  // namespace test
