/// OpenGL's buffers and images, lent to a stream. It needs no header of OpenGL's.
#pragma once

#include <cudrive/core/access.hpp>
#include <cudrive/core/error_handler.hpp>
#include <cudrive/core/scope_guard.hpp>
#include <cudrive/driver/address.hpp>
#include <cudrive/driver/operation.hpp>
#include <cudrive/gpu/context.hpp>
#include <cudrive/gpu/stream.hpp>
#include <cudrive/lifetime/resource.hpp>
#include <cudrive/lifetime/use.hpp>
#include <cudrive/memory/span.hpp>
#include <cudrive/texture/array_shape.hpp>
#include <cudrive/texture/texel.hpp>
#include <cudrive/texture/texel_array.hpp>

#include <cuda.h>

#include <concepts>
#include <cstddef>
#include <source_location>
#include <system_error>
#include <utility>

namespace cudrive::inline v2 {

namespace detail {

/// Stands for the memory during one mapping. What outlives that, such as a graph, is refused.
class gl_mapping final : public resource {
public:
    explicit gl_mapping(device_state& home) : resource{home, release_mode::at_once} {
        make_revocable();
    }

    /// Has other streams wait for the mapping that has just been queued.
    void mapped_on(timeline& line) {
        uses().set_home(line);
        allocated_in_stream_order();
    }

    using resource::revoke;
};

/// A registration. The driver needs OpenGL's context for it, so no thread of ours may end it.
class gl_object {
public:
    /// Leaves `other` with nothing.
    gl_object(gl_object&& other) noexcept
        : context_{other.context_}, handle_{std::exchange(other.handle_, nullptr)} {}

    /// Ends the registration that it had.
    gl_object& operator=(gl_object other) noexcept {
        std::swap(context_, other.context_);
        std::swap(handle_, other.handle_);
        return *this;
    }

    ~gl_object() {
        if (handle_ == nullptr || !context_->status().usable()) return;
        reporting_errors([this] {
            operation{*context_, "unregistering an OpenGL object"}.call(
                cu::GraphicsUnregisterResource, handle_);
        });
    }

    /// The driver's handle.
    [[nodiscard]] CUgraphicsResource native() const noexcept { return handle_; }

protected:
    template <class Function, class... Args>
    gl_object(const context& home, std::source_location where, const Function& enrol, Args... args)
        : context_{access::state(home)} {
        const operation op{*context_, "registering an OpenGL object", where};
        CUgraphicsResource made = nullptr;
        if (const CUresult result = try_call(enrol, &made, args...); result != CUDA_SUCCESS) {
            op.fail(enrol, result,
                    " (it needs its storage, and an OpenGL context of this GPU that is current)");
        }
        handle_ = made;
    }

    /// Calls `body` with what `describe(op, mapping)` gives, between mapping and unmapping.
    template <class Describe, class Body>
    void lend(const stream& on, std::source_location where, Describe describe, Body&& body) const {
        const auto mapping = make_ref<gl_mapping>(*context_->device);
        hand_over(cu::GraphicsMapResources, on, *mapping, where);
        const auto give_back = [&] {
            mapping->revoke();
            hand_over(cu::GraphicsUnmapResources, on, *mapping, where);
        };
        {
            const scope_fail even_so{[&] { reporting_errors(give_back); }};
            mapping->mapped_on(timeline_of(on));
            const auto lent = describe(operation{*context_, doing, where}, *mapping);
            std::forward<Body>(body)(lent);
        }
        give_back();
    }

private:
    static constexpr const char* doing = "mapping an OpenGL object";

    template <class Function>
    void hand_over(const Function& function, const stream& on, resource& mapping,
                   std::source_location where) const {
        stream_operation op{timeline_of(on), doing, where};
        op.refuse_capture();
        op.refuse_per_thread();
        context_->status().require_intact(op);
        op.enter_root();
        follow_users(op, mapping);
        CUgraphicsResource handle = handle_;
        op.enqueue(function, 1, &handle, op.stream());
    }

    context_state* context_;
    CUgraphicsResource handle_ = nullptr;
};

}  // namespace detail

/// An OpenGL buffer that streams can use. Like OpenGL's own calls, making, mapping and destroying
/// one need its OpenGL context to be current on the thread.
class gl_buffer : public detail::gl_object {
public:
    /// Registers the buffer of this name, which must have its storage and outlive this.
    gl_buffer(const context& home, unsigned name,
              std::source_location where = std::source_location::current())
        : gl_object{home, where, detail::cu::GraphicsGLRegisterBuffer, name, 0U} {}

    /// Calls `body` at once with a span of it. The work that this queues, on any stream,
    /// comes after OpenGL's so far and before OpenGL's later work. The span is then refused.
    template <gpu_element T, std::invocable<const device_span<T>&> Body>
    void map(const stream& on, Body&& body,
             std::source_location where = std::source_location::current()) const {
        const auto describe = [&](const detail::call_site& site, detail::resource& mapping) {
            CUdeviceptr address = 0;
            std::size_t bytes = 0;
            site.call(detail::cu::GraphicsResourceGetMappedPointer, &address, &bytes, native());
            return detail::access::make<device_span<T>>(
                static_cast<T*>(detail::to_pointer(address)), bytes / sizeof(T),
                detail::weak_ref<detail::resource>{&mapping});
        };
        lend(on, where, describe, std::forward<Body>(body));
    }
};

/// Which part of an image is mapped.
struct gl_image_part {
    unsigned layer = 0;  ///< or a cubemap's face
    unsigned level = 0;  ///< of its mipmap
};

/// An OpenGL texture or renderbuffer that streams can use, on the same terms as a `gl_buffer`.
class gl_image : public detail::gl_object {
public:
    /// Registers the image of this name and target, such as `GL_TEXTURE_2D`.
    gl_image(const context& home, unsigned name, unsigned target, array_options use = {},
             std::source_location where = std::source_location::current())
        : gl_object{home, where, detail::cu::GraphicsGLRegisterImage, name, target, flags_for(use)},
          home_{home},
          use_{use} {}

    /// As `gl_buffer::map`, with a `texel_array`. Throws unless its texels are `T`s.
    template <texel T, std::invocable<const texel_array<T>&> Body>
    void map(const stream& on, Body&& body, gl_image_part part = {},
             std::source_location where = std::source_location::current()) const {
        const auto describe = [&](const detail::call_site& site, detail::resource& mapping) {
            CUarray array = nullptr;
            site.call(detail::cu::GraphicsSubResourceGetMappedArray, &array, native(), part.layer,
                      part.level);
            return detail::access::make<texel_array<T>>(
                home_, shape_of(array, detail::format_of<T>(), site), use_, array, mapping);
        };
        lend(on, where, describe, std::forward<Body>(body));
    }

private:
    static unsigned flags_for(array_options use) noexcept {
        return (use.surface ? unsigned{CU_GRAPHICS_REGISTER_FLAGS_SURFACE_LDST} : 0) |
               (use.gather ? unsigned{CU_GRAPHICS_REGISTER_FLAGS_TEXTURE_GATHER} : 0);
    }

    static array_shape shape_of(CUarray array, detail::texel_format wanted,
                                const detail::call_site& site) {
        CUDA_ARRAY3D_DESCRIPTOR found{};
        site.call(detail::cu::Array3DGetDescriptor, &found, array);
        if (found.Format != wanted.native() || found.NumChannels != wanted.channels) {
            site.refuse(std::errc::invalid_argument, "its texels have ", found.NumChannels,
                        " channels of the driver's format ", unsigned{found.Format}, ", not ",
                        wanted.channels, " of ", unsigned{wanted.native()});
        }
        array_shape shape{.width = found.Width};
        if (found.Height != 0) shape.height = found.Height;
        if (found.Depth != 0) shape.depth = found.Depth;
        return shape;
    }

    context home_;
    array_options use_;
};

}  // namespace cudrive::inline v2
