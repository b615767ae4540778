#pragma once

#include <cudrive/jit/cache.hpp>
#include <cudrive/jit/compile.hpp>
#include <cudrive/jit/detail/code_cache.hpp>

#include "support/process.hpp"
#include "support/test.hpp"

#include <filesystem>
#include <string>
#include <string_view>

namespace test {

inline std::string text_of(const cudrive::jit::image& image) {
    return {reinterpret_cast<const char*>(image.bytes().data()), image.bytes().size()};
}

/// A folder for sources, and an empty cache until the case ends.
class workspace {
public:
    workspace() {
        cudrive::jit::set_cache_folder(path("cache"));
        forget();
        // On a slow machine, earlier cases leave precompiled headers, which take part of the limit.
        cudrive::detail::code_cache<>::self({}).set_aside(0);
    }
    workspace(const workspace&) = delete;
    workspace& operator=(const workspace&) = delete;
    ~workspace() {
        cudrive::jit::set_cache_folder({});
        cudrive::jit::set_cache_limits({});
    }

    /// Empties the cache in memory.
    static void forget() {
        cudrive::jit::set_cache_limits(cudrive::jit::set_cache_limits({.memory_bytes = 0}));
    }

    [[nodiscard]] std::string path(const std::string& name) const {
        return folder_.path() + "/" + name;
    }

    /// Makes the file's folders too.
    void write(const std::string& name, std::string_view content) const {
        std::filesystem::create_directories(std::filesystem::path{path(name)}.parent_path());
        (void)folder_.write(name, content);
    }

private:
    scratch_folder folder_;
};

}  // namespace test
