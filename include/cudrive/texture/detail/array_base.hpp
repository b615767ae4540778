#pragma once

#include <cudrive/core/error.hpp>
#include <cudrive/driver/call_site.hpp>
#include <cudrive/driver/driver_error.hpp>
#include <cudrive/gpu/context.hpp>
#include <cudrive/texture/array_shape.hpp>
#include <cudrive/texture/detail/array_rules.hpp>
#include <cudrive/texture/detail/opaque_object.hpp>

#include <cuda.h>

namespace cudrive::inline v2::detail {

/// What plain and mipmapped arrays have in common.
class array_base : public opaque_object {
public:
    /// Its shape; for a mipmapped array, that of the first level.
    [[nodiscard]] const array_shape& shape() const noexcept { return shape_; }

    /// What it was made for.
    [[nodiscard]] array_options options() const noexcept { return options_; }

protected:
    array_base(const cudrive::context& home, const array_shape& size, array_options wanted)
        : opaque_object{home}, shape_{size}, options_{wanted} {}

    /// One level of `whole`, whose resource it shares.
    array_base(const array_base& whole, unsigned level)
        : opaque_object{whole},
          shape_{shape_of_level(whole.shape_, level)},
          options_{whole.options_} {}

    [[nodiscard]] std::size_t bytes_of(std::size_t texel_bytes) const noexcept {
        return saturating_mul(element_count(extent_of(shape_)), texel_bytes);
    }

    /// Like `create`, but names the limit that a refused array is over. The driver does not.
    template <class Make, class Destroy, class... Levels>
    auto allocate(const call_site& site, const Make& make, const Destroy& destroy,
                  std::size_t texel_bytes, const CUDA_ARRAY3D_DESCRIPTOR& description,
                  Levels... levels) {
        try {
            return create(site, {}, bytes_of(texel_bytes), make, destroy, &description, levels...);
        } catch (const error& failure) {
            if (failure.code() == driver_code(CUDA_ERROR_INVALID_VALUE)) {
                check_limits(limits_of(shape_, options_, sizeof...(levels) != 0),
                             context().device().native(), site);
            }
            throw;
        }
    }

private:
    array_shape shape_;
    array_options options_;
};

}  // namespace cudrive::inline v2::detail
