// Code that must not compile. tools/check_misuses.py checks that each marked line is refused with
// this message, name or concept of ours, and that no other line is.
//
// A compiler reports a template's failure once, so no two lines may fail for the same types.
#include <cudrive/async.hpp>
#include <cudrive/gpu.hpp>
#include <cudrive/graph.hpp>
#include <cudrive/io.hpp>
#include <cudrive/memory.hpp>
#include <cudrive/notify.hpp>
#include <cudrive/texture.hpp>

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <array>
#include <string>
#include <vector>

using namespace cudrive;

// clang-format off
using scale = kernel<void(float*, unsigned)>;
extern const stream on;
extern const library code;
extern const scale typed;
extern const untyped_kernel untyped;
extern device_buffer<float> floats;
extern const device_buffer<float> fixed;
extern device_buffer<int> ints;
extern std::vector<float> host;

void launching(double real, int whole) {
    launch(on, typed, {}, floats, 1U);
    launch(on, typed, {}, floats);                 // says: one argument for each of its parameters
    launch(on, typed, {}, floats, 1U, 2U);         // says: one argument for each of its parameters
    launch(on, typed, {}, ints, 1U);               // says: does not fit its parameter
    launch(on, typed, {}, host, 1U);               // says: does not fit its parameter
    launch(on, typed, {}, floats, real);           // says: would narrow
    launch(on, typed, {}, floats, whole);          // says: would narrow
    launch(on, typed, {}, fixed, 1U);              // says: would lose its const
    launch(on, untyped, {}, host);                 // says: a buffer, a span or a trivially copyable
}

void halves(const kernel<void(__half, int)>& take, device_buffer<__half>& all, __half one, __nv_bfloat16 other) {
    launch(on, take, {}, one, 1);
    launch(on, take, {}, 1e9, 1);                  // says: would narrow
    launch(on, take, {}, other, 1);                // says: would narrow
    launch(on, take, {}, one, one);                // says: would narrow
    cudrive::fill(on, all, one);
    cudrive::fill(on, all, {});
    cudrive::fill(on, all, 1e9);                   // says: would narrow
}

struct pairs { __half2 a; __nv_bfloat162 b; };
void half_pairs(const kernel<void(__half2*, __half2, pairs)>& take, pairs both) {
    device_buffer<__half2> all{on, 8};
    const pinned_buffer<pairs> more{on, 8};
    cudrive::fill(on, all, both.a);
    launch(on, take, {}, all, both.a, both);
    launch(on, untyped, {}, more, both.b, both);
}

void signatures() {
    (void)sizeof(kernel<int(float*)>);             // says: has the form void(Parameters...)
    (void)sizeof(kernel<float*>);                  // says: has the form void(Parameters...)
    (void)sizeof(kernel<void(float&)>);            // says: not references
    (void)sizeof(kernel<void(std::string)>);       // says: trivially copyable values
}

void copying() {
    copy(on, fixed, floats);
    cudrive::copy(on, floats, ints);               // concept: copyable_to
    cudrive::copy(on, floats, fixed);              // concept: copyable_to
    cudrive::copy(on, host, floats);               // shows: host_memory_needs_copy_blocking
    cudrive::copy(on, floats, host);               // shows: host_memory_needs_copy_blocking
    copy_blocking(on, host, ints);                 // concept: copyable_to
    cudrive::fill(on, host, 1.0F);                 // concept: gpu_memory
    prefetch(on, floats);                          // concept: managed_memory
}

void elements() {
    (void)sizeof(device_buffer<std::string>);      // concept: gpu_element
    (void)sizeof(pinned_span<std::vector<int>>);   // concept: gpu_element
    (void)sizeof(device_buffer<tensor_map>);       // concept: gpu_element
    (void)code.global<std::string>("name");        // concept: gpu_element
    texel_array<std::array<float, 3>> rgb{on.device(), {4}};  // says: channels
}

void graphs(const graph& built, const executable_graph& replay) {
    const auto node = built.add_kernel({}, typed, {}, floats, 1U);
    built.add_kernel({}, typed, {}, 'x', 1U);      // says: does not fit its parameter
    set_arguments(replay, node, floats);           // says: one argument for each of its parameters
    set_arguments(replay, node, floats, 1.5F);     // says: would narrow
    built.add_copy({}, floats, ints);              // concept: copyable_to
}

void transfers(const io::file& file) {
    (void)io::upload(on, host, floats);
    (void)io::upload(on, host, ints);              // concept: copyable_to
    (void)file.read(on, fixed);                    // concept: copyable_to
}

void tasks() {
    (void)sizeof(task<int&>);                      // says: a value, not a reference
    (void)with_scope([] {});                       // says: of the form task<T>(scope&)
    (void)with_scope([](scope&) {});               // says: of the form task<T>(scope&)
    sync_wait(42);                                 // concept: awaitable
    (void)wait(floats);                            // concept: gpu_work
}
// clang-format on
