// Buffers and images of the real OpenGL, through EGL with no display.
#include "support/test.hpp"

#if __has_include(<EGL/egl.h>) && __has_include(<GL/glcorearb.h>)
#include <cudrive/interop/opengl.hpp>
#include <cudrive/texture.hpp>

#include "support/process.hpp"
#include "support/rig.hpp"

#define EGL_NO_X11
#include <EGL/egl.h>
#include <EGL/eglext.h>
#include <GL/glcorearb.h>
#include <dlfcn.h>

#include <array>
#include <optional>
#include <stdexcept>
#include <vector>

namespace {
namespace opengl_test {

using namespace cudrive;
using test::error_from;
using test::mentions;

/// The suite links to no loader. Null if there is none.
template <class Function>
Function find(const char* name) {
    static void* const loader = dlopen("libEGL.so.1", RTLD_NOW);
    if (loader == nullptr) return nullptr;
    const auto ask = reinterpret_cast<PFNEGLGETPROCADDRESSPROC>(dlsym(loader, "eglGetProcAddress"));
    return reinterpret_cast<Function>(ask(name));
}

/// Makes a context current on CUDA's first GPU, for the life of the process.
bool open_opengl() {
    const auto list = find<PFNEGLQUERYDEVICESEXTPROC>("eglQueryDevicesEXT");
    std::array<EGLDeviceEXT, 16> all{};
    EGLint count = 0;
    if (list == nullptr || list(all.size(), all.data(), &count) == EGL_FALSE) return false;
    for (EGLDeviceEXT each : std::span{all}.first(static_cast<std::size_t>(count))) {
        EGLAttrib ordinal = -1;
        find<PFNEGLQUERYDEVICEATTRIBEXTPROC>("eglQueryDeviceAttribEXT")(each, EGL_CUDA_DEVICE_NV,
                                                                        &ordinal);
        if (ordinal != 0) continue;
        EGLDisplay display = find<PFNEGLGETPLATFORMDISPLAYEXTPROC>("eglGetPlatformDisplayEXT")(
            EGL_PLATFORM_DEVICE_EXT, each, nullptr);
        REQUIRE(find<PFNEGLINITIALIZEPROC>("eglInitialize")(display, nullptr, nullptr) == EGL_TRUE);
        REQUIRE(find<PFNEGLBINDAPIPROC>("eglBindAPI")(EGL_OPENGL_API) == EGL_TRUE);
        EGLContext made =
            find<PFNEGLCREATECONTEXTPROC>("eglCreateContext")(display, nullptr, nullptr, nullptr);
        REQUIRE(made != nullptr);
        REQUIRE(find<PFNEGLMAKECURRENTPROC>("eglMakeCurrent")(display, nullptr, nullptr, made) ==
                EGL_TRUE);
        return true;
    }
    return false;
}

GPU_TEST("OpenGL: a mapped buffer has its data, and OpenGL then sees the work of every stream") {
    if (test::not_for_memcheck("the tool cannot follow OpenGL") || test::isolated()) return;
    const test::rig r;
    CHECK(mentions(error_from([&] { (void)gl_buffer{r.gpu, 1}; }), "OpenGL context"));
    if (!open_opengl()) return test::skip("EGL's loader finds no NVIDIA GPU");
    std::array values{1, 2, 3, 4};
    GLuint name = 0;
    find<PFNGLCREATEBUFFERSPROC>("glCreateBuffers")(1, &name);
    find<PFNGLNAMEDBUFFERDATAPROC>("glNamedBufferData")(name, sizeof values, values.data(),
                                                        GL_DYNAMIC_COPY);

    const gl_buffer shared{r.gpu, name};
    const auto fail = [](device_span<int> /*x*/) { throw std::length_error{"no"}; };
    CHECK_THROWS_AS(shared.map<int>(r.stream, fail), std::length_error);
    device_span<int> kept;
    shared.map<int>(r.stream, [&](device_span<int> x) {
        kept = x;
        launch(r.stream, r.run.add, {.block = 4}, x, x, 10, 4U);
        r.other.wait(r.stream);
        launch(r.other, r.run.dawdle, {}, 50'000'000ULL);
        launch(r.other, r.run.add, {.block = 4}, x, x, 100, 4U);
    });
    find<PFNGLGETNAMEDBUFFERSUBDATAPROC>("glGetNamedBufferSubData")(name, 0, sizeof values,
                                                                    values.data());
    CHECK(values == std::array{111, 112, 113, 114});
    CHECK(kept.size() == 4);
    CHECK(mentions(error_from([&] { fill(r.stream, kept, 0); }), "dropped"));
}

GPU_TEST("OpenGL: a mapped image is an array of the right texels, until it is unmapped") {
    if (test::not_for_memcheck("the tool cannot follow OpenGL") || test::isolated()) return;
    const test::rig r;
    if (!open_opengl()) return test::skip("EGL's loader finds no NVIDIA GPU");
    using rgba = std::array<unsigned char, 4>;
    std::array<rgba, 2> texels{{{1, 2, 3, 4}, {5, 6, 7, 8}}};
    GLuint name = 0;
    find<PFNGLCREATETEXTURESPROC>("glCreateTextures")(GL_TEXTURE_2D, 1, &name);
    find<PFNGLTEXTURESTORAGE2DPROC>("glTextureStorage2D")(name, 1, GL_RGBA8, 1, 2);
    find<PFNGLTEXTURESUBIMAGE2DPROC>("glTextureSubImage2D")(name, 0, 0, 0, 1, 2, GL_RGBA,
                                                            GL_UNSIGNED_BYTE, texels.data());

    const gl_image shared{r.gpu, name, GL_TEXTURE_2D, {.surface = true}};
    CHECK(mentions(error_from([&] { shared.map<float>(r.stream, [](const auto&) {}); }),
                   "4 channels"));
    pinned_buffer<rgba> before{r.stream, 2};
    pinned_buffer<rgba> after{r.stream, 2};
    after[0] = after[1] = {9, 9, 9, 9};
    std::optional<texel_array<rgba>> kept;
    shared.map<rgba>(r.stream, [&](const texel_array<rgba>& image) {
        kept = image;
        CHECK(image.shape().height == 2);
        copy(r.stream, image, before);
        copy(r.stream, after, image);
    });
    r.stream.synchronize();
    CHECK(std::ranges::equal(before, texels));
    find<PFNGLGETTEXTUREIMAGEPROC>("glGetTextureImage")(name, 0, GL_RGBA, GL_UNSIGNED_BYTE,
                                                        sizeof texels, texels.data());
    CHECK(std::ranges::equal(after, texels));
    CHECK(mentions(error_from([&] { copy(r.stream, kept.value(), before); }), "has ended"));
}

}  // namespace opengl_test
}  // namespace
#else
GPU_TEST("OpenGL") {
    test::skip("its headers are not installed");
}
#endif
