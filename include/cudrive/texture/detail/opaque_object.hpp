#pragma once

#include <cudrive/core/access.hpp>
#include <cudrive/driver/operation.hpp>
#include <cudrive/gpu/context.hpp>
#include <cudrive/gpu/detail/stream_uses.hpp>
#include <cudrive/gpu/stream.hpp>
#include <cudrive/lifetime/release_queue.hpp>
#include <cudrive/lifetime/shared_handle.hpp>

#include <cuda.h>

#include <functional>
#include <source_location>
#include <string_view>
#include <type_traits>
#include <utility>

namespace cudrive::inline v2::detail {

struct opaque_state final : release_after_uses {
    opaque_state(context_state& home, shared_handle<opaque_state> kept) noexcept
        : context{&home}, parent{kept} {}

    void dispose(owned_job self) noexcept {
        if (!destroy) return;
        follow(uses);
        // Destroying may wait for every running kernel, as freeing memory does.
        release_queues::of(*context->device).slow_releases.defer(std::move(self));
    }

    void release() override {
        const call_site site{"destroying an array, a texture or a surface", context->ordinal(),
                             std::source_location::current()};
        const context_guard current{context->handle(), site};
        destroy(site);
    }

    context_state* context;
    shared_handle<opaque_state> parent;  ///< let go of only after this one's release
    stream_uses uses;
    std::function<void(const call_site&)> destroy;
};

/// The base of arrays, textures and surfaces. Copies share a handle, which is destroyed after the
/// last of them is dropped and the work that used it is done.
class opaque_object {
public:
    /// The context that it is in.
    [[nodiscard]] cudrive::context context() const noexcept {
        return access::make<cudrive::context>(*state_->context);
    }

    /// Orders its release after the work on `other` too. `launch` and `copy` do this for what they
    /// are given; do it yourself if work gets the `native()` handle some other way.
    void used_on(const stream& other,
                 std::source_location where = std::source_location::current()) const {
        note_use(uses(), access::state(other), where);
    }

protected:
    /// A new object with no handle yet. It keeps `parent` alive, if there is one.
    explicit opaque_object(const cudrive::context& home, const opaque_object* parent = nullptr)
        : state_{std::in_place, *access::state(home),
                 parent != nullptr ? parent->state_ : shared_handle<opaque_state>{}} {}

    operation begin(std::string_view doing, std::source_location where) const {
        return operation::inside(*state_->context, doing, where);
    }

    /// Makes the handle, and arranges its destruction.
    template <class Handle, class... Params>
    Handle create(const call_site& site, const api::entry_point<CUresult(Handle*, Params...)>& make,
                  const api::entry_point<CUresult(Handle)>& destroy,
                  std::type_identity_t<Params>... args) {
        Handle made{};
        site.call(make, &made, args...);
        state_->destroy = [&destroy, made](const call_site& later) { later.call(destroy, made); };
        return made;
    }

private:
    friend access;

    [[nodiscard]] const stream_uses* uses() const noexcept { return &state_->uses; }

    shared_handle<opaque_state> state_;
};

}  // namespace cudrive::inline v2::detail
