#pragma once

#include <cudrive/core/access.hpp>
#include <cudrive/core/error.hpp>
#include <cudrive/core/separate.hpp>
#include <cudrive/driver/driver_error.hpp>
#include <cudrive/driver/explanation.hpp>
#include <cudrive/driver/stream_label.hpp>
#include <cudrive/loader/entry_point.hpp>

#include <cuda.h>

#include <source_location>
#include <string>
#include <string_view>
#include <system_error>
#include <type_traits>
#include <utility>

namespace cudrive::inline v2::detail {

/// Calls the driver, so that a failure can be explained until this thread's next call.
template <class... Params>
CUresult try_call(const api::entry_point<CUresult(Params...)>& function,
                  std::type_identity_t<Params>... args) noexcept {
    explanation().clear();
    return function(args...);
}

/// What the program was doing, and where: all that turns a failed call into a good error.
struct call_site {
    static constexpr int no_device = -1;

    std::string_view doing;  ///< such as "creating a stream"
    int device = no_device;
    std::source_location where;
    const stream_label* label = nullptr;  ///< whoever sets it keeps that stream meanwhile

    template <class... Params>
    void call(const api::entry_point<CUresult(Params...)>& function,
              std::type_identity_t<Params>... args) const {
        check(function, try_call(function, args...));
    }

    /// Calls a query: true for "done", false for "not yet".
    template <class Handle>
    [[nodiscard]] bool query(const api::entry_point<CUresult(Handle)>& function,
                             Handle handle) const {
        const CUresult result = try_call(function, handle);
        if (result == CUDA_ERROR_NOT_READY) return false;
        check(function, result);
        return true;
    }

    void check(const api::entry_point_base& function, CUresult result) const {
        if (result != CUDA_SUCCESS) [[unlikely]] {
            fail(function, result);
        }
    }

    /// Throws for the `try_call` just made. `more` is added to what was being done.
    template <class... Parts>
    [[noreturn, gnu::cold, gnu::noinline]] void fail(const api::entry_point_base& function,
                                                     CUresult result, const Parts&... more) const {
        fail_with(function, result, {text_part{more}...});
    }

    /// Throws for a call that is turned down before it reaches the driver.
    template <class... Parts>
    [[noreturn, gnu::cold, gnu::noinline]] void refuse(std::errc why, const Parts&... parts) const {
        refuse_with(why, {text_part{parts}...});
    }

    /// Throws for an object whose context has been reset.
    [[noreturn, gnu::cold]] void fail_for_reset() const;

    /// Throws for a function of any library, which is unbound or has given `code`. The texts go
    /// before its name, after its result, and in the error's explanation.
    [[noreturn, gnu::cold]] void fail_in(const api::entry_point_base& function,
                                         std::error_code code, std::string_view before = {},
                                         std::string_view after = {},
                                         std::string_view explained = {}) const;

    [[nodiscard]] std::string subject() const;

private:
    [[noreturn, gnu::cold]] void refuse_with(std::errc why, text_parts parts) const;

    [[noreturn, gnu::cold]] void fail_with(const api::entry_point_base& function, CUresult result,
                                           text_parts more) const;
};

}  // namespace cudrive::inline v2::detail

#if CUDRIVE_DEFINITIONS

namespace cudrive::inline v2::detail {

CUDRIVE_OUT_OF_LINE void call_site::fail_for_reset() const {
    error failure{driver_code(CUDA_ERROR_CONTEXT_IS_DESTROYED),
                  concat(subject(),
                         ": the device has been reset since this object, or one "
                         "that it was given, was made"),
                  where};
    access::state(failure) = device;
    throw std::move(failure);
}

CUDRIVE_OUT_OF_LINE std::string call_site::subject() const {
    std::string text = device == no_device ? concat(doing) : concat(doing, " on device ", device);
    if (label != nullptr && !label->name.empty())
        text += concat(", in the stream '", label->name, "'");
    return text;
}

CUDRIVE_OUT_OF_LINE void call_site::refuse_with(std::errc why, text_parts parts) const {
    detail::refuse(why, where, subject(), ": ", join(parts));
}

CUDRIVE_OUT_OF_LINE void call_site::fail_with(const api::entry_point_base& function,
                                              CUresult result, text_parts more) const {
    const std::string why{explanation().view()};
    const bool blames = label != nullptr && is_fatal(result);
    fail_in(function, driver_code(result), join(more), blames ? label->recent_kernels() : "", why);
}

CUDRIVE_OUT_OF_LINE void call_site::fail_in(const api::entry_point_base& function,
                                            std::error_code code, std::string_view before,
                                            std::string_view after,
                                            std::string_view explained) const {
    std::string_view name = function.name();
    name = name.substr(0, name.find('_'));
    if (!function.available()) {
        throw error{function.failure(), concat(subject(), ": ", function.why_unavailable()), where,
                    name};
    }
    error failure{code, concat(subject(), before, ": ", name, " returned ", code.message(), after),
                  where, name, explained};
    access::state(failure) = device;
    throw std::move(failure);
}

}  // namespace cudrive::inline v2::detail

#endif
