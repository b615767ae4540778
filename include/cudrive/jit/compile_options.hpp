#pragma once

#include <cudrive/jit/image.hpp>

#include <stop_token>
#include <string>
#include <vector>

namespace cudrive::inline v2::jit {

/// A header that exists only in memory.
struct header {
    std::string name{};  ///< as `#include` spells it
    std::string text{};  ///< its content
};

/// How to compile. Name the members that you set, in this order.
struct compile_options {
    /// NVRTC's own options, one to a string, such as "--use_fast_math". The language is C++20
    /// unless one of them chooses another.
    std::vector<std::string> flags{};
    /// Folders to search for headers, ahead of the toolkit's.
    std::vector<std::string> include_paths{};
    /// Headers that are found ahead of any file.
    std::vector<header> headers{};
    /// Macros, each as "NAME" or "NAME=value".
    std::vector<std::string> defines{};
    /// Kernels and variables to instantiate, such as "sum<float>", for `image::lowered_name`.
    std::vector<std::string> name_expressions{};
    /// A cubin, PTX or LTO-IR.
    format output = format::cubin;
    /// The source's name in messages. By default "source.cu", or the path of the file.
    std::string name{};
    /// A stop request makes the call throw `cancelled`.
    std::stop_token stop{};
    /// False compiles afresh, and stores nothing.
    bool cache = true;
};

}  // namespace cudrive::inline v2::jit
