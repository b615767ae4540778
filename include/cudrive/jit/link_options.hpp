#pragma once

#include <cudrive/jit/image.hpp>

#include <string>
#include <vector>

namespace cudrive::inline v2::jit {

/// Which linker does the work.
enum class linker : unsigned char {
    automatic,  ///< nvJitLink; or the driver's, if nvJitLink is missing or too old
    nvjitlink,  ///< needs no GPU or driver
    driver,     ///< needs a GPU, and does no link-time optimisation
};

/// How to link.
struct link_options {
    /// nvJitLink's options. The driver's linker takes `-O<n>`, `-maxrregcount=<n>`, `-g` and
    /// `-lineinfo`.
    std::vector<std::string> flags{};
    /// A cubin, or PTX if all the code is LTO-IR.
    jit::format output = jit::format::cubin;
    /// Optimises the LTO-IR inside fatbins, objects and archives. An LTO-IR input implies it.
    bool lto = false;
    /// Which one does the work.
    jit::linker linker = jit::linker::automatic;
};

}  // namespace cudrive::inline v2::jit
