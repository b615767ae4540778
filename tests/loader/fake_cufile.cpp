// Enough of cuFile for the simulator, whose device memory is host memory. It aborts if it is
// closed, or called once exit has destroyed its state.
#include "loader/fakes.hpp"

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <thread>

extern "C" {
test::cufile_hook fake_cufile_hook = nullptr;
std::atomic<int> fake_cufile_version_calls;
}

namespace {

struct status {
    int code;
    int driver_code;
};

struct description {
    int kind;
    alignas(void*) int descriptor;
};

// No multiple of anything, so that a caller has to go on after a short count.
constexpr std::size_t most_at_once = 3'000'001;

std::atomic<bool> exited;
const struct exit_watch {
    ~exit_watch() { exited = true; }
} watch;

int enter(std::string_view function) {
    if (exited) std::abort();
    return fake_cufile_hook != nullptr ? fake_cufile_hook(function) : 0;
}

int descriptor_of(void* handle) {
    return static_cast<int>(reinterpret_cast<long>(handle));
}

}  // namespace

extern "C" {

status cuFileGetVersion(int* version) {
    // The loader makes the first call while it opens the library. Let other threads pile up.
    if (fake_cufile_version_calls++ == 0)
        std::this_thread::sleep_for(std::chrono::milliseconds{20});
    *version = test::fake_cufile_version;
    return {};
}

status cuFileDriverOpen() {
    const char* log = std::getenv("CUFILE_LOGFILE_PATH");  // NOLINT(concurrency-mt-unsafe)
    if (std::FILE* made = std::fopen(log != nullptr ? log : "cufile.log", "ae"))
        (void)std::fclose(made);
    return {enter("DriverOpen"), 0};
}

status cuFileDriverClose() {
    std::abort();
}

status cuFileDriverClose_v2() {
    std::abort();
}

status cuFileHandleRegister(void** handle, const description* file) {
    *handle = reinterpret_cast<void*>(static_cast<long>(file->descriptor));
    return {enter("HandleRegister"), 0};
}

void cuFileHandleDeregister(void* handle) {
    enter("HandleDeregister");
    if (lseek(descriptor_of(handle), 0, SEEK_CUR) < 0) std::abort();  // closed too soon
}

ssize_t cuFileRead(void* handle, char* base, std::size_t size, off_t in_file, off_t in_memory) {
    if (const int code = enter("Read")) return -code;
    return pread(descriptor_of(handle), base + in_memory, std::min(size, most_at_once), in_file);
}

ssize_t cuFileWrite(void* handle, char* base, std::size_t size, off_t in_file, off_t in_memory) {
    if (const int code = enter("Write")) return -code;
    return pwrite(descriptor_of(handle), base + in_memory, std::min(size, most_at_once), in_file);
}
}
