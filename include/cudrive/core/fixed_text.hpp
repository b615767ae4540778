#pragma once

#include <array>
#include <cstddef>
#include <string_view>

namespace cudrive::inline v2::detail {

/// A string for places that may neither throw nor allocate. What does not fit is cut off.
template <std::size_t Capacity>
class fixed_text {
public:
    constexpr fixed_text() = default;

    template <class... Parts>
    constexpr fixed_text& append(const Parts&... parts) noexcept {
        (add(parts), ...);
        return *this;
    }

    constexpr void clear() noexcept { text_[size_ = 0] = '\0'; }

    [[nodiscard]] constexpr bool empty() const noexcept { return size_ == 0; }
    [[nodiscard]] constexpr const char* c_str() const noexcept { return text_.data(); }
    [[nodiscard]] constexpr std::string_view view() const noexcept { return {text_.data(), size_}; }

private:
    constexpr void add(std::string_view part) noexcept {
        size_ += part.copy(text_.data() + size_, Capacity - size_);
        text_[size_] = '\0';
    }

    std::size_t size_ = 0;
    std::array<char, Capacity + 1> text_{};
};

}  // namespace cudrive::inline v2::detail
