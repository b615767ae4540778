#pragma once

#include <cudrive/driver/call_site.hpp>
#include <cudrive/driver/context_state.hpp>
#include <cudrive/driver/driver_status.hpp>
#include <cudrive/driver/guards.hpp>

#include <cuda.h>

#include <source_location>
#include <string_view>

namespace cudrive::inline v2::detail {

/// The scope of some calls to the driver. It throws unless this thread may make them now, keeps
/// them from breaking a capture, and makes a context current if they need one.
class [[nodiscard]] operation : public call_site {
public:
    /// With no context.
    operation(const device_state& home, std::string_view action,
              std::source_location from = std::source_location::current())
        : operation{*home.status, {action, home.ordinal, from}, nullptr} {}

    /// In the context that has the memory, events and code of `home`.
    operation(const context_state& home, std::string_view action,
              std::source_location from = std::source_location::current())
        : operation{home.status(), {action, home.ordinal(), from}, home.root()} {}

    /// In `home` itself, even if it is green.
    static operation inside(const context_state& home, std::string_view action,
                            std::source_location from = std::source_location::current()) {
        return {home.status(), {action, home.ordinal(), from}, home.handle()};
    }

    /// For giving back what a reset leaves: code, pools and virtual memory.
    static operation despite_reset(const context_state& home, std::string_view action,
                                   std::source_location from = std::source_location::current()) {
        if (home.status().was_reset()) return {*home.device, action, from};
        return {home, action, from};
    }

    operation(const driver_status& status, const call_site& site, CUcontext current)
        : call_site{status.require_callable(site)}, current_{current, *this} {}

private:
    context_guard current_;
    relaxed_capture relaxed_;
};

}  // namespace cudrive::inline v2::detail
