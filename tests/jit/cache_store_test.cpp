// How entries are kept, shared and lost. Most cases put plain text in place of compiled code.
#include <cudrive/core/file.hpp>
#include <cudrive/core/os/process.hpp>
#include <cudrive/core/text.hpp>
#include <cudrive/jit/cache.hpp>
#include <cudrive/jit/compile.hpp>
#include <cudrive/jit/detail/code_cache.hpp>
#include <cudrive/jit/detail/disk_cache.hpp>
#include <cudrive/jit/detail/sha256.hpp>

#include "jit/workspace.hpp"
#include "support/process.hpp"
#include "support/system.hpp"
#include "support/test.hpp"

#ifndef _WIN32
#include <fcntl.h>
#include <sys/resource.h>
#include <unistd.h>
#endif

#include <chrono>
#include <csignal>
#include <filesystem>
#include <functional>
#include <latch>
#include <string>
#include <thread>
#include <vector>

namespace {
namespace cache_store_test {

using namespace cudrive;
using test::workspace;
namespace fs = std::filesystem;

constexpr auto here = std::source_location::current();
constexpr std::size_t block = detail::disk_cache<>::block_bytes;

std::string key_of(std::string_view name) {
    return detail::sha256{}.add(name).digest();
}

std::string entry_of(std::string_view name) {
    return "cache/v1/" + detail::to_hex(key_of(name));
}

struct request {
    std::size_t bytes = 3000;
    std::function<void()> while_making = [] {};
    std::stop_token stop{};
};

/// Asks the cache for `name`, checks what comes, and says whether it was a hit.
bool hit(const std::string& name, const request& how = {}) {
    const std::string code = name + std::string(how.bytes, '.');
    const auto answer = detail::code_cache<>::self(here).get(key_of(name), how.stop, here, [&] {
        how.while_making();
        return detail::cache_product{
            std::make_shared<const detail::compiled_code>(detail::compiled_code{.code = code})};
    });
    CHECK((answer.content->code == code));
    return answer.hit;
}

std::size_t bytes_in(const std::string& folder) {
    std::size_t total = 0;
    for (const auto& each : fs::recursive_directory_iterator{folder}) {
        if (each.is_regular_file()) total += each.file_size();
    }
    return total;
}

/// Runs the current case in another process, which shares the workspace's cache.
test::outcome run_child(const workspace& w) {
    const std::string name = doctest::getContextOptions()->currentTest->m_name;
    return test::run({test::own_program(), "--test-case=" + name},
                     {"CUDRIVE_TEST_CHILD=1", "CUDRIVE_CACHE_DIR=" + w.path("cache")});
}

TEST_CASE("an entry in version 1 of the format still opens, and is what is written") {
    const std::string bytes = detail::read_file(test::setting("CACHE_ENTRY_V1"), here);
    const workspace w;
    REQUIRE(!jit::cache_folder().empty());
    w.write(entry_of("abc"), bytes);
    const auto entry = detail::code_cache<>::self(here).disk().load(key_of("abc"));
    REQUIRE((entry != nullptr));
    CHECK(entry->code == std::string{"code\0\xFF", 6});
    CHECK(entry->log == "a warning");
    REQUIRE(entry->names.size() == 1);
    CHECK(entry->names[0].expression == "sum<int>");
    CHECK(entry->names[0].lowered == "_Z3sumIiEvPT_");
    CHECK(detail::encode_entry(key_of("abc"), *entry) == bytes);

    for (std::size_t i = 0; i < bytes.size(); ++i) {
        std::string damaged = bytes;
        damaged[i] ^= 1;
        CHECK(!detail::decode_entry(key_of("abc"), damaged));
        CHECK(!detail::decode_entry(key_of("abc"), bytes.substr(0, i)));
    }
}

TEST_CASE("a torn, foreign or unreadable entry is a miss, and is replaced") {
    const workspace w;
    jit::set_cache_limits({.memory_bytes = 0});
    CHECK(!hit("a"));
    CHECK(!hit("b"));
    const std::string path = w.path(entry_of("a"));
    const std::string good = detail::read_file(path, here);
    const auto resealed = [&](std::size_t at, char value) {
        std::string body = good.substr(0, good.size() - 32);
        body[at] = value;
        return body + key_of(body);
    };
    for (const std::string& bad :
         {std::string{}, good.substr(0, 100), good + "x", std::string(good.size(), '\0'),
          detail::read_file(w.path(entry_of("b")), here), resealed(8, 2), resealed(55, 0x7F)}) {
        w.write(entry_of("a"), bad);
        CHECK(!hit("a"));
        CHECK(hit("a"));
    }
#ifndef _WIN32
    fs::permissions(path, fs::perms::none);
    CHECK(hit("a") == (geteuid() == 0));
    fs::remove(path);
    REQUIRE(mkfifo(path.c_str(), 0600) == 0);
    CHECK(!hit("a"));
#endif
    fs::remove(path);
    fs::create_directory(path);
    CHECK(!hit("a"));
    CHECK(fs::is_empty(w.path("cache/v1/pending")));
    fs::remove_all(w.path("cache"));
    CHECK(!hit("a"));
    CHECK(hit("a"));
}

TEST_CASE("the cache's folder is private, and one that others can write is not used") {
    if (test::windows) return test::skip("Windows has no permission bits");
    const workspace w;
    jit::set_cache_limits({.memory_bytes = 0});
    CHECK(!hit("a"));
    CHECK(fs::status(w.path(entry_of("a"))).permissions() == fs::perms{0600});
    for (const std::string& folder : {w.path("cache"), w.path("cache/v1")}) {
        CHECK(fs::status(folder).permissions() == fs::perms::owner_all);
        for (const fs::perms open : {fs::perms::group_write, fs::perms::others_write}) {
            fs::permissions(folder, fs::perms::owner_all | open);
            CHECK(jit::cache_folder() == "");
            CHECK(!hit("a"));
            CHECK(!hit("b"));
        }
        fs::permissions(folder, fs::perms::owner_all);
        CHECK(jit::cache_folder() == w.path("cache"));
        CHECK(hit("a"));
    }
    CHECK(!fs::exists(w.path(entry_of("b"))));
}

#ifndef _WIN32
TEST_CASE("the cache makes nothing in another user's folder") {
    const workspace w;
    fs::create_directory(w.path("home"));
    if (::chown(w.path("home").c_str(), 12345, 12345) != 0) return test::skip("it needs root");
    for (const char* folder : {"home/.cache/cudrive", "home/cache", "home/cache/"}) {
        jit::set_cache_folder(w.path(folder));
        CHECK(!hit(folder));
        CHECK(jit::cache_folder() == "");
    }
    CHECK(fs::is_empty(w.path("home")));
}
#endif

TEST_CASE("the environment chooses the cache's folder") {
    if (test::isolated({.own_driver = true})) return;
    const workspace w;
    const auto chosen_with = [](const char* name, const std::string& value) {
        test::set_variable(name, value);
        jit::set_cache_folder({});
        return jit::cache_folder();
    };
    const char* caches = test::windows ? "LOCALAPPDATA" : "XDG_CACHE_HOME";
    chosen_with("HOME", w.path("home"));
    chosen_with(caches, "relative");
    CHECK(chosen_with("CUDRIVE_CACHE_DIR", "") ==
          (test::windows ? "" : w.path("home/.cache/cudrive")));
    CHECK(chosen_with("HOME", "") == "");
    CHECK(chosen_with(caches, w.path("all")) == w.path("all/cudrive"));
    CHECK(chosen_with("CUDRIVE_CACHE_DIR", w.path("a b/c")) == w.path("a b/c"));
}

TEST_CASE("a disk that takes nothing more costs only speed") {
    if (test::isolated()) return;
    const workspace w;
    CHECK(!hit("old"));
    const auto check_still_works = [&] {
        workspace::forget();
        CHECK(hit("old"));
        CHECK(!hit("new"));
        CHECK(hit("new"));
        CHECK(!fs::exists(w.path(entry_of("new"))));
    };

#ifndef _WIN32
    rlimit usual{};
    REQUIRE(getrlimit(RLIMIT_FSIZE, &usual) == 0);
    const rlimit tight{100, usual.rlim_max};
    REQUIRE(setrlimit(RLIMIT_FSIZE, &tight) == 0);
    check_still_works();
    REQUIRE(setrlimit(RLIMIT_FSIZE, &usual) == 0);

    if (geteuid() != 0) {  // permissions do not bind root
        fs::permissions(w.path("cache/v1"), fs::perms{0500});
        check_still_works();
        fs::permissions(w.path("cache/v1"), fs::perms::owner_all);
    }
#endif
    fs::remove(w.path("cache/v1/pending"));
    w.write("cache/v1/pending", "not a folder");
    check_still_works();

    const auto cut_short = [&] { jit::set_cache_folder(w.path("other") + '\0' + "folder"); };
    CHECK(test::mentions(test::error_from(cut_short), "zero byte"));
    jit::set_cache_folder(w.path("cache/v1/pending/below"));
    CHECK(jit::cache_folder() == "");
    CHECK(!hit("other"));
#ifndef _WIN32
    CHECK(!detail::append_all({"/dev/full", detail::os::opening::append}, "entry"));
#endif
}

TEST_CASE("each level of the cache keeps to its limit, least recently used first") {
    for (const jit::cache_limits limits : {jit::cache_limits{10 * block, 0}, {0, 10 * block}}) {
        const workspace w;
        jit::set_cache_limits(limits);
        CHECK(!hit("favourite"));
        w.write("cache/v1/notes", "not the cache's");
        for (int i = 0; i < 30; ++i) {
            CHECK(!hit(std::to_string(i)));
            CHECK(hit("favourite"));
            CHECK(bytes_in(w.path("cache")) <= limits.disk_bytes + 100);
        }
        CHECK(!hit("huge", {.bytes = 11 * block}));
        CHECK(!hit("huge", {.bytes = 11 * block}));
        CHECK(hit("25"));
        CHECK(!hit("15"));
        CHECK(fs::exists(w.path("cache/v1/notes")));
    }
}

TEST_CASE("one slow compile holds up only those who want it, and they outlive its failure") {
    const workspace w;
    std::latch started{1};
    std::latch fail{1};
    const auto stall = [&] {
        started.count_down();
        fail.wait();
        throw cancelled{};
    };
    const std::jthread first{
        [&] { CHECK_THROWS_AS(hit("a", {.while_making = stall}), cancelled); }};
    started.wait();
    const std::jthread heir{[] { CHECK(!hit("a")); }};
    std::jthread impatient{
        [](const std::stop_token& stop) { CHECK_THROWS_AS(hit("a", {.stop = stop}), cancelled); }};

    CHECK(!hit("b"));
    impatient.request_stop();
    impatient.join();
    fail.count_down();
}

TEST_CASE("many processes share a folder while it is trimmed") {
    constexpr std::string_view source = "__global__ void shared() {}";
    constexpr std::size_t limit = 20 * block;
    if (test::is_child()) {
        jit::set_cache_limits({.memory_bytes = 0, .disk_bytes = limit});
        for (unsigned i = 0; i < 150; ++i)
            hit(std::to_string(((i * 7) + detail::os::process_id()) % 40));
        jit::set_cache_limits({});
        CHECK(test::text_of(jit::compile({9, 0}, source)).starts_with("\177ELF"));
        return;
    }
    const workspace w;
    std::vector<std::jthread> children(8);
    for (std::jthread& each : children) {
        each = std::jthread{[&] {
            const test::outcome child = run_child(w);
            CHECK_MESSAGE(child.status == 0, child.output);
        }};
    }
    children.clear();
    CHECK(jit::compile({9, 0}, source).from_cache());
    CHECK(fs::is_empty(w.path("cache/v1/pending")));
    jit::set_cache_limits({.memory_bytes = 0, .disk_bytes = limit});
    for (int i = 0; i < 20; ++i) CHECK(!hit("later " + std::to_string(i)));
    CHECK(bytes_in(w.path("cache")) <= limit);
}

TEST_CASE("a writer that is killed leaves no entry and its draft is cleared away") {
#ifdef _WIN32
    test::skip("Windows has no dnotify");
#else
    if (test::is_child()) {
        // The kernel sends SIGKILL at the first write to a file in the folder of drafts.
        const std::string pending = jit::cache_folder() + "/v1/pending";
        const detail::os::file watched{pending, detail::os::opening::read};
        if (fcntl(watched.native(), F_SETSIG, SIGKILL) != 0 ||
            fcntl(watched.native(), F_NOTIFY, DN_MODIFY) != 0) {
            return;
        }
        hit("victim");
        return;
    }
    const workspace w;
    CHECK(!hit("earlier"));
    const test::outcome child = run_child(w);
    if (child.status == 0) return test::skip("the kernel has no dnotify");
    REQUIRE_MESSAGE(child.status == 128 + SIGKILL, child.output);
    REQUIRE(!fs::is_empty(w.path("cache/v1/pending")));
    const fs::path draft = *fs::directory_iterator{w.path("cache/v1/pending")};

    workspace::forget();
    CHECK(hit("earlier"));
    CHECK(!hit("victim"));
    jit::set_cache_limits({.memory_bytes = 0, .disk_bytes = block});
    CHECK(!hit("trims"));
    CHECK(fs::exists(draft));  // a young one may still have a writer
    fs::last_write_time(draft, fs::last_write_time(draft) - std::chrono::hours{1});
    CHECK(!hit("trims again"));
    CHECK(!fs::exists(draft));
#endif
}

}  // namespace cache_store_test
}  // namespace
