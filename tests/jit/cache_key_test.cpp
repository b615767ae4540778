// What makes two compiles the same, or different.
#include <cudrive/core/text.hpp>
#include <cudrive/jit/compile.hpp>
#include <cudrive/jit/detail/command_line.hpp>
#include <cudrive/jit/detail/header_survey.hpp>
#include <cudrive/jit/detail/include_scanner.hpp>
#include <cudrive/jit/detail/sha256.hpp>
#include <cudrive/jit/detail/toolkit_headers.hpp>

#include "jit/workspace.hpp"
#include "support/test.hpp"

#include <atomic>
#include <filesystem>
#include <set>
#include <string>
#include <thread>
#include <vector>

namespace {
namespace cache_key_test {

using namespace cudrive;
using test::mentions;
using test::workspace;

constexpr arch hopper{9, 0};

/// Whether the text was compiled, not found. If so, the next time it must be found on disk.
bool is_new(const std::string& text, const jit::compile_options& how = {}, arch target = hopper) {
    const jit::image first = jit::compile(target, text, how);
    workspace::forget();
    const jit::image second = jit::compile(target, text, how);
    CHECK(second.from_cache());
    CHECK((test::text_of(first) == test::text_of(second)));
    return !first.from_cache();
}

bool is_never_cached(const std::string& text, const jit::compile_options& how = {}) {
    (void)jit::compile(hopper, text, how);
    return !jit::compile(hopper, text, how).from_cache();
}

/// The value that the macro VALUE has after `preamble`.
int value_after(const std::string& preamble, jit::compile_options how) {
    how.output = jit::format::ptx;
    const std::string text = preamble + "\n__device__ int value = VALUE;";
    const std::string ptx = test::text_of(jit::compile(hopper, text, how));
    const auto at = ptx.find("value = ");
    REQUIRE(at != std::string::npos);
    return std::stoi(ptx.substr(at + 8));
}

TEST_CASE("SHA-256 gives the standard's digests") {
    const auto digest = [](std::string_view text, int times = 1) {
        detail::sha256 hash;
        while (times-- > 0) hash.add(text);
        return detail::to_hex(hash.digest());
    };
    CHECK(digest("") == "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855");
    CHECK(digest("abc") == "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad");
    CHECK(digest("abcdbcdecdefdefgefghfghighijhijkijkljklmklmnlmnomnopnopq") ==
          "248d6a61d20638b8e5c026930c3e6039a33ce45964ff2167f6ecedd419db06c1");
    CHECK(digest(std::string(125, 'a'), 8000) ==
          "cdc76e5c9914fb9281a1c7e284d73e67f1809a48a497200e046d39ccc7112cd0");
}

TEST_CASE("the scanner reads includes as a preprocessor does") {
    const auto seen = [](std::string_view text) {
        const auto found = detail::include_scanner<>::scan(text);
        std::string names = found.unpredictable ? "?" : "";
        for (const auto& mention : found.mentions) names += mention.name;
        return names;
    };
    CHECK(seen("#include <a>\n  # /* \n */ include\"b\"\n%:inc\\\nlude <c>") == "abc");
    CHECK(seen("// #include A __DATE__\n/*\n#include B\n*/ s = \"__TIME__\";") == "");
    CHECK(seen("s = \"\\\"/*\", c = '\"', t = \"/*\";\n#include <a>") == "a");
    CHECK(seen("n = 1'0; c = '/*';\n#include <a/*b>\n#include <c>") == "a/*bc");
    CHECK(seen("s = R\"x(\n#include A\n)\" /* )x\";\n#include <a>") == "a");
    CHECK(seen("#if 0\ndon't\n#include <a>\n#endif") == "a");
    CHECK(seen("#if defined(__has_include) && __has_include ( <a> )") == "a");
    CHECK(seen("#define HAS __has_include") == "?");
    CHECK(seen("#if __has_include(NAME)") == "?");
    CHECK(seen("?\?=include <a>") == "?");
    for (const char* cut : {"#include", "#include <a", "#include \""}) CHECK(seen(cut) == "?");
    for (const char* cut : {"", "\"\\", "/*", "R\"x(", "#", "1'"}) CHECK(seen(cut) == "");
}

TEST_CASE("the source, the target and every option are in the key") {
    const workspace w;
    const std::string text = "template <int> __global__ void k() {}";
    CHECK(is_new(text));
    CHECK(!is_new(text));
    CHECK(is_new(text + " "));
    CHECK(is_new(text, {}, {8, 0}));
    CHECK(is_new(text, {}, {9, 0, 'a'}));
    for (const jit::compile_options& how :
         std::vector<jit::compile_options>{{.flags = {"--use_fast_math"}},
                                           {.flags = {"-lineinfo", "-Xptxas", "-v", "-UX"}},
                                           {.include_paths = {w.path("")}},
                                           {.headers = {{"a", "bc"}}},
                                           {.headers = {{"ab", "c"}}},
                                           {.headers = {{"ab", "d"}}},
                                           {.defines = {"A", "B"}},
                                           {.defines = {"AB"}},
                                           {.name_expressions = {"k<1>"}},
                                           {.output = jit::format::ptx},
                                           {.output = jit::format::lto_ir},
                                           {.name = "other.cu"}}) {
        CHECK(is_new(text, how));
    }
}

TEST_CASE("another build or installation of the compiler has other keys") {
    const jit::compile_options how;
    const auto here = std::source_location::current();
    const detail::command_line<> line{hopper, how, here};
    const auto key = [&](const detail::toolkit_headers<>& toolkit) {
        return detail::header_survey<>{{"k.cu", "\n"}, how, line, toolkit, here}.key();
    };
    CHECK(key({"13.0", {"a"}}) == key({"13.0", {"a"}}));
    CHECK(key({"13.0", {"a"}}) != key({"13.1", {"a"}}));
    CHECK(key({"13.0", {"a"}}) != key({"13.0", {"b"}}));
}

TEST_CASE("a change to any header that the toolkit's lead to is noticed") {
    const workspace w;
    const jit::compile_options how;
    const detail::command_line<> line{hopper, how, {}};
    const detail::toolkit_headers<> toolkit{"13.0", {w.path("first"), w.path("second")}};
    std::set<std::string> keys;
    const auto key_is_new = [&] {
        const detail::header_survey<> survey{{"k.cu", "#include <a.h>\n"}, how, line, toolkit, {}};
        CHECK(survey.cacheable());
        return keys.insert(survey.key()).second;
    };
    w.write("first/a.h", "#include <lib/b.h>\n");
    w.write("second/lib/b.h", "#include \"c.h\"\n");
    w.write("second/lib/c.h", "1");
    w.write("second/lib/d.h", "1");
    CHECK(key_is_new());
    workspace::forget();
    w.write("second/lib/d.h", "22");
    CHECK(!key_is_new());
    w.write("second/lib/c.h", "#include \"d.h\"\n");
    CHECK(key_is_new());
    w.write("second/lib/d.h", "333");
    CHECK(key_is_new());
    w.write("first/lib/b.h", "");
    CHECK(key_is_new());
    CHECK(!key_is_new());
}

TEST_CASE("a nested header counts by its content, not its size or date") {
    const workspace w;
    const jit::compile_options how{.include_paths = {w.path("lib")}};
    w.write("lib/sub/outer.h", "#pragma once\n#include \"inner.h\"\n#include \"../sub/outer.h\"");
    w.write("lib/sub/inner.h", "#define VALUE 1");
    const auto date = std::filesystem::last_write_time(w.path("lib/sub/inner.h"));
    CHECK(value_after("#include <sub/outer.h>", how) == 1);
    w.write("lib/sub/inner.h", "#define VALUE 2");
    std::filesystem::last_write_time(w.path("lib/sub/inner.h"), date);
    CHECK(value_after("#include <sub/outer.h>", how) == 2);

    CHECK(is_new("#include <sub/outer.h>", how));
    w.write("lib/sub/inner.h", "#define VALUE 2");
    w.write("lib/unrelated.h", "");
    CHECK(!is_new("#include <sub/outer.h>", how));
}

TEST_CASE("a header that appears earlier in the search, or is only asked about, is noticed") {
    const workspace w;
    const jit::compile_options how{.include_paths = {w.path("a"), w.path("b")},
                                   .name = w.path("k.cu")};
    int value = 0;
    for (const char* place : {"b/v.h", "a/v.h", "v.h"}) {
        w.write(place, "#define VALUE " + std::to_string(++value));
        CHECK(value_after("#include \"v.h\"", how) == value);
    }
    const std::string asking =
        "#if __has_include(<maybe.h>)\n#define VALUE 1\n#else\n#define VALUE 2\n#endif";
    CHECK(value_after(asking, how) == 2);
    w.write("b/maybe.h", "");
    CHECK(value_after(asking, how) == 1);
}

TEST_CASE("a header that shadows the toolkit's is noticed, whoever includes it") {
    const workspace w;
    const jit::compile_options how{.include_paths = {w.path("lib")}};
    w.write("lib/cuda/my_kernels.h", "");
    const std::string text = "#include <cuda/std/cstddef>";
    CHECK(is_new(text, how));
    for (const char* shadowed : {"lib/nv/target", "lib/cuda/std/cstddef"}) {
        w.write(shadowed, "#error shadowed");
        CHECK(mentions(test::error_from([&] { (void)jit::compile(hopper, text, how); }), shadowed));
        std::filesystem::remove(w.path(shadowed));
        CHECK(!is_new(text, how));
    }
}

TEST_CASE("headers reached through flags, or from a header in memory, are followed") {
    const workspace w;
    const std::string lib = w.path("lib");
    const auto follows = [&](const std::string& preamble, const jit::compile_options& how) {
        for (const int value : {1, 2}) {
            w.write("lib/v.h", "#define VALUE " + std::to_string(value));
            CHECK(value_after(preamble, how) == value);
        }
        CHECK(is_new(preamble + "\n// again", how));
    };
    w.write("v.h", "#define VALUE 9");
    follows("#include <v.h>", {.flags = {"-I" + lib}});
    follows("#include <v.h> ", {.flags = {"--include-path", lib}});
    follows("#include <v.h>  ", {.flags = {" --include-path=" + lib}});
    follows("", {.flags = {"--pre-include=" + lib + "/v.h"}});
    follows("", {.flags = {"-include", "v.h", "-I", lib}});
    follows("#include <m.h>", {.include_paths = {lib}, .headers = {{"m.h", "#include <v.h>"}}});
    follows("#include \"v.h\"",
            {.flags = {"-no-source-include"}, .include_paths = {lib}, .name = w.path("k.cu")});
}

TEST_CASE("what the key cannot cover is not cached") {
    const workspace w;
    w.write("v.h", "");
    w.write("dated.h", "#define BUILT __DATE__");
    const std::string root = w.path("");
    CHECK(is_never_cached("#include NAME", {.include_paths = {root}, .defines = {"NAME=<v.h>"}}));
    CHECK(is_never_cached("#include <dated.h>", {.include_paths = {root}}));
    CHECK(is_never_cached("__device__ char built[] = __TIME__;"));
    CHECK(is_never_cached("", {.defines = {"BUILT=__TIME__"}}));
    CHECK(is_never_cached("", {.cache = false}));
    CHECK(!std::filesystem::exists(w.path("cache")));

    for (const char* flag : {"--time=t.csv", "-pch", "--use-pch=p", "-Xptxas=-optf=f", "--new"}) {
        const detail::command_line<> line{
            hopper, {.flags = {flag}}, std::source_location::current()};
        CHECK_MESSAGE(!line.cacheable, flag);
    }
}

TEST_CASE("flags from the environment turn the cache off") {
    if (test::isolated({.env = {"NVRTC_APPEND_FLAGS=-DEXTRA"}})) return;
    CHECK(is_never_cached(""));
}

TEST_CASE("a header that changes during compiles leaves no wrong entry") {
    if (test::windows) return test::skip("Windows cannot replace a file that is being read");
    const workspace w;
    const auto save = [&](int value) {
        w.write("next.h", "#define VALUE " + std::to_string(value));
        std::filesystem::rename(w.path("next.h"), w.path("v.h"));
    };
    const auto compile = [&](int round) {
        return value_after("#include <v.h>\n//" + std::to_string(round),
                           {.include_paths = {w.path("")}});
    };
    constexpr int rounds = 12;
    save(1);
    {
        const std::jthread editor{[&](const std::stop_token& stop) {
            for (int value = 1; !stop.stop_requested(); value = 3 - value) save(value);
        }};
        for (int round = 0; round < rounds; ++round) compile(round);
    }
    for (const int value : {1, 2}) {
        save(value);
        for (int round = 0; round < rounds; ++round) CHECK(compile(round) == value);
    }
}

TEST_CASE("threads that ask for the same code compile it once") {
    const workspace w;
    std::atomic<int> compiles{0};
    std::vector<std::jthread> threads(8);
    for (std::jthread& each : threads) {
        each = std::jthread{[&] {
            if (!jit::compile(hopper, "__global__ void k() {}").from_cache()) ++compiles;
        }};
    }
    threads.clear();
    CHECK(compiles == 1);
}

}  // namespace cache_key_test
}  // namespace
