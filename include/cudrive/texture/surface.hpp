#pragma once

#include <cudrive/lifetime/use.hpp>
#include <cudrive/texture/detail/opaque_object.hpp>
#include <cudrive/texture/detail/resource_description.hpp>
#include <cudrive/texture/texel_array.hpp>

#include <cuda.h>

#include <source_location>
#include <system_error>

namespace cudrive::inline v2 {

/// An array that kernels read and write. `launch` passes it as a `CUsurfObject`, to kernels in its
/// own context. Copies share it, and it can be dropped at any time and on any thread.
class surface : public detail::opaque_object {
public:
    /// Over an array, or one mip level, that was made with `.surface = true`. It keeps that alive.
    template <class T>
    explicit surface(const texel_array<T>& target,
                     std::source_location where = std::source_location::current())
        : opaque_object{target.context()} {
        const detail::operation op = begin("creating a surface", where);
        if (!target.options().surface) {
            op.refuse(std::errc::invalid_argument,
                      "the array was made without the option .surface = true");
        }
        const CUDA_RESOURCE_DESC memory = detail::describe_resource(target.native());
        handle_ = create(op, detail::valid_resource_of(target, op), 0, detail::cu::SurfObjectCreate,
                         detail::cu::SurfObjectDestroy, &memory);
    }

    /// The driver's handle, which device code calls a `cudaSurfaceObject_t`.
    [[nodiscard]] CUsurfObject native() const noexcept { return handle_; }

private:
    CUsurfObject handle_ = 0;
};

}  // namespace cudrive::inline v2
