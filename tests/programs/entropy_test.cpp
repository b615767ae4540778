#include <cudrive/gpu/device.hpp>

#include "programs/example.hpp"
#include "support/test.hpp"

#include <cstddef>
#include <filesystem>
#include <string>
#include <utility>
#include <vector>

namespace {
namespace entropy_test {

using test::mentions;

constexpr std::size_t piece = std::size_t{4} << 20U;  // what the example reads at once

std::vector<std::string> entropy(std::vector<std::string> arguments = {}) {
    return test::example("EXAMPLE_ENTROPY", std::move(arguments));
}

void check_file(const std::string& content, const std::string& bits) {
    const test::scratch_folder folder;
    const std::string output = test::output_of(entropy({folder.write("input", content)}));
    CHECK(mentions(output, ", " + std::to_string(content.size()) + " bytes"));
    CHECK(mentions(output, "\nentropy: " + bits + " bits/byte\n"));
}

DRIVER_TEST("entropy: small files with known entropies") {
    check_file("", "0.0000");
    check_file("x", "0.0000");
    check_file("aab", "0.9183");
    std::string every_byte;
    for (int byte = 0; byte < 256; ++byte) every_byte += static_cast<char>(byte);
    check_file(every_byte, "8.0000");
}

DRIVER_TEST("entropy: sizes around one piece") {
    for (const std::size_t size : {piece - 1, piece, piece + 1}) {
        check_file(std::string(size / 2, '\0') + std::string(size - size / 2, '\xff'), "1.0000");
    }
}

DRIVER_TEST("entropy: more pieces than lanes, each counted once") {
    std::string content;
    for (const char letter : {'a', 'b', 'c', 'd', 'e', 'f'}) content.append(piece, letter);
    check_file(content, "2.5850");
}

GPU_TEST("entropy: a count beyond 32 bits") {
    if (!test::setting("EXAMPLES_INSTRUMENTED").empty()) {
        return test::skip("an instrumented build is too slow for 4 GiB");
    }
    const test::scratch_folder folder;
    const std::string sparse = folder.write("zeros", "");
    std::filesystem::resize_file(sparse, (std::size_t{1} << 32U) + 5);
    CHECK(mentions(test::output_of(entropy({sparse})), ", 4294967301 bytes"));
}

DRIVER_TEST("entropy: a pipe") {
    if (test::windows) return test::skip("it needs a shell");
    for (const char* name : {"-", "/dev/stdin"}) {
        std::vector<std::string> command = entropy({name});
        command.insert(
            command.begin(),
            {"sh", "-c", R"(yes abc | head -c 5000000 | $CUDRIVE_TEST_EMULATOR "$@")", "sh"});
        const std::string output = test::output_of(command);
        CHECK(mentions(output, ", 5000000 bytes"));
        CHECK(mentions(output, "entropy: 2.0000 bits/byte"));
    }
}

DRIVER_TEST("entropy: with no file it reads itself") {
    if (test::windows) return test::skip("it needs /proc");
    const std::string output = test::output_of(entropy());
    const auto size = std::filesystem::file_size(test::setting("EXAMPLE_ENTROPY"));
    CHECK(mentions(output, "device: " + cudrive::device{0}.name()));
    CHECK(mentions(output, ", " + std::to_string(size) + " bytes"));
    CHECK(mentions(output, "throughput: "));
}

DRIVER_TEST("entropy: a missing file, a folder and a wrong option are refused") {
    const test::scratch_folder folder;
    const test::outcome missing = test::run(entropy({folder.path() + "/absent"}));
    CHECK(missing.status == 1);
    CHECK(mentions(missing.output, "/absent': No such file"));

    const test::outcome directory = test::run(entropy({folder.path()}));
    CHECK(directory.status == 1);
    CHECK(
        mentions(directory.output, folder.path() + (test::windows ? "': " : "': Is a directory")));

    const test::outcome option = test::run(entropy({"--fast"}));
    CHECK(option.status == 2);
    CHECK(mentions(option.output, "usage: "));
}

}  // namespace entropy_test
}  // namespace
