#pragma once

#include <cudrive/driver/call_site.hpp>

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <string_view>
#include <system_error>

namespace cudrive::inline v2::detail {

/// What one process sends another: the driver's bytes, and what they stand for. It has no padding.
struct ipc_ticket {
    // NOLINTNEXTLINE(performance-enum-size): a smaller one would leave padding
    enum class kind : std::uint64_t { empty_buffer, standalone_buffer, pool_buffer, event };
    using driver_bytes = std::array<unsigned char, 64>;

    /// What to add when the driver will not open one.
    static constexpr std::string_view must_be_live =
        " (it must come from another process, which still holds what it exported)";

    template <class Native>
    static ipc_ticket issue(kind subject, const Native& native, std::size_t element_size = 0,
                            std::size_t count = 0) noexcept {
        ipc_ticket made{std::bit_cast<driver_bytes>(native), subject, element_size, count};
        made.checksum = made.sum();
        return made;
    }

    /// Throws unless it arrived whole, and stands for `wanted`. This catches accidents, not
    /// forgery.
    void require(kind wanted, const call_site& site) const {
        if (checksum != sum()) {
            site.refuse(std::errc::bad_message,
                        "the handle is blank or damaged, or from another version of cudrive");
        }
        if (what != wanted) {
            site.refuse(std::errc::invalid_argument, "the handle is that of ", describe(what),
                        ", not of ", describe(wanted));
        }
    }

    [[nodiscard]] std::size_t bytes() const noexcept { return count * element_size; }

    driver_bytes opaque{};
    kind what{};
    std::uint64_t element_size = 0;
    std::uint64_t count = 0;
    std::uint64_t checksum = 0;

private:
    static std::string_view describe(kind subject) noexcept {
        switch (subject) {
            case kind::standalone_buffer: return "a buffer from ipc::allocate";
            case kind::pool_buffer: return "a buffer from a shareable pool";
            case kind::event: return "an event";
            default: return "an empty buffer";
        }
    }

    [[nodiscard]] std::uint64_t sum() const noexcept {
        std::uint64_t hash = 1;  // the version of this layout
        const auto mix = [&](std::uint64_t word) { hash = (hash ^ word) * 0x100000001B3; };
        for (const unsigned char byte : opaque) mix(byte);
        mix(static_cast<std::uint64_t>(what));
        mix(element_size);
        mix(count);
        return hash;
    }
};

}  // namespace cudrive::inline v2::detail
