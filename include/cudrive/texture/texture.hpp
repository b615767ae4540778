#pragma once

#include <cudrive/gpu/context.hpp>
#include <cudrive/lifetime/use.hpp>
#include <cudrive/memory/pitched_span.hpp>
#include <cudrive/memory/span.hpp>
#include <cudrive/texture/detail/opaque_object.hpp>
#include <cudrive/texture/detail/resource_description.hpp>
#include <cudrive/texture/detail/sampling.hpp>
#include <cudrive/texture/mipmapped_array.hpp>
#include <cudrive/texture/texel.hpp>
#include <cudrive/texture/texel_array.hpp>
#include <cudrive/texture/texture_options.hpp>

#include <cuda.h>

#include <source_location>
#include <string_view>

namespace cudrive::inline v2 {

/// Memory that kernels sample. `launch` passes it as a `CUtexObject`, to kernels in its own
/// context. Copies share it, and it can be dropped at any time and on any thread.
class texture : public detail::opaque_object {
public:
    /// Over an array, or one mip level, which it keeps alive.
    template <class T>
    explicit texture(const texel_array<T>& source, const texture_options& options = {},
                     std::source_location where = std::source_location::current())
        : opaque_object{source.context()} {
        bind(source, detail::describe_resource(source.native()), options,
             {detail::format_of<T>(), source.shape().cubemap}, begin(creating, where));
    }

    /// Over all levels of a mipmapped array, which it keeps alive. It needs normalised coordinates.
    template <class T>
    texture(const mipmapped_array<T>& source, const texture_options& options,
            std::source_location where = std::source_location::current())
        : opaque_object{source.context()} {
        bind(source, detail::describe_resource(source.native()), options,
             {detail::format_of<T>(), source.shape().cubemap, source.levels()},
             begin(creating, where));
    }

    /// Over linear memory, for `tex1Dfetch`. It keeps the buffer alive.
    template <class T, auto Kind>
    texture(const cudrive::context& home, basic_span<T, Kind> source,
            const texture_options& options = {},
            std::source_location where = std::source_location::current())
        : opaque_object{home} {
        const detail::operation op = begin(creating, where);
        constexpr detail::texel_format format = detail::format_of<T>();
        bind(source,
             detail::describe_resource(source.data(), source.size(), format, home.device(), op),
             options, {format}, op);
    }

    /// Over one slice of pitched memory, for `tex2D`. It keeps the buffer alive too.
    template <class T>
    texture(const cudrive::context& home, const pitched_span<T>& source,
            const texture_options& options = {},
            std::source_location where = std::source_location::current())
        : opaque_object{home} {
        const detail::operation op = begin(creating, where);
        constexpr detail::texel_format format = detail::format_of<T>();
        bind(source,
             detail::describe_resource(source.data(), source.extent(), source.pitch().row, format,
                                       home.device(), op),
             options, {format}, op);
    }

    /// The driver's handle, which device code calls a `cudaTextureObject_t`.
    [[nodiscard]] CUtexObject native() const noexcept { return handle_; }

private:
    static constexpr std::string_view creating = "creating a texture";

    template <class Over>
    void bind(const Over& over, const CUDA_RESOURCE_DESC& memory, const texture_options& options,
              const detail::sampled& source, const detail::call_site& site) {
        const CUDA_TEXTURE_DESC sampling =
            detail::describe_sampling(options, memory.resType, source, site);
        handle_ =
            create(site, detail::valid_resource_of(over, site), 0, detail::cu::TexObjectCreate,
                   detail::cu::TexObjectDestroy, &memory, &sampling, nullptr);
    }

    CUtexObject handle_ = 0;
};

}  // namespace cudrive::inline v2
