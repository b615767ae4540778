#include <cudrive/core/file.hpp>
#include <cudrive/gpu/detail/image.hpp>
#include <cudrive/jit.hpp>
#include <cudrive/jit/detail/nvjitlink_absence.hpp>
#include <cudrive/jit/detail/ptx_symbols.hpp>
#include <cudrive/jit/installation.hpp>

#include "jit/link_pieces.hpp"
#include "support/process.hpp"
#include "support/test.hpp"

#include <string>
#include <thread>
#include <vector>

namespace {
namespace link_test {

using namespace cudrive;
using namespace test::pieces;
using jit::format;
using jit::link_input;
using test::error_from;
using test::mentions;

TEST_CASE("link joins cubins, PTX and LTO-IR, with no GPU and on threads at once") {
    if (lacks_nvjitlink()) return;
    const jit::image caller = relocatable(hopper, caller_source);
    std::vector<std::jthread> threads;
    for (const format form : {format::cubin, format::ptx, format::lto_ir}) {
        threads.emplace_back([&caller, form] {
            const auto linked =
                jit::link(hopper, {caller, relocatable(hopper, callee_source, form)});
            CHECK(text_of(linked).starts_with("\177ELF"));
            CHECK(text_of(linked).find("apply") != std::string::npos);
            CHECK(linked.format() == format::cubin);
            CHECK((linked.target() == hopper));
        });
    }
}

TEST_CASE("link-time optimisation inlines across inputs") {
    if (lacks_nvjitlink()) return;
    constexpr arch specific{9, 0, 'a'};
    const std::string ptx =
        text_of(jit::link(specific,
                          {relocatable(specific, caller_source, format::lto_ir),
                           relocatable(specific, callee_source, format::lto_ir)},
                          {.output = format::ptx}));
    CHECK(mentions(ptx, ".entry apply"));
    CHECK(mentions(ptx, ".target sm_90a"));
    CHECK(ptx.find("call") == std::string::npos);
}

TEST_CASE("link takes a PTX file as people save it") {
    if (lacks_nvjitlink()) return;
    const jit::image caller = relocatable(hopper, caller_source);
    const jit::image callee = relocatable(hopper, callee_source, format::ptx);
    std::string saved = "\xEF\xBB\xBF// caf\xC3\xA9\r\n";
    for (const char c : text_of(callee)) saved += c == '\n' ? std::string{"\r\n"} : std::string{c};
    const test::scratch_folder folder;
    const auto file = link_input::from_file(folder.write("d\xC3\xA9j\xC3\xA0 vu.ptx", saved));
    CHECK(text_of(jit::link(hopper, {caller, file})) ==
          text_of(jit::link(hopper, {caller, callee})));
}

TEST_CASE("link takes nvcc's objects and archives, and refuses them cut short") {
    if (test::windows) return test::skip("it needs a shell");
    if (lacks_nvjitlink()) return;
    const test::scratch_folder folder;
    (void)folder.write("part.cu", callee_source);
    const std::string script = detail::concat(
        "nvcc --version | grep -q 'release ", CUDA_VERSION / 1000,
        "' && nvcc -arch=sm_90 -dc part.cu -o part.o && ar rc part.a part.o"
        " && cp part.o again.o && ar rc twice.a part.o again.o"
        " && nvcc -arch=sm_90 -c part.cu -o whole.o && ar rc mixed.a whole.o part.o");
    if (test::run({"sh", "-c", script}, {}, folder.path()).status != 0) {
        return test::skip("no nvcc of this major release and ar can build an archive here");
    }

    const jit::image caller = relocatable(hopper, caller_source);
    for (const char* name : {"/part.o", "/part.a", "/mixed.a"}) {
        const std::string path = folder.path() + name;
        CHECK(text_of(jit::link(hopper, {caller, link_input::from_file(path)}))
                  .starts_with("\177ELF"));
        const std::string whole = detail::read_file(path, {});
        const std::string cut = whole.substr(0, whole.size() - 9);
        CHECK(mentions(error_from([&] { (void)link_input::from_bytes(cut); }), "cut short"));
    }
    const auto failure = [&](const char* name) {
        const link_input callee = relocatable(hopper, callee_source);
        return error_from([&] {
            (void)jit::link(hopper, {caller, callee, link_input::from_file(folder.path() + name)});
        });
    };
    CHECK(mentions(failure("/part.o"), "part.o"));
    CHECK(mentions(failure("/part.a"), "part.a"));
    if (CUDA_VERSION < 12090) return;
    CHECK(mentions(failure("/whole.o"), "whole.o has no relocatable code"));
    const link_input twice = link_input::from_file(folder.path() + "/twice.a");
    CHECK(mentions(error_from([&] { (void)jit::link(hopper, {caller, twice}); }), "'triple'"));
}

TEST_CASE("a symbol that is defined twice is an error, unless it is inline") {
    if (lacks_nvjitlink()) return;
    for (const format form : {format::cubin, format::ptx}) {
        const auto link_twice = [&](std::string_view source) {
            const jit::image part = relocatable(hopper, source, form);
            (void)jit::link(hopper, {relocatable(hopper, caller_source), part, part});
        };
        CHECK(mentions(error_from([&] { link_twice(callee_source); }), "input 3"));
        CHECK_NOTHROW(link_twice(
            R"(extern "C" inline __device__ __noinline__ int triple(int x) { return 3 * x; }
            static __device__ int own;
            template <int> __global__ void k() { own = triple(own); }
            template __global__ void k<1>();)"));
        const jit::image variable = relocatable(hopper, "__device__ int counter = 1;", form);
        CHECK_THROWS_AS((void)jit::link(hopper, {variable, variable}), jit::compile_error);
    }
    if (CUDA_VERSION == 12000) return;  // beside a kernel in LTO-IR, it drops those of cubins
    const jit::image cubin = relocatable(hopper, "__global__ void k() {}");
    const jit::image ir = relocatable(hopper, "__global__ void k() {}", format::lto_ir);
    CHECK_THROWS_AS((void)jit::link(hopper, {cubin, ir}), jit::compile_error);
}

TEST_CASE("the strong symbols of PTX are those that it makes visible and defines") {
    const auto names = detail::strong_definitions_in_ptx(R"(.file 1 "// .visible .func a {"
        .visible .func (.param .b32 result) declared(.param .b32 x, .param .b32 y);
        // .visible .entry b() {}
        .weak .func shared() { ret; } .extern .global .u32 theirs; .common .global .u32 merged;
        .visible /* c */ .func(.param .b32 result)f$1(.param .b32 x, .param .b32 y) { ret; }
        .visible .entry k() .maxntid 32, 1, 1 { .reg .b32 r; ret; }
        .visible .global .attribute(.managed) .align 4 .b8 table[2] = {1, 2}, other;
        .visible .global .u64 address = generic(table);
        .visible .func cut /*)");
    CHECK(names == std::vector<std::string_view>{"f$1", "k", "table", "other", "address"});
}

TEST_CASE("a symbol that a fatbin defines again is an error, even if it needs other inputs") {
    if (lacks_nvjitlink() || lacks_nvfatbin()) return;
    if (CUDA_VERSION < 12090) return test::skip("this nvJitLink cannot take a fatbin alone");
    const jit::image callee = relocatable(hopper, callee_source);
    const jit::image caller = relocatable(hopper, caller_source);
    const jit::image packed = jit::make_fatbin({caller});
    CHECK_NOTHROW((void)jit::link(hopper, {callee, packed}));
    CHECK(mentions(error_from([&] { (void)jit::link(hopper, {caller, callee, packed}); }),
                   "'apply' is defined in input 1, and again in input 3"));

    const auto common = link_input::from_bytes(
        ".version 8.0\n.target sm_90\n.address_size 64\n.common .global .u32 merged;\n");
    CHECK_NOTHROW((void)jit::link(hopper, {caller, callee, common, common}));
}

TEST_CASE("inputs of any kind may name the same dynamic shared memory") {
    if (lacks_nvjitlink() || lacks_nvfatbin()) return;
    const auto part = [](const std::string& name, format form = format::cubin) {
        return relocatable(hopper,
                           "extern __shared__ int each[]; __global__ void " + name +
                               "(int* p) { each[*p] = 1; *p = each[0]; }",
                           form);
    };
    CHECK_NOTHROW(
        (void)jit::link(hopper, {jit::make_fatbin({part("a")}), jit::make_fatbin({part("b")}),
                                 part("c"), part("d"), part("e", format::ptx)}));
}

TEST_CASE("a fatbin that the linker would pass over is an error") {
    if (lacks_nvjitlink() || lacks_nvfatbin()) return;
    if (CUDA_VERSION < 12090) return test::skip("this nvJitLink cannot take a fatbin alone");
    const jit::image other = relocatable(hopper, callee_source);
    const jit::image finished = jit::make_fatbin({adder(hopper, 1)});
    CHECK(mentions(error_from([&] { (void)jit::link(hopper, {other, finished}); }), "-rdc=true"));
    CHECK_NOTHROW((void)jit::link(hopper, {other, jit::make_fatbin({relocatable(hopper, "")})}));
}

TEST_CASE("code that is too new for nvJitLink gets an error with both releases") {
    // Once it has refused PTX, nvJitLink 12.0 no longer fails at an undefined symbol.
    if (test::isolated()) return;
    if (lacks_nvjitlink()) return;
    const auto input = link_input::from_bytes(
        "// Cuda compilation tools, release 99.1, V99.1.0\n.version 99.1\n.target sm_90\n",
        "new.ptx");
    const error e = error_from([&] { (void)jit::link(hopper, {input}); });
    CHECK(mentions(
        e, detail::concat("new.ptx is from CUDA 99.1, and nvJitLink ", CUDA_VERSION / 1000)));
}

TEST_CASE("a failed link throws with the log") {
    if (lacks_nvjitlink()) return;
    const jit::image caller = relocatable(hopper, caller_source);
    const jit::image callee = relocatable(hopper, callee_source);
    try {
        (void)jit::link(hopper, {link_input::from_bytes(caller.bytes(), "main.cubin")});
        FAIL("it linked");
    } catch (const jit::compile_error& e) {
        if (CUDA_VERSION > 12000) {  // the first nvJitLink prints the cause, and logs only a code
            CHECK(mentions(e.log(), "triple"));
            CHECK(mentions(e.log(), "main.cubin"));
        }
        CHECK(e.code().category() == jit::nvjitlink_category());
        CHECK(mentions(e.where().file_name(), "link_test.cpp"));
    }
    const auto failure = [](const std::vector<link_input>& inputs,
                            const jit::link_options& how = {}) {
        return error_from([&] { (void)jit::link(hopper, inputs, how); });
    };
    const jit::image twice = relocatable(hopper, callee_source, format::lto_ir);
    CHECK(mentions(failure({caller, twice, twice}), "triple"));
    CHECK(mentions(failure({caller, callee}, {.flags = {"-nonsense"}}), "-nonsense"));
    CHECK(mentions(failure({caller, relocatable({8, 0}, callee_source)}), "input 2"));
    CHECK(
        mentions(failure({link_input::from_bytes(".version 8.0\n.target sm_90\noops\n")}), "line"));
    const std::string ir = text_of(twice);
    for (const std::size_t size : {std::size_t{4}, std::size_t{20}, ir.size() / 2, ir.size() - 1}) {
        CHECK_THROWS_AS(
            (void)jit::link(hopper, {caller, link_input::from_bytes(ir.substr(0, size))}), error);
    }
}

TEST_CASE("link refuses what is not device code, and what it cannot make") {
    const jit::image caller = relocatable(hopper, caller_source);
    const auto refusal = [](std::string_view bytes) {
        return error_from([&] { (void)link_input::from_bytes(bytes, "part"); });
    };
    CHECK(mentions(refusal(""), "'part' is empty"));
    CHECK(mentions(refusal(callee_source), "jit::compile"));
    CHECK(mentions(refusal("BC\xC0\xDE"), "jit::compile_nvvm"));
    CHECK(mentions(refusal("\xFF\xFE."), "UTF-16"));
    CHECK(mentions(refusal("!<arch>\npart.o/"), "cut short"));
    CHECK(mentions(refusal(text_of(caller).substr(0, 200)), "cut short"));
    CHECK(mentions(refusal(text_of(adder(hopper, 1))), "-rdc=true"));
    CHECK(mentions(error_from([] { (void)link_input::from_file("/no/such.o"); }), "/no/such.o"));

    CHECK(mentions(error_from([] { (void)jit::link(hopper, {}); }), "no inputs"));
    const auto failure = [&](const jit::link_options& how) {
        return error_from([&] { (void)jit::link(hopper, {caller}, how); });
    };
    CHECK(mentions(failure({.flags = {"-arch=sm_80"}}), "conflicts with the target"));
    CHECK(mentions(failure({.output = format::ptx}), "PTX from LTO-IR"));
    CHECK(mentions(failure({.output = format::ptx, .lto = true}), "LTO-IR alone"));
    CHECK(mentions(failure({.lto = true, .linker = jit::linker::driver}), "needs nvJitLink"));
    CHECK(mentions(failure({.flags = {"-O3x"}, .linker = jit::linker::driver}), "'-O3x'"));
}

TEST_CASE("without nvJitLink or a driver, link says what each lacks") {
    if (test::isolated(
            {.env = {"CUDRIVE_DRIVER_LIBRARY=/no/such/libcuda.so"}, .own_driver = true})) {
        return;
    }
    outdate_nvjitlink();
    const jit::image caller = relocatable(hopper, caller_source);
    const auto failure = [&](const jit::link_options& how) {
        return error_from([&] { (void)jit::link(hopper, {caller}, how); });
    };
    const error neither = failure({});
    CHECK(neither.code().category() == loader_category());
    CHECK(mentions(neither, "/no/such/libcuda.so"));
    CHECK(mentions(neither, detail::probe_nvjitlink().why));
    CHECK(mentions(failure({.lto = true}), "link-time optimisation needs nvJitLink"));
    CHECK(mentions(failure({.flags = {"-ftz=1"}}), "'-ftz=1' needs nvJitLink"));
}

#if CUDRIVE_HAS_NVJITLINK
TEST_CASE("a wrong choice of nvJitLink is an error, and no reason to use the driver's linker") {
    if (test::isolated({.env = {"CUDRIVE_NVJITLINK_LIBRARY=/no/such/linker.so"}})) return;
    const error failure =
        error_from([] { (void)jit::link(hopper, {relocatable(hopper, callee_source)}); });
    CHECK(failure.code() == loader_errc::wrong_override);
    CHECK(mentions(failure, "/no/such/linker.so"));
}
#endif

TEST_CASE("NVVM IR compiles with libdevice, as people save it too") {
    if (lacks_nvvm()) return;
    const jit::image ptx = jit::compile_nvvm(hopper, cube_root_ir);
    CHECK(ptx.format() == format::ptx);
    CHECK(mentions(text_of(ptx), ".entry apply"));
    CHECK(mentions(text_of(ptx), ".target sm_90"));
    CHECK(text_of(ptx).find(".extern") == std::string::npos);

    std::string saved = "\xEF\xBB\xBF";
    for (const char c : cube_root_ir) saved += c == '\n' ? std::string{"\r\n"} : std::string{c};
    CHECK(text_of(jit::compile_nvvm(hopper, saved + "; caf\xC3\xA9")) == text_of(ptx));

    if (lacks_nvjitlink()) return;
    const jit::image ir = jit::compile_nvvm(hopper, cube_root_ir, {.output = format::lto_ir});
    CHECK(mentions(text_of(jit::link(hopper, {ir}, {.output = format::ptx})), ".entry apply"));
}

TEST_CASE("bad NVVM IR throws with the log") {
    if (lacks_nvvm()) return;
    try {
        (void)jit::compile_nvvm(hopper, "\r\n\r\nnonsense", {.name = "mine.ll"});
        FAIL("it compiled");
    } catch (const jit::compile_error& e) {
        CHECK(mentions(e.log(), "mine.ll (3"));
        CHECK(e.code().category() == jit::nvvm_category());
    }
    const auto failure = [](std::string_view ir, const jit::nvvm_options& how = {}) {
        return error_from([&] { (void)jit::compile_nvvm(hopper, ir, how); });
    };
    CHECK(mentions(failure(""), "is empty"));
    CHECK(mentions(failure(cube_root_ir, {.flags = {"-nonsense"}}), "-nonsense"));
    CHECK(mentions(failure(cube_root_ir, {.output = format::cubin}), "jit::link"));
    CHECK(mentions(failure(cube_root_ir, {.libdevice = "/no/such.bc"}), "/no/such.bc"));
#if CUDRIVE_HAS_NVVM
    const std::string bitcode = detail::read_file(detail::nvvm_installation().libdevice, {});
    CHECK(mentions(failure(bitcode.substr(0, bitcode.size() / 2)), "cut short"));
#endif
}

TEST_CASE("a fatbin holds several architectures, and link takes the one it needs") {
    if (lacks_nvfatbin() || lacks_nvjitlink()) return;
    constexpr arch ampere{8, 0};
    constexpr arch specific{9, 0, 'a'};
    const jit::image all = jit::make_fatbin({relocatable(ampere, callee_source),
                                             relocatable(hopper, callee_source, format::ptx),
                                             relocatable(specific, callee_source)});
    CHECK(all.format() == format::fatbin);
    CHECK(!all.target().has_value());
    for (const arch& target : {ampere, hopper, specific}) {
        const jit::image linked = jit::link(target, {relocatable(target, caller_source), all});
        CHECK(text_of(linked).find("triple") != std::string::npos);
    }
    const jit::image ir = jit::make_fatbin({relocatable(hopper, caller_source, format::lto_ir)});
    const jit::image ptx = jit::link(
        hopper, {ir, relocatable(hopper, callee_source, format::lto_ir)}, {.output = format::ptx});
    CHECK(mentions(text_of(ptx), ".entry apply"));

    const std::string cut = text_of(all).substr(0, 100);
    CHECK(mentions(error_from([&] { (void)link_input::from_bytes(cut); }), "cut short"));
    CHECK(mentions(error_from([&] { (void)jit::make_fatbin({all}); }), "a fatbin already"));
    CHECK_THROWS_AS((void)jit::make_fatbin({adder(hopper, 1)}, {.flags = {"-nonsense"}}),
                    jit::compile_error);
}

TEST_CASE("a fatbin needs images, and only one of a kind") {
    CHECK(mentions(error_from([] { (void)jit::make_fatbin({}); }), "no images"));
    const jit::image one = adder(hopper, 1);
    CHECK(mentions(error_from([&] { (void)jit::make_fatbin({one, one}); }), "both for sm_90"));
}

TEST_CASE("NVVM and nvFatbin, when absent, cost only their own parts") {
    if (test::isolated({.env = {"CUDRIVE_NVVM_LIBRARY=/no/such/nvvm.so",
                                "CUDRIVE_NVFATBIN_LIBRARY=/no/such/fatbin.so"}})) {
        return;
    }
    const jit::image code = adder(hopper, 1);
    CHECK(mentions(error_from([] { (void)jit::compile_nvvm(hopper, cube_root_ir); }),
                   CUDRIVE_HAS_NVVM != 0 ? "/no/such/nvvm.so" : "nvvm.h"));
    CHECK(mentions(error_from([&] { (void)jit::make_fatbin({code}); }),
                   CUDRIVE_HAS_NVFATBIN != 0 ? "/no/such/fatbin.so" : "nvFatbin.h"));
}

TEST_CASE("the message for PTX that is too new names the compiler's release and the driver's") {
    const std::string message =
        detail::newer_ptx_message(text_of(adder(hopper, 1, format::ptx)), "11.8");
    CHECK(mentions(message, "from CUDA " + std::to_string(CUDA_VERSION / 1000) + "."));
    CHECK(mentions(message, "for CUDA 11.8"));
    CHECK(mentions(detail::newer_ptx_message("// .version is next\n.version\t9.7\n", "12.0"),
                   "its PTX 9.7 is newer"));
}

}  // namespace link_test
}  // namespace
