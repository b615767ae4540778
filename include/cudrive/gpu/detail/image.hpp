/// The driver takes code with no length, and would read past the end of an image that is cut short.
#pragma once

#include <cudrive/core/error.hpp>
#include <cudrive/core/text.hpp>

#include <algorithm>
#include <charconv>
#include <cstdint>
#include <cstring>
#include <source_location>
#include <string>
#include <string_view>
#include <system_error>
#include <vector>

namespace cudrive::inline v2::detail {

inline constexpr std::string_view elf_magic = "\177ELF";
inline constexpr std::string_view fatbin_magic = "\x50\xED\x55\xBA";
inline constexpr std::string_view lto_ir_magic = "\xED\x43\x4E\x7F";
inline constexpr std::string_view bitcode_magic = "BC\xC0\xDE";
inline constexpr std::string_view tile_ir_magic{"\177TileIR\0", 8};
inline constexpr std::string_view archive_magic = "!<arch>\n";

/// Whether a file that starts with these 64 bytes is binary code for a GPU, or may hold some.
inline bool may_hold_code(std::string_view start) {
    if (start.starts_with(elf_magic)) return start[16] == 1 || start[18] == '\xBE';  // or a cubin
    return start.starts_with(fatbin_magic) || start.starts_with(lto_ir_magic) ||
           start.starts_with(bitcode_magic) || start.starts_with(archive_magic) ||
           start.starts_with(tile_ir_magic);
}

/// Reads an image's headers, and throws if they point outside it.
class image_reader {
public:
    image_reader(std::string_view bytes, std::string_view what, std::source_location where) noexcept
        : bytes_{bytes}, what_{what}, where_{where} {}

    /// For an ELF file: whether it is a cubin, and not host code.
    [[nodiscard]] bool is_cubin() const {
        constexpr std::uint16_t cuda_machine = 190;
        require(0, 64);
        return read<std::uint16_t>(18) == cuda_machine;
    }

    /// For an ELF file: whether it is meant for a linker.
    [[nodiscard]] bool is_relocatable() const { return read<std::uint16_t>(16) == 1; }

    void check_cubin() const {
        if (!is_cubin()) {
            refuse(std::errc::executable_format_error, where_, what_,
                   " is host code, not a cubin, a fatbin or PTX");
        }
        check_elf();
    }

    void check_elf() const {
        constexpr std::uint32_t last_plain_section = 3;  // program bits, symbols, strings
        require_table(read<std::uint64_t>(32), read<std::uint16_t>(56), read<std::uint16_t>(54),
                      56);

        const auto sections = read<std::uint64_t>(40);
        const std::uint64_t section_size = read<std::uint16_t>(58);
        const std::uint64_t count = read<std::uint16_t>(60);
        require_table(sections, count, section_size, 64);
        for (std::uint64_t i = 1; i < count; ++i) {
            const std::uint64_t at = sections + (i * section_size);
            if (read<std::uint32_t>(at + 4) <= last_plain_section) {
                require(read<std::uint64_t>(at + 24), read<std::uint64_t>(at + 32));
            }
        }
    }

    void check_fatbin() const { require(read<std::uint16_t>(6), read<std::uint64_t>(8)); }

    /// For a cubin: the symbols that no other input of a link may define too.
    [[nodiscard]] std::vector<std::string_view> strong_definitions() const {
        constexpr std::uint32_t symbol_table = 2;
        constexpr std::uint32_t no_bits = 8;
        constexpr std::uint8_t shared_memory = 0x40;
        constexpr std::uint64_t symbol_size = 24;
        constexpr std::uint16_t first_special_section = 0xFF00;  // such as that of common symbols
        const auto section = [&](std::uint64_t i) { return read<std::uint64_t>(40) + (i * 64); };
        std::vector<std::string_view> names;
        for (std::uint64_t i = 1; i < read<std::uint16_t>(60); ++i) {
            if (read<std::uint32_t>(section(i) + 4) != symbol_table) continue;
            const std::string_view symbols = content_of(section(i));
            const std::string_view strings =
                content_of(section(read<std::uint32_t>(section(i) + 40)));
            const image_reader table{symbols, what_, where_};
            for (std::uint64_t at = 0; at < symbols.size(); at += symbol_size) {
                const bool global = table.read<std::uint8_t>(at + 4) >> 4U == 1;
                const auto home = table.read<std::uint16_t>(at + 6);
                if (!global || home == 0 || home >= first_special_section) continue;
                // A link gives `extern __shared__` arrays a place, and still no size.
                if (table.read<std::uint8_t>(at + 5) == shared_memory &&
                    table.read<std::uint64_t>(at + 16) == 0)
                    continue;
                // Once linked, a common symbol looks like any other that starts as zero.
                if (!is_relocatable() && read<std::uint32_t>(section(home) + 4) == no_bits)
                    continue;
                const std::string_view name = strings.substr(
                    std::min<std::size_t>(table.read<std::uint32_t>(at), strings.size()));
                names.push_back(name.substr(0, name.find('\0')));
            }
        }
        return names;
    }

    /// The content of each member of an archive.
    [[nodiscard]] std::vector<std::string_view> members() const {
        constexpr std::uint64_t header_size = 60;
        std::vector<std::string_view> all;
        for (std::uint64_t at = archive_magic.size(); at < bytes_.size();) {
            require(at, header_size);
            const char* digits = bytes_.data() + at + 48;
            std::uint64_t size = 0;
            if (std::from_chars(digits, digits + 10, size).ec != std::errc{}) {
                refuse(std::errc::executable_format_error, where_, what_,
                       " is damaged: the member at offset ", at, " has no size");
            }
            require(at + header_size, size);
            all.push_back(bytes_.substr(at + header_size, size));
            at += header_size + size + (size % 2);
        }
        return all;
    }

    /// LLVM bitcode is a row of blocks, and the second word of each counts the words that follow.
    void check_bitcode() const {
        constexpr std::uint8_t block_start = 1;
        std::uint64_t at = bitcode_magic.size();
        require(at, 8);
        while (at < bytes_.size() && (read<std::uint8_t>(at) & 3U) == block_start) {
            const std::uint64_t size = std::uint64_t{4} * read<std::uint32_t>(at + 4);
            require(at + 8, size);
            at += 8 + size;
        }
    }

    /// Tile IR has a version, and then sections up to a zero. Each has a number, whose top bit says
    /// that it is aligned; its length; that alignment, if so; and padding.
    void check_tile_ir() const {
        std::uint64_t at = tile_ir_magic.size() + 4;
        for (auto section = read<std::uint8_t>(at++); section != 0;
             section = read<std::uint8_t>(at++)) {
            const std::uint64_t size = read_variable(at);
            const std::uint64_t alignment = section >= 128 ? read_variable(at) : 1;
            if (alignment > 1) at += (alignment - (at % alignment)) % alignment;
            require(at, size);
            at += size;
        }
    }

private:
    // Seven bits a byte, the lowest first. No image needs over 35.
    std::uint64_t read_variable(std::uint64_t& at) const {
        std::uint64_t value = 0;
        for (unsigned shift = 0; shift < 35; shift += 7) {
            const std::uint64_t byte = read<std::uint8_t>(at++);
            value |= (byte & 127U) << shift;
            if (byte < 128) break;
        }
        return value;
    }

    [[nodiscard]] std::string_view content_of(std::uint64_t section_header) const {
        const auto offset = read<std::uint64_t>(section_header + 24);
        const auto size = read<std::uint64_t>(section_header + 32);
        require(offset, size);
        return bytes_.substr(offset, size);
    }
    // A reader takes `least` bytes of each entry, whatever size the header claims for them.
    void require_table(std::uint64_t offset, std::uint64_t count, std::uint64_t entry_size,
                       std::uint64_t least) const {
        require(offset, count * std::max(entry_size, least));
    }

    void require(std::uint64_t offset, std::uint64_t size) const {
        if (offset > bytes_.size() || size > bytes_.size() - offset) {
            refuse(std::errc::executable_format_error, where_, what_,
                   " is cut short or damaged: it has ", bytes_.size(), " bytes, and refers to ",
                   size, " at offset ", offset);
        }
    }

    template <class Number>
    [[nodiscard]] Number read(std::uint64_t offset) const {
        require(offset, sizeof(Number));
        Number value{};
        std::memcpy(&value, bytes_.data() + offset, sizeof value);
        return value;
    }

    std::string_view bytes_;
    std::string_view what_;
    std::source_location where_;
};

/// An aligned, terminated copy of a cubin, a fatbin, PTX or Tile IR, safe to give the driver.
inline std::string loadable_image(std::string_view bytes, std::string_view what,
                                  std::source_location where) {
    if (bytes.empty()) refuse(std::errc::executable_format_error, where, what, " is empty");
    if (bytes.starts_with(elf_magic)) {
        image_reader{bytes, what, where}.check_cubin();
        return std::string{bytes};
    }
    if (bytes.starts_with(fatbin_magic)) {
        image_reader{bytes, what, where}.check_fatbin();
        return std::string{bytes};
    }
    if (bytes.starts_with(tile_ir_magic)) {
        image_reader{bytes, what, where}.check_tile_ir();
        return std::string{bytes};
    }
    if (bytes.starts_with(lto_ir_magic)) {
        refuse(std::errc::executable_format_error, where, what,
               " is LTO-IR, which needs jit::link first");
    }

    std::string ptx = clean_text(bytes, what, where);
    if (ptx.find(".version") == std::string::npos) {
        refuse(std::errc::executable_format_error, where, what,
               " is not a cubin, a fatbin or PTX; CUDA C++ needs jit::compile first, and a file's "
               "name needs from_file");
    }
    // The assembler rejects other characters than ASCII even in comments and file names.
    for (char& c : ptx) {
        if (static_cast<unsigned char>(c) > 127) c = '?';
    }
    return ptx;
}

/// The number, such as "9.0", after the first `label` in `text` that has one; or else empty.
inline std::string_view version_after(std::string_view text, std::string_view label) {
    for (auto at = text.find(label); at != std::string_view::npos; at = text.find(label)) {
        text.remove_prefix(at + label.size());
        while (text.starts_with(' ') || text.starts_with('\t')) text.remove_prefix(1);
        const std::string_view number = text.substr(0, text.find_first_not_of("0123456789."));
        if (!number.empty()) return number;
    }
    return {};
}

/// Explains a refusal of `code` by a driver for CUDA `driver_release`, which is older than its PTX.
inline std::string newer_ptx_message(std::string_view code, std::string_view driver_release) {
    std::string text = "its PTX";
    if (!code.starts_with(fatbin_magic)) {
        const std::string_view version = version_after(code, ".version");
        const std::string_view release = version_after(code, "tools, release");
        if (!version.empty()) text += concat(" ", version);
        if (!release.empty()) text += concat(", from CUDA ", release, ",");
    }
    return concat(text, " is newer than the driver, which is for CUDA ", driver_release,
                  "; compile to a cubin, or update the driver");
}

}  // namespace cudrive::inline v2::detail
