#pragma once

#include <cudrive/io/detail/cufile_calls.hpp>

#include <cstdint>

namespace cudrive::inline v2::io {

/// What a file is opened for.
enum class file_mode : std::uint8_t {
    read,     ///< reading; it must exist
    update,   ///< reading and writing; it is created if it is missing
    replace,  ///< the same, in a new file that takes the old one's place when it is closed
};

/// When a file's data goes through cuFile. Otherwise it is staged through pinned memory.
enum class cufile_policy : std::uint8_t {
    automatic,  ///< `prefer` where the nvidia-fs kernel module is loaded, and `never` elsewhere
    prefer,     ///< unless cuFile is absent, or fails or refuses the file or the memory
    require,    ///< always; what `prefer` would get round is an error
    never,      ///< cuFile is not even loaded
};

/// How to open a file.
struct file_options {
    file_mode mode = file_mode::read;                 ///< what for
    cufile_policy cufile = cufile_policy::automatic;  ///< which way its data goes
};

}  // namespace cudrive::inline v2::io
