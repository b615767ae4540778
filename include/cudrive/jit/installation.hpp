#pragma once

#include <cudrive/api/nvrtc.hpp>
#include <cudrive/api/nvvm.hpp>
#include <cudrive/core/error.hpp>
#include <cudrive/core/os/path.hpp>
#include <cudrive/core/os/types.hpp>
#include <cudrive/loader/compiler_search.hpp>
#include <cudrive/loader/errc.hpp>
#include <cudrive/loader/lazy_library.hpp>

#include <string>
#include <vector>

namespace cudrive::inline v2::detail {

/// A compiler library and the files that were installed with it. What is absent is empty.
struct installation {
    std::string library;  ///< the real path of the open file
    int version = 0;      ///< as the library states it; NVVM's is 2000 in every CUDA release
    std::vector<std::string> include_folders;  ///< CUDA's headers and CCCL
    std::string libdevice;                     ///< the path of libdevice.10.bc
};

/// Whether there is such a file or folder. One that cannot be reached is absent.
inline bool is_installed(const std::string& path) noexcept {
    return os::exists(path.c_str());
}

/// Without its links; or as it is, if they cannot be followed.
inline std::string resolved(const std::string& path) {
    const os::path_text real = os::real_path(path.c_str());
    return real.empty() ? path : real.c_str();
}

inline std::string parent_of(const std::string& path) {
    const auto slash = path.rfind('/');
    return slash != std::string::npos ? path.substr(0, slash) : "";
}

/// The folders over which the installation of a library file is spread.
inline std::vector<std::string> installation_roots(const std::string& library) {
    std::string root = parent_of(parent_of(library));
    if (os::windows && root.ends_with("/bin")) root = parent_of(root);  // from bin/x64
    if (root.ends_with("/nvvm")) root = parent_of(root);
    const std::string above = parent_of(root);

    if (above.ends_with("/targets")) return {root, parent_of(above)};
    // Each wheel of CUDA 12 has a folder to itself. The compiler's holds the headers in crt/.
    if (root.ends_with("/cuda_nvrtc") || root.ends_with("/cuda_nvcc")) {
        return {above + "/cuda_runtime", above + "/cuda_nvcc", above + "/cuda_cccl"};
    }
    const std::string target = concat(root, "/", target_folder);
    if (is_installed(target)) return {target, root};
    return {root};
}

/// Fills in the parts that `found` lacks from the installation around `library`.
inline void add_parts_around(const std::string& library, installation& found) {
    // A conda environment's own include folder may hold another CCCL, for host code. So a folder
    // counts only if it is the first to offer something.
    std::vector<std::string> sought;
    if (found.include_folders.empty()) sought = {"cuda_fp16.h", "crt/host_defines.h", "cuda/std"};

    for (const std::string& root : installation_roots(library)) {
        // The last two are where conda puts CCCL on Windows.
        for (const char* below : {"", "/cccl", "/targets/x64", "/targets/x64/cccl"}) {
            const std::string folder = root + "/include" + below;
            const auto offered = [&](const std::string& file) {
                return is_installed(concat(folder, "/", file));
            };
            if (std::erase_if(sought, offered) != 0) {
                found.include_folders.push_back(resolved(folder));
            }
        }
        const std::string libdevice = root + "/nvvm/libdevice/libdevice.10.bc";
        if (found.libdevice.empty() && is_installed(libdevice)) found.libdevice = libdevice;
    }
}

/// The installation of the library that was opened as `file`, a path with forward slashes.
inline installation installation_at(const std::string& file, int version) {
    installation found{resolved(file), version, {}, {}};
    add_parts_around(found.library, found);
    // Some package managers keep each package apart, and join them in a tree of links.
    if (found.library != file) add_parts_around(file, found);
    return found;
}

/// Opens a library. All is empty if that fails.
inline installation installation_of(lazy_library& library) {
    if (library.open() != loader_errc{}) return {};
    return installation_at(std::string{library.description()}, library.version());
}

/// NVRTC's installation, found at the first call from any thread.
inline const installation& nvrtc_installation() {
    static const auto* const found = new installation{installation_of(nvrtc_library)};
    return *found;
}

#if CUDRIVE_HAS_NVVM
/// NVVM's installation, found at the first call from any thread.
inline const installation& nvvm_installation() {
    static const auto* const found = new installation{installation_of(nvvm_library)};
    return *found;
}
#endif

}  // namespace cudrive::inline v2::detail
