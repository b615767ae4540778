#pragma once

#include <cudrive/core/immortal.hpp>
#include <cudrive/core/immovable.hpp>

#include <clocale>
#include <mutex>
#include <string>

namespace cudrive::inline v2::detail {

/// Puts back the process's locale, which several NVRTCs of CUDA 12 change. Only the first of
/// compiles that overlap notes it, since the others may see what NVRTC has set.
class locale_keeper : immovable {
public:
    explicit locale_keeper(bool needed) : needed_{needed} {
        if (!needed_) return;
        shared& all = self();
        const std::lock_guard lock{all.mutex};
        if (all.compiles == 0) all.locale = set(nullptr);
        ++all.compiles;
    }

    ~locale_keeper() {
        if (!needed_) return;
        shared& all = self();
        const std::lock_guard lock{all.mutex};
        --all.compiles;
        if (all.locale != set(nullptr)) set(all.locale.c_str());
    }

private:
    struct shared {
        std::mutex mutex;
        int compiles = 0;
        std::string locale;
    };

    static shared& self() {
        static immortal<shared> instance;
        return *instance;
    }

    static const char* set(const char* name) noexcept {
        return std::setlocale(LC_ALL, name);  // NOLINT(concurrency-mt-unsafe): nor is NVRTC's call
    }

    bool needed_;
};

}  // namespace cudrive::inline v2::detail
