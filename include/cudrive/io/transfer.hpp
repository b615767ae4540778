#pragma once

#include <cudrive/async/task.hpp>
#include <cudrive/async/wait.hpp>
#include <cudrive/gpu/stream.hpp>
#include <cudrive/io/detail/pieces.hpp>
#include <cudrive/io/detail/staged_copy.hpp>
#include <cudrive/io/detail/transfer_plan.hpp>
#include <cudrive/lifetime/use.hpp>
#include <cudrive/memory/memory_concepts.hpp>

#include <cstddef>
#include <cstring>
#include <ranges>
#include <source_location>
#include <type_traits>
#include <utility>

namespace cudrive::inline v2 {

namespace detail {

/// `host` is kept, if it is memory of ours, and `on_host` is its first byte.
template <class = void>
task<> transfer_memory(stream on, transfer_plan planned, used_resource host, std::byte* on_host) {
    const running_transfer running{on, std::move(planned)};
    const transfer_plan& plan = running.plan;
    const moving_bytes host_side{std::move(host), on_host, plan.bytes};
    const host_half half = [on_host, uploading = plan.uploading](std::byte* block, piece part) {
        std::byte* place = on_host + part.offset;
        std::memcpy(uploading ? block : place, uploading ? place : block, part.bytes);
    };
    co_await cudrive::wait(on, deadline{}, {}, plan.where);
    co_await staged_copy(plan, half);
}

/// The same for a container that the task owns. `Result` is that, or void.
template <class Result, class Host>
task<Result> transfer_owning(stream on, transfer_plan plan, Host host) {
    used_resource kept = keep_resource(host, {.doing = "starting a transfer", .where = plan.where});
    task<> moving =
        transfer_memory(std::move(on), std::move(plan), std::move(kept), first_byte(host));
    co_await moving;
    if constexpr (!std::is_void_v<Result>) co_return std::move(host);
}

template <bool Uploading, class Host, class Memory>
auto transfer(const stream& on, Host&& host, Memory& memory, std::source_location where) {
    const call_site site{Uploading ? "uploading" : "downloading", on.device().ordinal(), where};
    (void)(Uploading ? plan_copy(host, memory, site) : plan_copy(memory, host, site));
    transfer_plan plan = plan_transfer(on, memory, 0, Uploading, site);
    if constexpr (std::ranges::borrowed_range<Host>) {
        return transfer_memory(on, std::move(plan), keep_resource(host, site), first_byte(host));
    } else {
        using owned = std::remove_cvref_t<Host>;
        return transfer_owning<std::conditional_t<Uploading, void, owned>, owned>(
            on, std::move(plan), std::forward<Host>(host));
    }
}

}  // namespace detail

namespace io {

/// Copies ordinary host memory to the device, after the work that is in `on` when it is awaited,
/// and ends when the data is there. Helper threads stage it through at most 64 MiB of pinned
/// memory. The task keeps the GPU's side, and a container that is moved into it; one that is only
/// named must last until it ends. If it is stopped, part may have been copied.
template <host_range From, gpu_memory To>
    requires copyable_to<From, To>
task<> upload(const stream& on, From&& from, To&& to,
              std::source_location where = std::source_location::current()) {
    return detail::transfer<true>(on, std::forward<From>(from), to, where);
}

/// Copies from the device to ordinary host memory, in the same way. If a container is moved into
/// it, that is its result; else it has none.
template <gpu_memory From, host_range To>
    requires copyable_to<From, To>
auto download(const stream& on, From&& from, To&& to,
              std::source_location where = std::source_location::current()) {
    return detail::transfer<false>(on, std::forward<To>(to), from, where);
}

}  // namespace io

}  // namespace cudrive::inline v2
