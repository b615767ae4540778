/// Events that two processes share.
#pragma once

#include <cudrive/core/access.hpp>
#include <cudrive/driver/operation.hpp>
#include <cudrive/gpu/context.hpp>
#include <cudrive/gpu/detail/event_state.hpp>
#include <cudrive/gpu/event.hpp>
#include <cudrive/ipc/detail/ticket.hpp>
#include <cudrive/lifetime/counted.hpp>

#include <cuda.h>

#include <bit>
#include <source_location>

namespace cudrive::inline v2::ipc {

/// Names an event to other processes on this machine. Send it as its bytes; it owns nothing.
class event_handle {
    friend detail::access;

    detail::ipc_ticket state_;
};

/// The handle of an event that was made with `.interprocess`. Keep the event for as long as
/// another process uses it.
[[nodiscard]] inline event_handle export_event(
    const event& shared, std::source_location where = std::source_location::current()) {
    const detail::event_state& state = *detail::access::state(shared);
    const detail::operation op{*state.status, state.site("exporting an event", where),
                               state.context != nullptr ? state.context->root() : nullptr};
    CUipcEventHandle native{};
    const CUresult result = detail::try_call(detail::cu::IpcGetEventHandle, &native, state.handle);
    if (result != CUDA_SUCCESS) {
        op.fail(detail::cu::IpcGetEventHandle, result, " (it must be made with .interprocess)");
    }
    detail::access::state(shared)->note_recorded_elsewhere();
    event_handle handle;
    detail::access::state(handle) =
        detail::ipc_ticket::issue(detail::ipc_ticket::kind::event, native);
    return handle;
}

/// Another process's event. Either may record it, wait for it and await it.
[[nodiscard]] inline event import_event(
    const context& into, const event_handle& handle,
    std::source_location where = std::source_location::current()) {
    detail::context_state& home = *detail::access::state(into);
    const detail::operation op{home, "importing an event", where};
    const detail::ipc_ticket& ticket = detail::access::state(handle);
    ticket.require(detail::ipc_ticket::kind::event, op);
    detail::interprocess_events.require(home.device->handle, op);

    const auto made = detail::make_ref<detail::event_state>(home, /*timing=*/false);
    const CUresult result = detail::try_call(detail::cu::IpcOpenEventHandle, &made->handle,
                                             std::bit_cast<CUipcEventHandle>(ticket.opaque));
    if (result != CUDA_SUCCESS) {
        op.fail(detail::cu::IpcOpenEventHandle, result, detail::ipc_ticket::must_be_live);
    }
    made->own(detail::cu::EventDestroy);
    made->note_recorded_elsewhere();
    return detail::access::make<event>(made);
}

}  // namespace cudrive::inline v2::ipc
