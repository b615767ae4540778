#include "support/test.hpp"

#if __has_include(<nvtx3/nvToolsExt.h>)
#include <cudrive/interop/nvtx.hpp>

#include "batch/batch_rig.hpp"
#include "support/loops.hpp"
#include "support/process.hpp"

#if __has_include(<cupti_activity.h>)
#include <cupti_activity.h>
#include <dlfcn.h>
#endif

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <functional>
#include <map>
#include <mutex>
#include <string>
#include <string_view>
#include <thread>
#include <utility>
#include <vector>
#endif

namespace {
namespace nvtx_test {

#if __has_include(<nvtx3/nvToolsExt.h>)

using namespace cudrive;
using namespace std::string_view_literals;

/// What a profiler has been told.
struct profile {
    static profile& get() {
        static profile only;
        return only;
    }

    void start(std::uint64_t id, const char* label, std::uint64_t thread) {
        open[id] = {label, thread};
    }

    void end(std::uint64_t id, std::uint64_t thread) {
        const auto [label, began_on] = open[id];
        ended += label + (began_on == thread ? "; " : " (moved); ");
        open.erase(id);
    }

    std::mutex mutex;
    std::map<std::uint64_t, std::pair<std::string, std::uint64_t>> open;
    std::string ended;
    std::vector<std::string> names;
};

constexpr const char* odd_label = "100%s {0} \"caf\xC3\xA9\"";

task<> request(std::string label, channel<int> go, run_loop* finish_on) {
    const nvtx_range whole{label};
    (void)co_await go.receive();
    if (finish_on != nullptr) co_await resume_on(*finish_on);
}

/// Two ranges that overlap on one thread without nesting, of which one ends on another thread.
void make_ranges_and_a_name() {
    test::batch_rig r;
    run_loop here;
    test::loop_thread there;
    const channel<int> go{2};
    auto first = test::started(here, request("first", go, nullptr));
    auto second = test::started(here, request("second", go, &there.loop));
    for (task<>* each : {&first, &second}) {
        REQUIRE(go.try_send(0));
        test::finish(here, *each);
    }

    nvtx_range stage{odd_label};
    nvtx_range moved = std::move(stage);
    moved = nvtx_range{"a\0b, but not this"sv.substr(0, 3)};
    moved.end();
    moved.end();
    (void)nvtx_range{std::string(300, 'x')};

    r.repeat([&] {
        r.add(1);
        nvtx_name(r.stream, odd_label);
        r.add(1);
    });
    // One list a batch: naming neither split it nor made it run as plain calls.
    CHECK(r.replayed() == 2);
    CHECK(r.value() == 8);
}

void check_profile(const std::string& moved) {
    profile& seen = profile::get();
    const std::scoped_lock lock{seen.mutex};
    CHECK(seen.ended ==
          "first; second" + moved + "; " + odd_label + "; a?b; " + std::string(300, 'x') + "; ");
    CHECK(seen.open.empty());
    REQUIRE(!seen.names.empty());
    CHECK(seen.names.back() == odd_label);
}

DRIVER_TEST("nvtx: with no profiler, a range allocates nothing") {
    nvtx_range{"the first one looks for a profiler"}.end();
    const std::size_t before = test::allocations();
    const nvtx_range plain{"plain"};
    const nvtx_range unterminated{"unterminated"sv};
    const nvtx_range unlabelled{static_cast<const char*>(nullptr)};
    CHECK(test::allocations() == before);
}

std::uint64_t this_thread_number() {
    return std::hash<std::thread::id>{}(std::this_thread::get_id());
}

/// A profiler of our own, attached as NVTX lets any tool attach.
int attach(NvtxGetExportTableFunc_t export_table) {
    const auto* callbacks =
        static_cast<const NvtxExportTableCallbacks*>(export_table(NVTX_ETID_CALLBACKS));
    const auto set = [&](NvtxCallbackModule module, unsigned slot, auto* function) {
        NvtxFunctionTable table = nullptr;
        unsigned size = 0;
        callbacks->GetModuleFunctionTable(module, &table, &size);
        *table[slot] = reinterpret_cast<NvtxFunctionPointer>(function);
    };
    const auto start = [](const char* label) -> nvtxRangeId_t {
        static nvtxRangeId_t next = 0;  // 0 is an id like any other
        const std::scoped_lock lock{profile::get().mutex};
        profile::get().start(next, label, this_thread_number());
        return next++;
    };
    const auto end = [](nvtxRangeId_t id) {
        const std::scoped_lock lock{profile::get().mutex};
        profile::get().end(id, this_thread_number());
    };
    const auto name = [](CUstream, const char* text) { profile::get().names.emplace_back(text); };
    set(NVTX_CB_MODULE_CORE, NVTX_CBID_CORE_RangeStartA, +start);
    set(NVTX_CB_MODULE_CORE, NVTX_CBID_CORE_RangeEnd, +end);
    set(NVTX_CB_MODULE_CUDA, NVTX_CBID_CUDA_NameCuStreamA, +name);
    return 1;
}

SIM_TEST("nvtx: ranges stay right across co_await and a change of thread") {
    if (test::isolated({.env = {"NVTX_INJECTION64_PATH"}})) return;
    InitializeInjectionNvtx2_fnptr = attach;
    make_ranges_and_a_name();
    check_profile(" (moved)");
}

#endif
#if __has_include(<nvtx3/nvToolsExt.h>) && __has_include(<cupti_activity.h>)

#define CUPTI(name)                    \
    reinterpret_cast<decltype(&name)>( \
        dlsym(dlopen(test::setting("CUPTI_FILE").c_str(), RTLD_NOW), #name))

void lend_buffer(std::uint8_t** buffer, std::size_t* size, std::size_t* most_records) {
    *size = 1 << 20;
    *buffer = static_cast<std::uint8_t*>(std::calloc(*size, 1));
    *most_records = 0;
}

/// By time, since each thread has buffers of its own.
std::multimap<std::uint64_t, std::function<void()>> markers;

void read_buffer(CUcontext /*context*/, std::uint32_t /*stream*/, std::uint8_t* buffer,
                 std::size_t /*size*/, std::size_t used) {
    profile& seen = profile::get();
    const std::scoped_lock lock{seen.mutex};
    CUpti_Activity* record = nullptr;
    while (CUPTI(cuptiActivityGetNextRecord)(buffer, used, &record) == CUPTI_SUCCESS) {
        if (record->kind == CUPTI_ACTIVITY_KIND_NAME) {
            const auto* named = reinterpret_cast<const CUpti_ActivityName*>(record);
            std::printf("# CUPTI: object of kind %d is '%s'\n", named->objectKind, named->name);
            if (named->objectKind == CUPTI_ACTIVITY_OBJECT_STREAM)
                seen.names.emplace_back(named->name);
        } else if (record->kind == CUPTI_ACTIVITY_KIND_MARKER) {
            const auto* mark = reinterpret_cast<const CUpti_ActivityMarker2*>(record);
            const bool starts = (mark->flags & CUPTI_ACTIVITY_FLAG_MARKER_START) != 0;
            const std::string label = mark->name != nullptr ? mark->name : "";
            const std::uint32_t id = mark->id;
            // CUPTI does not say whose thread an end's record names, so that is only printed.
            std::printf("# CUPTI: range %u %s on thread %u: '%.40s'\n", id,
                        starts ? "starts" : "ends", mark->objectId.pt.threadId, label.c_str());
            markers.emplace(std::uint64_t{mark->timestamp}, [=, &seen] {
                starts ? seen.start(id, label.c_str(), 0) : seen.end(id, 0);
            });
        }
    }
    std::free(buffer);
}

GPU_TEST("nvtx: CUPTI records the ranges and the stream's name") {
    const std::string file = test::setting("CUPTI_FILE");
    if (file.empty()) return test::skip("this build has no CUPTI");
    if (test::not_for_memcheck("only one tool can attach")) return;
    if (test::isolated({.env = {"NVTX_INJECTION64_PATH=" + file}})) return;
    REQUIRE_MESSAGE(dlopen(file.c_str(), RTLD_NOW) != nullptr, file, " does not open");
    REQUIRE(CUPTI(cuptiActivityRegisterCallbacks)(lend_buffer, read_buffer) == CUPTI_SUCCESS);
    REQUIRE(CUPTI(cuptiActivityEnable)(CUPTI_ACTIVITY_KIND_MARKER) == CUPTI_SUCCESS);
    REQUIRE(CUPTI(cuptiActivityEnable)(CUPTI_ACTIVITY_KIND_NAME) == CUPTI_SUCCESS);
    make_ranges_and_a_name();
    CHECK(CUPTI(cuptiActivityDisable)(CUPTI_ACTIVITY_KIND_MARKER) == CUPTI_SUCCESS);
    CHECK(CUPTI(cuptiActivityDisable)(CUPTI_ACTIVITY_KIND_NAME) == CUPTI_SUCCESS);
    REQUIRE(CUPTI(cuptiActivityFlushAll)(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED) == CUPTI_SUCCESS);
    for (const auto& [time, replay] : markers) replay();
    check_profile("");
}

#undef CUPTI

#else

GPU_TEST("nvtx: CUPTI records the ranges and the stream's name") {
    test::skip("this build lacks the headers of NVTX or of CUPTI");
}

#endif

}  // namespace nvtx_test
}  // namespace
