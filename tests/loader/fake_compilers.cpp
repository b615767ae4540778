// Enough of the four compiler libraries, and of NVML, for one file to pass as any of them. With
// FAKE_OLD it is an nvJitLink of a major release's second minor one, which has no version function.
#include "loader/fakes.hpp"

#include <atomic>
#include <chrono>
#include <thread>

namespace {

std::atomic<int> version_calls;

[[maybe_unused]] int state_version(int* major, int* minor) {
    // The loader makes the first call while it opens the library. Let other threads pile up.
    if (version_calls++ == 0) std::this_thread::sleep_for(std::chrono::milliseconds{20});
    *major = test::fake_compilers_major;
    *minor = 0;
    return 0;
}

}  // namespace

extern "C" {

int fake_version_calls() {
    return version_calls;
}

int __nvJitLinkCreate_12_0() {
    return 0;
}
int __nvJitLinkCreate_12_1() {
    return 0;
}
int __nvJitLinkCreate_13_0() {
    return 0;
}
int __nvJitLinkCreate_13_1() {
    return 0;
}

#ifndef FAKE_OLD
int nvrtcVersion(int* major, int* minor) {
    return state_version(major, minor);
}
int nvvmVersion(int* major, int* minor) {
    return state_version(major, minor);
}

int nvJitLinkVersion(unsigned* major, unsigned* minor) {
    return state_version(reinterpret_cast<int*>(major), reinterpret_cast<int*>(minor));
}

int nvFatbinVersion(unsigned* major, unsigned* minor) {
    return nvJitLinkVersion(major, minor);
}

int nvmlInit_v2() {
    return 0;
}
int nvmlSystemGetCudaDriverVersion(int* version) {
    int minor = 0;
    state_version(version, &minor);
    *version *= 1000;
    return 0;
}
#endif
}
