#pragma once

#include <cudrive/core/file.hpp>
#include <cudrive/io.hpp>

#include "support/process.hpp"
#include "support/rig.hpp"
#include "support/test.hpp"

#include <algorithm>
#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

namespace test {

inline constexpr std::size_t block = cudrive::detail::staging_pool::block_bytes;

/// Bytes whose period is a prime, so that a misplaced piece shows.
inline std::string noise(std::size_t bytes, std::uint32_t seed = 1) {
    std::string made;
    while (made.size() < std::min<std::size_t>(bytes, 10'007)) {
        seed = (seed * 1'664'525U) + 1'013'904'223U;
        made += static_cast<char>(seed >> 24U);
    }
    while (made.size() < bytes) made.append(made, 0, bytes - made.size());
    return made;
}

inline std::string text_of(const cudrive::stream& on, cudrive::device_span<const char> memory) {
    std::string text(memory.size(), '\0');
    cudrive::copy_blocking(on, memory, text);
    return text;
}

/// Whether they are equal. If not, it says where they differ instead of printing them.
inline bool same_bytes(std::string_view got, std::string_view wanted) {
    if (got == wanted) return true;
    const auto at = std::mismatch(got.begin(), got.end(), wanted.begin(), wanted.end());
    MESSAGE(got.size(), " bytes for ", wanted.size(), ", which differ from ",
            at.first - got.begin());
    return false;
}

/// The memory that `check_exact_bytes` needs.
inline constexpr std::size_t exact_bytes_room = (3 * block) + 64;

/// Reads and writes at odd offsets and sizes, and checks every byte in and around each transfer.
inline void check_exact_bytes(const cudrive::stream& on, cudrive::device_span<char> memory,
                              cudrive::io::cufile_policy policy, bool expect_cufile) {
    using namespace cudrive;
    constexpr std::array<std::pair<std::size_t, std::size_t>, 6> extents{
        {{7, 0}, {0, 1}, {4095, 2}, {0, block}, {block - 1, 4099}, {513, (3 * block) + 5}}};
    const scratch_folder folder;
    const std::string original = noise((3 * block) + 1000);
    const io::file source{folder.write("source", original), {.cufile = policy}};
    const io::file target{folder.path() + "/target", {io::file_mode::update, policy}};
    const auto check_route = [&](const io::file_route& route) {
        CHECK_MESSAGE(route.used_cufile == expect_cufile, route.why_staged);
        CHECK(route.why_staged.empty() == route.used_cufile);
    };

    std::string written;
    for (const auto& extent : extents) {
        const auto [offset, bytes] = extent;
        INFO(extent.second, " bytes at ", extent.first);
        const device_span<char> around = memory.first(bytes + 6);
        fill(on, around, '#');
        check_route(source.read_blocking(on, around.subspan(3, bytes), offset));
        CHECK(same_bytes(text_of(on, around), "###" + original.substr(offset, bytes) + "###"));

        // Elsewhere, so that it changes what the others wrote, and leaves holes.
        const std::size_t at = 3 * offset / 2;
        check_route(target.write_blocking(on, around.subspan(3, bytes), at));
        if (bytes == 0) continue;
        written.resize(std::max(written.size(), at + bytes));
        written.replace(at, bytes, original, offset, bytes);
        CHECK(same_bytes(detail::read_file(target.path(), {}), written));
    }
}

}  // namespace test
