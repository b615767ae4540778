#include "loader/environment.hpp"
#include "programs/example.hpp"
#include "support/test.hpp"

#include <string>

namespace {
namespace dropin_test {

using test::mentions;
using test::output_of;
using test::setting;

TEST_CASE("drop-in: with no driver the program starts, and can print why cuInit failed") {
    const test::outcome done =
        test::run({setting("DROPIN_PROGRAM")}, test::with_driver_file("/nowhere").env);
    CHECK(done.status == 1);
    CHECK(mentions(done.output, "CUDA_ERROR_SHARED_OBJECT_INIT_FAILED: "));
    CHECK(mentions(done.output, "/nowhere"));
    CHECK(mentions(done.output, "naming another code gave 1 and (no driver to name it)"));
}

TEST_CASE("drop-in: the toolkit's stub is named") {
    const test::outcome done =
        test::run({setting("DROPIN_PROGRAM")}, test::with_fake_driver("stub").env);
    CHECK(mentions(done.output, "CUDA_ERROR_STUB_LIBRARY: "));
}

TEST_CASE("drop-in: each file has the default stream that it asks for") {
    // On the fake driver, only the legacy stream is idle.
    CHECK(output_of({setting("DROPIN_PROGRAM"), "--streams"}, test::with_fake_driver().env) ==
          "0 600 600\n");
}

TEST_CASE("drop-in: the compilers, other headers and newer functions need no library either") {
    if (test::windows) return test::skip("it needs the compilers");
    CHECK(output_of({setting("DROPIN_PROGRAM"), "--other", "headers"},
                    test::with_fake_driver().env) == "future 0 42\nNVRTC_SUCCESS\n");
}

TEST_CASE("drop-in: a library neither exports nor imports a function of the driver") {
    if (test::windows) return test::skip("it reads ELF files");
    const std::string symbols = output_of({"nm", "--dynamic", setting("DROPIN_LIBRARY")});
    CAPTURE(symbols);
    CHECK(mentions(symbols, "store_on_gpu"));
    CHECK(symbols.find(" cu") == std::string::npos);
}

GPU_TEST("drop-in: the program runs a kernel") {
    CHECK(output_of({setting("DROPIN_PROGRAM")}) == "the kernel stored 42\n");
}

}  // namespace dropin_test
}  // namespace
