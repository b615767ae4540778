/// The PTX of the kernels that batches use in place of the driver's copies, fills and events. A
/// graph made only of kernels is launched fastest, and holds none of the GPU's hardware queues.
#pragma once

#include <cudrive/core/error.hpp>

#include <array>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

namespace cudrive::inline v2::detail {

/// What both kernels take.
struct write_arguments {
    std::uint64_t to = 0;
    std::uint64_t bytes = 0;
    std::array<std::uint64_t, 2> source{};  ///< an address, or a pattern
    std::uint64_t word = 0;                 ///< these two are of a `signal_word`, or zero
    std::uint64_t counter = 0;
};

/// A loop in which the grid writes the rest of the bytes, `width` at a time, if the addresses allow
/// that and as far as whole units go. `write` stores the unit for offset `%at` to `[%place]`.
inline std::string ptx_loop(std::size_t width, std::string_view write) {
    // clang-format off
    return concat(
        "and.b64 %x, %alignment, ", width - 1, ";\n"
        "setp.ne.u64 %p, %x, 0;\n"
        "@%p bra skip", width, ";\n"
        "and.b64 %end, %bytes, -", width, ";\n"
        "mad.lo.u64 %at, %thread, ", width, ", %done;\n"
        "mov.u64 %done, %end;\n"
        "next", width, ":\n"
        "setp.ge.u64 %p, %at, %end;\n"
        "@%p bra skip", width, ";\n"
        "add.u64 %place, %to, %at;\n",
        write,
        "mad.lo.u64 %at, %threads, ", width, ", %at;\n"
        "bra next", width, ";\n"
        "skip", width, ":\n");
    // clang-format on
}

/// How a kernel that has a `word` ends: its last block adds one to that, behind a barrier that
/// makes all earlier writes visible first. The count is kept on the device too, so that the
/// arguments never change and nothing is read across the bus.
inline constexpr std::string_view ptx_signal = R"(@%quiet ret;
bar.sync 0;
@!%first ret;
sub.u32 %r3, %r3, 1;
setp.eq.u32 %p, %r3, 0;
@%p bra signal;
membar.gl;
atom.global.inc.u32 %r0, [%counter+8], %r3;
setp.ne.u32 %p, %r0, %r3;
@%p ret;
signal:
add.u64 %count, %count, 1;
st.volatile.global.u64 [%counter], %count;
membar.sys;
st.volatile.global.u64 [%word], %count;
ret;
)";

/// A kernel that takes a `write_arguments`, for a grid of any size.
inline std::string ptx_writer(std::string_view name, std::string_view body) {
    return concat(".visible .entry ", name, R"((.param .u64 to, .param .u64 bytes,
.param .u64 low, .param .u64 high, .param .u64 word, .param .u64 counter) {
.reg .u64 %to, %bytes, %low, %high, %word, %counter, %count;
.reg .u64 %from, %alignment, %thread, %threads, %done, %end, %at, %place, %x;
.reg .u32 %r<4>;
.reg .pred %p, %quiet, %first;
ld.param.u64 %to, [to];
ld.param.u64 %bytes, [bytes];
ld.param.u64 %low, [low];
ld.param.u64 %high, [high];
ld.param.u64 %word, [word];
ld.param.u64 %counter, [counter];
mov.u32 %r0, %ctaid.x;
mov.u32 %r1, %ntid.x;
mov.u32 %r2, %tid.x;
mov.u32 %r3, %nctaid.x;
setp.eq.u64 %quiet, %word, 0;
setp.eq.and.u32 %first, %r2, 0, !%quiet;
@%first ld.volatile.global.u64 %count, [%counter];
mad.lo.u32 %r0, %r0, %r1, %r2;
cvt.u64.u32 %thread, %r0;
mul.wide.u32 %threads, %r3, %r1;
mov.u64 %done, 0;
mov.u64 %alignment, %to;
)",
                  body, ptx_signal, "}\n");
}

inline std::string own_code() {
    // The loads are volatile, since the host may have written the memory since the last launch.
    const auto copy = [](std::size_t width, std::string_view type, std::string_view value) {
        return ptx_loop(width, concat("add.u64 %x, %from, %at;\n"
                                      "ld.volatile.global.",
                                      type, " ", value,
                                      ", [%x];\n"
                                      "st.global.",
                                      type, " [%place], ", value, ";\n"));
    };
    // The byte at offset i is byte i % 16 of the pattern.
    const auto fill = [](std::size_t width, std::string_view type) {
        return ptx_loop(width, concat(R"(cvt.u32.u64 %r0, %at;
and.b32 %r1, %r0, 8;
setp.eq.u32 %p, %r1, 0;
selp.b64 %x, %low, %high, %p;
and.b32 %r0, %r0, 7;
shl.b32 %r0, %r0, 3;
shr.u64 %x, %x, %r0;
cvt.u32.u64 %r0, %x;
st.global.)",
                                      type, " [%place], %r0;\n"));
    };
    return concat(".version 6.0\n.target sm_50\n.address_size 64\n",
                  ptx_writer("cudrive_batch_copy",
                             concat("mov.u64 %from, %low;\nor.b64 %alignment, %to, %from;\n",
                                    copy(16, "v2.u64", "{%low, %high}"), copy(4, "u32", "%r0"),
                                    copy(1, "u8", "%r0"))),
                  ptx_writer("cudrive_batch_fill",
                             concat(ptx_loop(16, "st.global.v2.u64 [%place], {%low, %high};\n"),
                                    fill(4, "u32"), fill(1, "u8"))));
}

}  // namespace cudrive::inline v2::detail
