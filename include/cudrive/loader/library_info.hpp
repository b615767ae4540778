#pragma once

#include <string>

namespace cudrive::inline v2::api {

/// What became of the search for one library.
struct library_info {
    std::string name;             ///< such as "NVRTC"
    std::string path;             ///< the file that is open; empty if none is
    int version = 0;              ///< as the library states it: 12040 for 12.4
    std::string why_unavailable;  ///< empty if it is open; or else all that was tried
};

}  // namespace cudrive::inline v2::api
