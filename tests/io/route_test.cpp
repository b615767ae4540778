// Files through cuFile: its host logic on a fake, and its data on the real one.
#include <cudrive/io.hpp>

#include "io/files.hpp"
#include "loader/environment.hpp"
#include "loader/fakes.hpp"
#include "loader/race.hpp"
#include "support/loops.hpp"
#include "support/simulator.hpp"

#include <dlfcn.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <filesystem>
#include <map>
#include <optional>
#include <string>

namespace {
namespace route_test {

using namespace cudrive;
using io::cufile_policy;
using test::block;
using test::error_from;
using test::mentions;

/// What one function of the fake has seen, and what it does next.
struct script {
    std::atomic<int> calls;
    std::atomic<int> failure;  ///< a code of cuFile's, or 1 for ENOSPC
    std::atomic<bool> held;
};

script& fake(std::string_view function) {
    static auto& all = *new std::map<std::string_view, script>{[] {
        std::map<std::string_view, script> made;
        for (const char* each :
             {"DriverOpen", "HandleRegister", "HandleDeregister", "Read", "Write"})
            made[each];
        return made;
    }()};
    return all.at(function);
}

int follow_script(std::string_view function) {
    script& own = fake(function);
    ++own.calls;
    if (function != "HandleDeregister") CHECK(test::current_context() != nullptr);
    CHECK(test::eventually([&] { return !own.held; }));
    errno = ENOSPC;
    return own.failure;
}

/// Whether this is the fresh process, in which the fake follows the scripts.
bool on_fake(bool own_driver = false) {
    test::isolation how = test::with_cufile_file();
    how.own_driver = own_driver;
    if (test::isolated(how)) return false;
    void* library = dlopen(test::setting("FAKE_CUFILE_FILE").c_str(), RTLD_NOW);
    REQUIRE(library != nullptr);
    *static_cast<test::cufile_hook*>(dlsym(library, "fake_cufile_hook")) = follow_script;
    return true;
}

/// A file, and device memory of its size.
struct sample {
    explicit sample(std::size_t bytes = 100) : content{test::noise(bytes)}, memory{on, bytes} {}

    [[nodiscard]] io::file open(cufile_policy policy) const {
        return io::file{path, {io::file_mode::update, policy}};
    }

    /// Reads it all, and checks the bytes.
    io::file_route read(const io::file& from) {
        fill(on, memory, '#');
        io::file_route route = from.read_blocking(on, memory);
        CHECK(test::same_bytes(test::text_of(on, memory), content));
        return route;
    }

    /// Checks that `prefer` stages a read for a reason, which is an error for `require`.
    void check_falls_back(std::error_code code, std::string_view reason) {
        const io::file_route route = read(open(cufile_policy::prefer));
        CHECK(!route.used_cufile);
        CHECK(mentions(route.why_staged, reason));
        const error failure = error_from([&] { read(open(cufile_policy::require)); });
        CHECK(failure.code() == code);
        CHECK(mentions(failure, reason));
    }

    stream on{device{0}};
    test::scratch_folder folder;
    std::string content;
    std::string path = folder.write("data", content);
    device_buffer<char> memory;
};

SIM_TEST("reads and writes through cuFile are exact, and need no pinned memory") {
    if (!on_fake()) return;
    const stream on{device{0}};
    device_buffer<char> memory{on, test::exact_bytes_room};
    test::check_exact_bytes(on, memory, cufile_policy::require, true);
    CHECK(pinned_cache::of(on.device()).stats().reserved == 0);
}

SIM_TEST("cuFile is tried by default only with its kernel module, and never if forbidden") {
    if (!on_fake()) return;
    sample s;
    CHECK(!s.read(s.open(cufile_policy::never)).used_cufile);
    const io::file_route route = s.read(io::file{s.path});
    CHECK(route.used_cufile == detail::has_nvidia_fs());
    CHECK((route.used_cufile || mentions(route.why_staged, "nvidia-fs")));
    CHECK(fake("DriverOpen").calls == (route.used_cufile ? 1 : 0));
}

SIM_TEST("without cuFile, a file is staged and says why") {
    if (test::isolated(test::with_cufile_file("/nowhere/lib.so"))) return;
    sample{}.check_falls_back(loader_errc::wrong_override, "/nowhere/lib.so");
}

SIM_TEST("if cuFile does not start, it is not tried again") {
    if (!on_fake()) return;
    fake("DriverOpen").failure = 5033;
    sample{}.check_falls_back({5033, io::cufile_category()}, "cuFileDriverOpen failed");
    CHECK(fake("DriverOpen").calls == 1);
    CHECK(fake("HandleRegister").calls == 0);
}

SIM_TEST("a file or memory that cuFile refuses is staged, and a full disk is still reported") {
    if (!on_fake()) return;
    sample s;
    fake("HandleRegister").failure = 5027;
    s.check_falls_back({5027, io::cufile_category()}, "udev");
    const io::file full{"/dev/full", {io::file_mode::update, cufile_policy::prefer}};
    CHECK(error_from([&] { full.write_blocking(s.on, s.memory); }).code() ==
          std::errc::no_space_on_device);
    CHECK(fake("HandleDeregister").calls == 0);

    fake("HandleRegister").failure = 0;
    fake("Read").failure = 5013;
    s.check_falls_back({5013, io::cufile_category()}, "this memory");
    const io::file data = s.open(cufile_policy::prefer);
    CHECK(!s.read(data).used_cufile);
    fake("Read").failure = 0;
    CHECK(s.read(data).used_cufile);  // other memory may do

    fake("Write").failure = 1;
    const error no_room =
        error_from([&] { s.open(cufile_policy::require).write_blocking(s.on, s.memory); });
    CHECK(no_room.code() == std::errc::no_space_on_device);
    CHECK(no_room.function() == "cuFileWrite");
}

SIM_TEST("cuFile holds up neither a loop, a stop nor a destructor") {
    if (!on_fake()) return;
    sample s{9 * block};
    run_loop loop;
    const std::stop_source stop;
    const auto poll_until = [&](std::string_view function, int calls) {
        CHECK(test::eventually([&] {
            loop.poll();
            return fake(function).calls == calls;
        }));
    };
    for (const char* each : {"DriverOpen", "Read", "HandleDeregister"}) fake(each).held = true;
    auto job =
        test::started(loop, s.open(cufile_policy::prefer).read(s.on, s.memory), stop.get_token());
    poll_until("DriverOpen", 1);
    fake("DriverOpen").held = false;
    poll_until("Read", 8);  // one for each helper

    stop.request_stop();
    loop.poll();
    CHECK(!job.done());  // the memory is still in use
    fake("Read").held = false;
    CHECK_THROWS_AS(test::finish(loop, job), cancelled);
    CHECK(fake("Read").calls == 16);  // two for each piece in hand, and none for the ninth

    job = {};
    poll_until("HandleDeregister", 1);
    fake("HandleDeregister").held = false;
}

SIM_TEST("a file that shrinks while cuFile reads it is reported") {
    if (!on_fake()) return;
    sample s;
    run_loop loop;
    const io::file data = s.open(cufile_policy::prefer);
    fake("Read").held = true;
    auto job = test::started(loop, data.read(s.on, s.memory));
    CHECK(test::eventually([&] {
        loop.poll();
        return fake("Read").calls == 1;
    }));
    CHECK(ftruncate(data.native(), 60) == 0);
    fake("Read").held = false;
    CHECK(mentions(error_from([&] { test::finish(loop, job); }), "nothing at offset 60"));
}

TEST_CASE("cuFile's driver is shared, opened once, and left alone at exit") {
    static std::optional<io::file> survivor;  // destroyed after the fake's own state
    if (!on_fake(true)) return;
    (void)test::sim();
    sample s{test::racers};
    survivor = s.open(cufile_policy::require);
    const int successes = test::race([&](int i) {
        const auto at = static_cast<std::size_t>(i);
        const io::file data = i % 2 == 0 ? *survivor : s.open(cufile_policy::require);
        return data.read_blocking(s.on, s.memory.subspan(at, 1), at).used_cufile;
    });
    CHECK(successes == test::racers);
    CHECK(test::text_of(s.on, s.memory) == s.content);
    s.on.device().drain();
    CHECK(fake("DriverOpen").calls == 1);
    CHECK(fake("HandleRegister").calls == (test::racers / 2) + 1);
    CHECK(fake("HandleDeregister").calls == test::racers / 2);
}

SIM_TEST("route: cuFile leaves no log in the working directory") {
    if (!on_fake()) return;
    const test::scratch_folder here;
    std::filesystem::current_path(here.path());
    sample s;
    CHECK(s.read(s.open(cufile_policy::require)).used_cufile);
    CHECK(std::filesystem::is_empty(here.path()));
}

/// Whether this is the fresh process, whose cuFile logs outside the working directory.
bool on_real_cufile() {
    if (test::is_child()) return true;
    const test::scratch_folder logs;
    return !test::isolated({.env = {"CUFILE_LOGFILE_PATH=" + logs.path() + "/cufile.log"}});
}

/// Skips the case, with the reason, unless cuFile takes the file and `memory`.
void check_on_real_cufile(sample& s, device_span<char> memory) {
    static std::optional<io::file> survivor;  // open at exit
    survivor = s.open(cufile_policy::prefer);
    const io::file_route route = survivor->read_blocking(s.on, memory.first(s.content.size()));
    CHECK(test::same_bytes(test::text_of(s.on, memory.first(s.content.size())), s.content));
    if (!route.used_cufile) {
        test::skip(route.why_staged.substr(0, route.why_staged.find('\n')));
        return;
    }
    test::check_exact_bytes(s.on, memory, cufile_policy::prefer, true);
}

GPU_TEST("the real cuFile reads and writes plain device memory exactly") {
    if (!on_real_cufile()) return;
    sample s;
    const context_scope current{s.on.context()};
    CUdeviceptr plain = 0;
    REQUIRE(api::cuMemAlloc(&plain, test::exact_bytes_room) == CUDA_SUCCESS);
    check_on_real_cufile(s,
                         device_span<char>{reinterpret_cast<char*>(plain), test::exact_bytes_room});
    CHECK(api::cuMemFree(plain) == CUDA_SUCCESS);
}

GPU_TEST("the real cuFile reads and writes a device buffer exactly") {
    if (!on_real_cufile()) return;
    sample s;
    device_buffer<char> pooled{s.on, test::exact_bytes_room};
    check_on_real_cufile(s, pooled);
}

}  // namespace route_test
}  // namespace
