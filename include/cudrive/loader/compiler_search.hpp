#pragma once

#include <cudrive/core/fixed_text.hpp>
#include <cudrive/core/os/path.hpp>
#include <cudrive/core/os/types.hpp>
#include <cudrive/loader/search.hpp>

#include <cuda.h>

#include <initializer_list>
#include <string_view>

namespace cudrive::inline v2::detail {

/// A number that is not negative, in decimal.
constexpr fixed_text<15> decimal(int number) noexcept {
    const char last = static_cast<char>('0' + (number % 10));
    fixed_text<15> text = number < 10 ? fixed_text<15>{} : decimal(number / 10);
    return text.append(std::string_view{&last, 1});
}

/// The release of the headers that the program is compiled against: "13" and "0".
inline constexpr fixed_text<15> cuda_major = decimal(CUDA_VERSION / 1000);
inline constexpr fixed_text<15> cuda_minor = decimal(CUDA_VERSION % 1000 / 10);

/// Where toolkits and conda environments keep this processor's `lib` and `include`.
#ifdef __aarch64__
inline constexpr std::string_view target_folder = "targets/sbsa-linux";
#else
inline constexpr std::string_view target_folder = "targets/x86_64-linux";
#endif

/// What one compiler library is called, and where it strays from the common layout.
struct compiler_files {
    fixed_text<31> name;           ///< its soname, or its DLL's name
    const char* cuda12_wheel;      ///< its folder below `nvidia/`; later wheels share one
    const char* cuda12_name{};     ///< its name there, if that is not the soname
    const char* toolkit_folder{};  ///< a folder of its own in a toolkit, if it has one
};

/// `stem` and the headers' major version: "libnvrtc.so.13", or with an ending "nvrtc64_130_0.dll".
constexpr fixed_text<31> with_major(std::string_view stem, std::string_view ending = {}) noexcept {
    return fixed_text<31>{}.append(stem, cuda_major.view(), ending);
}

/// The one order in which NVRTC, nvJitLink, NVVM, nvFatbin and cuFile are looked for.
class compiler_search {
public:
    compiler_search(library_search& search, const compiler_files& files) noexcept
        : search_{&search}, files_{&files} {}

    void run() noexcept {
        search_->try_loaded(files_->name.c_str());

        const path cuda_path = os::trusted_variable("CUDA_PATH");
        const path cuda_home = os::trusted_variable("CUDA_HOME");
        try_toolkit(cuda_path);
        if (cuda_home.view() != cuda_path.view()) try_toolkit(cuda_home);

        const path venv = os::trusted_variable("VIRTUAL_ENV");
        path conda = os::trusted_variable("CONDA_PREFIX");
        try_python(venv.empty() ? conda : venv);
        if (os::windows && !conda.empty()) conda.append("/Library");
        try_toolkit(conda);

        search_->try_system(files_->name.c_str());
        try_usual_toolkits();
    }

private:
    using path = os::path_text;

    // A folder that does not exist takes one line of the report, so that the whole order fits.
    bool worth_searching(const path& root) noexcept {
        return os::is_absolute(root.view()) && search_->try_existing(root.c_str());
    }

    void try_in(const path& root, std::string_view below, const char* name = nullptr) noexcept {
        path file{root};
        file.append("/", below, "/", name != nullptr ? name : files_->name.view());
        if (search_->try_existing(file.c_str())) search_->try_file(file.c_str());
    }

    void try_toolkit(const path& root) noexcept {
        if (!worth_searching(root)) return;
        if (files_->toolkit_folder != nullptr) try_in(root, files_->toolkit_folder);
        if (os::windows) {
            for (const char* below : {"bin/x64", "bin/x86_64", "bin"}) try_in(root, below);
        } else {
            for (const char* below : {"lib64", "lib"}) try_in(root, below);
            try_in(root, fixed_text<31>{}.append(target_folder, "/lib").view());
        }
    }

    void try_usual_toolkits() noexcept {
        path root;
        if (os::windows) {
            root = os::trusted_variable("ProgramFiles");
            if (root.empty()) return;
            try_toolkit(root.append("/NVIDIA GPU Computing Toolkit/CUDA/v", cuda_major.view(), ".",
                                    cuda_minor.view()));
        } else {
            try_toolkit(root.append("/usr/local/cuda"));
            try_toolkit(root.append("-", cuda_major.view()));
            try_toolkit(root.append(".", cuda_minor.view()));
            try_toolkit(path{}.append("/opt/cuda"));
        }
    }

    void try_python(const path& prefix) noexcept {
        if (!worth_searching(prefix)) return;
        path lib{prefix};
        if (os::windows) {
            try_wheels(lib.append("/Lib"));
            return;
        }
        bool has_python = false;
        os::for_each_name_in(lib.append("/lib").c_str(), [&](std::string_view name) {
            if (!name.starts_with("python")) return;
            has_python = true;
            try_wheels(path{lib}.append("/", name));
        });
        if (!has_python) search_->note(lib.c_str(), "holds no Python packages");
    }

    void try_wheels(path python) noexcept {
        const path& nvidia = python.append("/site-packages/nvidia");
        if constexpr (CUDA_VERSION >= 13000) {
            try_in(nvidia, with_major("cu", os::windows ? "/bin/x86_64" : "/lib").view());
        } else {
            try_in(nvidia, files_->cuda12_wheel, files_->cuda12_name);
        }
    }

    library_search* search_;
    const compiler_files* files_;
};

/// A `library_spec::search` for one compiler library.
template <const compiler_files& Files>
void search_for_compiler(library_search& search) noexcept {
    compiler_search{search, Files}.run();
}

/// Calls a library's `version(&major, &minor)`, and gives a number like CUDA_VERSION.
template <class Result, class Number>
int major_and_minor(void* function) noexcept {
    Number major = 0;
    Number minor = 0;
    reinterpret_cast<Result (*)(Number*, Number*)>(function)(&major, &minor);
    return static_cast<int>((major * 1000) + (minor * 10));
}

}  // namespace cudrive::inline v2::detail
