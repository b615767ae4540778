#pragma once

#include <cudrive/core/immortal.hpp>

#include <string>
#include <system_error>

namespace cudrive::inline v2::detail {

/// What one library's result codes mean.
struct result_meanings {
    const char* name;
    std::string (*message)(int code);
    int out_of_memory = 0;                          ///< the code for that, if there is one
    bool (*is_fatal)(int code) noexcept = nullptr;  ///< whether a code means a lost context
};

/// Gives every library's codes the two conditions that `error` asks about.
class result_category final : public std::error_category {
public:
    constexpr explicit result_category(result_meanings of) noexcept : of_{of} {}

    [[nodiscard]] const char* name() const noexcept override { return of_.name; }
    [[nodiscard]] std::string message(int code) const override { return of_.message(code); }

    [[nodiscard]] std::error_condition default_error_condition(int code) const noexcept override {
        if (code != 0 && code == of_.out_of_memory) return std::errc::not_enough_memory;
        if (of_.is_fatal != nullptr && of_.is_fatal(code)) return std::errc::state_not_recoverable;
        return {code, *this};
    }

private:
    result_meanings of_;
};

/// Errors may be thrown and caught while statics are being destroyed.
using lasting_category = immortal<result_category>;

}  // namespace cudrive::inline v2::detail
