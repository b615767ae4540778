#include <cudrive/api/driver.hpp>
#include <cudrive/gpu.hpp>
#include <cudrive/interop/dlpack.hpp>

#include "support/process.hpp"
#include "support/rig.hpp"
#include "support/test.hpp"

#include <array>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <cstdlib>
#include <functional>
#include <optional>
#include <thread>
#include <utility>
#include <vector>

namespace {
namespace dlpack_test {

using cudrive::from_dlpack;
using cudrive::to_dlpack;
using test::error_from;
using test::mentions;
using extents = std::vector<std::int64_t>;

static_assert(cudrive::gpu_memory<cudrive::dlpack_tensor<const float>>);
static_assert(cudrive::dlpack_type<double>.code == kDLFloat &&
              cudrive::dlpack_type<double>.bits == 64);
static_assert(cudrive::dlpack_type<std::byte>.code == kDLUInt);

/// Another library's tensor of 2 by 3 ints, all 1.
template <class Managed = DLManagedTensor>
struct producer {
    explicit producer(const cudrive::stream& on) : memory{on, 6} {
        cudrive::fill(on, memory, 1);
        managed.dl_tensor = {memory.data(), {kDLCUDA, 0},   2, {kDLInt, 32, 1},
                             shape.data(),  strides.data(), 0};
        managed.manager_ctx = this;
        managed.deleter = [](Managed* self) {
            auto& owner = *static_cast<producer*>(self->manager_ctx);
            if (owner.on_delete) owner.on_delete();
            ++owner.deletions;
        };
    }
    producer(const producer&) = delete;
    producer& operator=(const producer&) = delete;
    ~producer() { memory.stream().device().drain(); }

    cudrive::device_buffer<int> memory;
    std::array<std::int64_t, 2> shape{2, 3};
    std::array<std::int64_t, 2> strides{3, 1};
    Managed managed{};
    std::function<void()> on_delete;
    std::atomic<int> deletions{0};
};

/// Gives a release that is wrongly early the time to happen.
void linger() {
    std::this_thread::sleep_for(std::chrono::milliseconds{30});
}

DRIVER_TEST("dlpack: an export describes the buffer's own memory") {
    const test::rig r;
    cudrive::device_buffer<float> buffer{r.stream, 24};
    const void* address = buffer.data();
    auto* managed =
        to_dlpack<DLManagedTensor>(r.stream, std::move(buffer), {.shape = extents{2, 3, 4}});
    const DLTensor& tensor = managed->dl_tensor;
    CHECK(tensor.data == address);
    CHECK((tensor.device.device_type == kDLCUDA && tensor.device.device_id == 0));
    CHECK(cudrive::detail::dlpack_name(tensor.dtype) == "float32");
    CHECK(extents(tensor.shape, tensor.shape + tensor.ndim) == extents{2, 3, 4});
    CHECK(extents(tensor.strides, tensor.strides + tensor.ndim) == extents{12, 4, 1});
    managed->deleter(managed);
}

SIM_TEST("dlpack: an imported tensor is refused after a reset, and still given back") {
    const cudrive::device gpu{0};
    const cudrive::stream old{gpu};
    producer theirs{old};
    {
        const auto tensor = from_dlpack<int>(old, &theirs.managed);
        REQUIRE(cudrive::api::cuDevicePrimaryCtxReset(gpu.native()) == CUDA_SUCCESS);
        const cudrive::stream fresh{gpu};
        CHECK(error_from([&] { tensor.used_on(fresh); }).context_lost());
    }
    gpu.drain();
    CHECK(theirs.deletions == 1);
}

DRIVER_TEST("dlpack: pinned, scalar and empty buffers make a round trip") {
    const test::rig r;
    const auto shape_after = [&](std::size_t count, const cudrive::dlpack_options& options) {
        cudrive::pinned_buffer<bool> buffer{r.stream, count};
        const bool* address = buffer.data();
        auto* managed = to_dlpack<DLManagedTensor>(r.stream, std::move(buffer), options);
        CHECK(managed->dl_tensor.device.device_type == kDLCUDAHost);
        const auto tensor = from_dlpack<bool>(r.stream, managed);
        CHECK((tensor.data() == address && tensor.size() == count));
        return extents(tensor.shape().begin(), tensor.shape().end());
    };
    CHECK(shape_after(5, {}) == extents{5});
    CHECK(shape_after(1, {.shape = extents{}}).empty());
    CHECK(shape_after(0, {.shape = extents{3, 0}}) == extents{3, 0});
}

DRIVER_TEST("dlpack: a shape that does not fit is refused, and the buffer is kept") {
    const test::rig r;
    cudrive::device_buffer<int> buffer{r.stream, 6};
    const auto refusal = [&](const extents& shape) {
        return error_from(
            [&] { (void)to_dlpack<DLManagedTensor>(r.stream, std::move(buffer), {shape}); });
    };
    CHECK(mentions(refusal({2, 4}), "[2, 4] does not fit 6 elements"));
    CHECK(mentions(refusal({-2, -3}), "is negative"));
    CHECK(mentions(refusal({INT64_MAX, 0, 2}), "overflows"));
    CHECK(buffer.size() == 6);
}

DRIVER_TEST("dlpack: the consumer's stream waits for the buffer's") {
    const test::rig r;
    cudrive::device_buffer<int> buffer{r.stream, 4};
    const test::gate gate{r.stream, r.run};
    cudrive::fill(r.stream, buffer, 7);
    const auto tensor =
        from_dlpack<int>(r.other, to_dlpack<DLManagedTensor>(r.other, std::move(buffer)));
    linger();
    CHECK(!r.other.query());
    gate.open();
    CHECK(test::contents(r.other, tensor) == std::vector(4, 7));
}

DRIVER_TEST("dlpack: the consumer's stream waits for every other that used the buffer") {
    const test::rig r;
    const cudrive::stream consumer{r.gpu};
    cudrive::device_buffer<int> buffer{r.stream, 4};
    std::optional<cudrive::stream> writer{std::in_place, r.gpu};
    const test::gate gate{*writer, r.run};
    cudrive::fill(*writer, buffer.span(), 7);
    SUBCASE("one that is still there") {}
    SUBCASE("one that has been dropped") {
        writer.reset();
    }
    const auto tensor =
        from_dlpack<int>(consumer, to_dlpack<DLManagedTensor>(consumer, std::move(buffer)));
    linger();
    CHECK(!consumer.query());
    gate.open();
    CHECK(test::contents(consumer, tensor) == std::vector(4, 7));
}

DRIVER_TEST("dlpack: exported memory outlasts the consumer's work") {
    const test::rig r;
    r.gpu.drain();
    const auto used = [&] { return cudrive::memory_pool::of(r.gpu).stats().used; };
    const std::size_t before = used();
    auto* managed = to_dlpack<DLManagedTensor>(r.other, cudrive::device_buffer<int>{r.stream, 256});
    const test::gate gate{r.other, r.run};
    managed->deleter(managed);
    linger();
    CHECK(used() > before);
    gate.open();
    r.gpu.drain();
    CHECK(used() == before);
}

DRIVER_TEST("dlpack: an import is deleted once, after the work on all its streams") {
    const test::rig r;
    producer theirs{r.stream};
    std::thread::id deleted_on;
    theirs.on_delete = [&] {
        deleted_on = std::this_thread::get_id();
        CHECK(r.other.query());  // which would throw on a driver's thread
    };
    r.other.wait(r.stream);
    const test::gate gate{r.other, r.run};
    {
        const auto tensor = from_dlpack<int>(r.stream, &theirs.managed);
        const std::optional shared{tensor};
        cudrive::launch(r.other, r.run.add, {.block = 6}, tensor, *shared, 2, 6U);
    }
    linger();
    CHECK(theirs.deletions == 0);
    gate.open();
    r.gpu.drain();
    CHECK(theirs.deletions == 1);
    CHECK(deleted_on != std::this_thread::get_id());
    CHECK(test::contents(r.stream, theirs.memory) == std::vector(6, 3));
}

DRIVER_TEST("dlpack: a deleter that blocks holds up neither its dropper nor other releases") {
    const test::rig r;
    std::atomic<bool> entered{false};
    std::atomic<bool> let_go{false};
    producer theirs{r.stream};
    theirs.on_delete = [&] {
        entered = true;
        test::eventually([&] { return let_go.load(); });
    };
    r.stream.synchronize();
    (void)from_dlpack<int>(r.stream, &theirs.managed);
    CHECK(test::eventually([&] { return entered.load(); }));

    const auto used = [&] { return cudrive::memory_pool::of(r.gpu).stats().used; };
    const std::size_t before = used();
    const test::gate gate{r.other, r.run};
    cudrive::device_buffer<int>{r.stream, 256}.used_on(r.other);
    gate.open();
    CHECK(test::eventually([&] { return used() <= before; }));
    CHECK(theirs.deletions == 0);
    let_go = true;
}

SIM_TEST("dlpack: no deleter runs once the process is exiting") {
    if (test::isolated()) return;
    static std::optional<cudrive::dlpack_tensor<int>> kept;  // so it goes after cudrive has stopped
    static std::int64_t none = 0;
    static DLManagedTensor managed{{nullptr, {kDLCUDA, 0}, 1, {kDLInt, 32, 1}, &none, nullptr, 0},
                                   nullptr,
                                   [](DLManagedTensor* /*self*/) { std::abort(); }};
    kept = from_dlpack<int>(cudrive::stream::borrow(cudrive::device{0}, nullptr), &managed);
    std::exit(0);  // NOLINT(concurrency-mt-unsafe): that is the test
}

DRIVER_TEST("dlpack: an offset, absent strides and any stride of an extent of 1 are taken") {
    const test::rig r;
    producer theirs{r.stream};
    theirs.managed.deleter = nullptr;
    theirs.shape = {1, 3};
    theirs.strides = {99, 1};
    theirs.managed.dl_tensor.byte_offset = 3 * sizeof(int);
    CHECK(from_dlpack<int>(r.stream, &theirs.managed).data() == theirs.memory.data() + 3);
    theirs.managed.dl_tensor.strides = nullptr;
    CHECK(from_dlpack<int>(r.stream, &theirs.managed).span().size() == 3);
}

DRIVER_TEST("dlpack: a strided tensor comes with its strides, and a kernel takes it") {
    const test::rig r;
    producer theirs{r.stream};
    theirs.shape = {3, 2};
    theirs.strides = {1, 3};
    cudrive::device_buffer<int> sum{r.stream, 6};
    {
        const test::gate gate{r.other, r.run};
        {
            const auto turned = cudrive::from_dlpack_strided<int>(r.stream, &theirs.managed);
            static_assert(!cudrive::gpu_memory<decltype(turned)>);
            CHECK(extents(turned.strides().begin(), turned.strides().end()) == extents{1, 3});
            CHECK((turned.size() == 6 && turned.shape()[0] == 3));
            r.other.wait(r.stream);
            cudrive::launch(r.other, r.run.add, {.block = 6}, turned, sum, 1, 6U);
        }
        linger();
        CHECK(theirs.deletions == 0);
    }
    CHECK(test::contents(r.other, sum).back() == 2);
    theirs.managed.dl_tensor.strides = nullptr;
    CHECK(cudrive::from_dlpack_strided<int>(r.stream, &theirs.managed).strides()[0] == 2);
}

SIM_TEST("dlpack: an export names the device that the memory is on") {
    const test::rig r;
    cudrive::device_buffer<int> far{r.stream, 1, cudrive::memory_pool::of(cudrive::device{1})};
    auto* managed = to_dlpack<DLManagedTensor>(r.stream, std::move(far));
    CHECK(managed->dl_tensor.device.device_id == 1);
    managed->deleter(managed);
}

DRIVER_TEST("dlpack: a tensor that cannot be used is refused by name, and deleted") {
    const test::rig r;
    const auto refusal = [&](void (*spoil)(DLTensor&)) {
        producer theirs{r.stream};
        spoil(theirs.managed.dl_tensor);
        cudrive::error why = error_from([&] { (void)from_dlpack<int>(r.stream, &theirs.managed); });
        r.gpu.drain();
        CHECK(theirs.deletions == 1);
        return why;
    };
    CHECK(mentions(refusal([](DLTensor& t) { t.strides[1] = 2; }),
                   "strided: its shape is [2, 3] and its strides are [3, 2]"));
    CHECK(mentions(refusal([](DLTensor& t) { t.strides[0] = 0; }), "strided"));
    CHECK(mentions(refusal([](DLTensor& t) { t.dtype.code = kDLFloat; }), "float32, not int32"));
    CHECK(mentions(refusal([](DLTensor& t) { t.dtype.lanes = 4; }), "int32x4, not int32"));
    CHECK(mentions(refusal([](DLTensor& t) { t.device.device_type = kDLCPU; }), "host memory"));
    CHECK(mentions(refusal([](DLTensor& t) { t.device.device_type = kDLROCM; }), "type is 10"));
    CHECK(mentions(refusal([](DLTensor& t) { t.device.device_id = 1; }), "it is on device 1"));
    CHECK(mentions(refusal([](DLTensor& t) { t.ndim = -1; }), "no shape"));
    CHECK(mentions(refusal([](DLTensor& t) { t.shape[0] = INT64_MAX; }), "overflows"));
    CHECK(mentions(refusal([](DLTensor& t) { t.byte_offset = 2; }), "not aligned to 4"));
    DLManagedTensor* none = nullptr;
    CHECK(mentions(error_from([&] { (void)from_dlpack<int>(r.stream, none); }), "is null"));
}

DRIVER_TEST("dlpack: a versioned tensor's version and read-only flag count") {
#ifdef DLPACK_MAJOR_VERSION
    static_assert(cudrive::detail::dlpack_read_only == DLPACK_FLAG_BITMASK_READ_ONLY);
    static_assert(cudrive::dlpack_type<bool>.code == kDLBool);
    const test::rig r;
    auto* ours =
        to_dlpack<DLManagedTensorVersioned>(r.stream, cudrive::device_buffer<int>{r.stream, 2});
    CHECK(from_dlpack<int>(r.stream, ours).size() == 2);

    producer<DLManagedTensorVersioned> theirs{r.stream};
    const auto import_mutable = [&] { (void)from_dlpack<int>(r.stream, &theirs.managed); };
    theirs.managed.version = {2, 0};
    CHECK(mentions(error_from(import_mutable), "version 2.0"));
    theirs.managed.version = {1, 9};
    theirs.managed.flags = DLPACK_FLAG_BITMASK_READ_ONLY;
    CHECK(mentions(error_from(import_mutable), "read-only"));
    CHECK(from_dlpack<const int>(r.stream, &theirs.managed).size() == 6);
#else
    test::skip("this build's dlpack.h is older than 1.0");
#endif
}

}  // namespace dlpack_test
}  // namespace
