/// How the drop-in header defines a C function as a call that binds on first use.
#pragma once

#include <cudrive/core/os/types.hpp>

#include <type_traits>

// A friend can define a function whose parameters only a template knows. It is inline, so only
// those that are used are compiled, and hidden, so that no library offers it as NVIDIA's.
#define CUDRIVE_DETAIL_DEFINE(name, call, ...)                               \
    extern "C" CUDRIVE_DETAIL_HIDDEN std::type_identity_t<__VA_ARGS__> name; \
    template <class>                                                         \
    struct cudrive_defines_##name;                                           \
    template <class Result, class... Args>                                   \
    struct cudrive_defines_##name<Result(Args...)> {                         \
        friend Result name(Args... args) {                                   \
            return cudrive::detail::call<#name, Result>(args...);            \
        }                                                                    \
    };                                                                       \
    static_assert(alignof(cudrive_defines_##name<__VA_ARGS__>) == 1, "instantiates it");
