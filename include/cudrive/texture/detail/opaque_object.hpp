#pragma once

#include <cudrive/core/access.hpp>
#include <cudrive/gpu/context.hpp>
#include <cudrive/gpu/stream.hpp>
#include <cudrive/lifetime/handle_resource.hpp>
#include <cudrive/lifetime/release_queue.hpp>
#include <cudrive/lifetime/use.hpp>

#include <cuda.h>

#include <cstddef>
#include <source_location>
#include <string_view>
#include <type_traits>

namespace cudrive::inline v2::detail {

/// The base of arrays, textures and surfaces. Copies share a handle, which is destroyed after the
/// last of them is dropped and the work that used it is done.
class opaque_object {
public:
    /// The context that it is in.
    [[nodiscard]] cudrive::context context() const noexcept {
        return access::make<cudrive::context>(*context_);
    }

    /// Counts as a use on `other`, for work that gets only its `native()` handle.
    void used_on(const stream& other,
                 std::source_location where = std::source_location::current()) const {
        use_unseen(used_resource(), timeline_of(other), where);
    }

protected:
    /// With no handle yet.
    explicit opaque_object(const cudrive::context& home) noexcept : context_{access::state(home)} {}

    /// For a handle that is someone else's, and is good for as long as `lent` is.
    void borrow(resource& lent) noexcept { state_ = ref{&lent}; }

    operation begin(std::string_view doing, std::source_location where) const {
        return operation::inside(*context_, doing, where);
    }

    /// Makes the handle, which keeps `over` alive. If it has `own_bytes` of memory, destroying it
    /// waits for every running kernel, as freeing other memory does.
    template <class Handle, class... Params>
    Handle create(const call_site& site, const detail::used_resource& over, std::size_t own_bytes,
                  const api::entry_point<CUresult(Handle*, Params...)>& make,
                  const api::entry_point<CUresult(Handle)>& destroy,
                  std::type_identity_t<Params>... args) {
        const release_mode how = own_bytes > 0 ? release_mode::stalling : release_mode::slow;
        auto made = make_ref<handle_resource<Handle>>(*context_, how, ref{over.used});
        site.check(make, release_queue::of(*context_->device).retry_if_short([&] {
            return try_call(make, &made->handle, args...);
        }));
        made->own(destroy);
        made->held_bytes = own_bytes;
        state_ = ref<resource>{made};
        return made->handle;
    }

private:
    friend access;

    [[nodiscard]] resource* used_resource() const noexcept { return state_.get(); }

    context_state* context_;
    shared_ref<resource> state_{{}};
};

}  // namespace cudrive::inline v2::detail
