#pragma once

#include <cudrive/core/error.hpp>

#include <compare>
#include <string>

namespace cudrive::inline v2 {

/// A GPU architecture, by its compute capability: `arch{9, 0}` is sm_90.
class arch {
public:
    /// A `letter` unlocks features that later GPUs may lack: 'a' for those of this architecture
    /// alone, as in sm_90a, or 'f' for those of its family, as in sm_100f.
    constexpr arch(int major_number, int minor_number, char letter = '\0') noexcept
        : major_{major_number}, minor_{minor_number}, suffix_{letter} {}

    /// The 9 of 9.0.
    [[nodiscard]] constexpr int major_version() const noexcept { return major_; }

    /// The 0 of 9.0.
    [[nodiscard]] constexpr int minor_version() const noexcept { return minor_; }

    /// The 'a' of sm_90a; zero if there is none.
    [[nodiscard]] constexpr char suffix() const noexcept { return suffix_; }

    /// As compilers spell it, such as "sm_90" or "sm_90a".
    [[nodiscard]] std::string name() const {
        std::string spelled = detail::concat("sm_", major_, minor_);
        if (suffix_ != '\0') spelled += suffix_;
        return spelled;
    }

    /// Newer architectures are greater. One with a suffix follows its plain form.
    friend constexpr auto operator<=>(const arch&, const arch&) = default;

    /// Whether both are the same. nvcc 13.0 would leave the implicit one undefined.
    friend constexpr bool operator==(const arch&, const arch&) = default;

private:
    int major_;
    int minor_;
    char suffix_;
};

}  // namespace cudrive::inline v2
