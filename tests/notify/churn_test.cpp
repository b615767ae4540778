// Sixteen threads register and unregister at once, which is what crashed other bindings.
#include <cudrive/api/driver.hpp>
#include <cudrive/notify.hpp>

#include "callback/threads.hpp"
#include "notify/bad_launch.hpp"
#include "support/simulator.hpp"
#include "support/test.hpp"

#include <array>
#include <atomic>
#include <cstddef>
#include <memory>
#include <thread>

namespace {
namespace churn_test {

constexpr int threads = 16;

/// Keeps logs coming, and on the simulator notifications too.
struct deliveries {
    test::bad_launch bad;
    std::jthread logs = test::repeating([this] { (void)bad.raw(); });
    std::jthread notifications =
        test::simulated() ? test::repeating([] { test::sim().over_budget(0, 1); }) : std::jthread{};
};

struct load {
    int pairs = 500;
    bool delivering = false;

    /// Now and then a registration stays until it has been called, so that the two do meet.
    [[nodiscard]] bool awaits_call(int pair) const { return delivering && pair % 250 == 0; }
};

template <class Subscribe>
void churn_typed(load size, Subscribe subscribe) {
    struct capture {
        bool alive = true;  // not atomic: the sanitizers watch it
        std::atomic<bool> called = false;
    };
    std::atomic<int> late = 0;
    std::atomic<int> completed = 0;
    test::together(threads, [&](int) {
        for (int pair = 0; pair < size.pairs; ++pair) {
            const auto state = std::make_unique<capture>();
            cudrive::subscription own = subscribe([&late, mine = state.get()](const auto&) {
                mine->called = true;
                if (!mine->alive) ++late;
            });
            if (size.awaits_call(pair) && !test::eventually([&] { return state->called.load(); })) {
                return;
            }
            if (own.reset()) ++completed;
            state->alive = false;
        }
    });
    CHECK(completed == threads * size.pairs);
    CHECK(late == 0);
}

void churn_typed(load size) {
    const cudrive::device gpu{0};
    churn_typed(size, [](auto callback) { return cudrive::on_log(callback); });
    size.delivering = size.delivering && test::simulated();
    churn_typed(size, [&](auto callback) { return cudrive::on_notification(gpu, callback); });
    if (test::simulated()) CHECK(test::sim().calls("cuDeviceRegisterAsyncNotification") == 1);
}

DRIVER_TEST("churn: 16 x 500 typed subscriptions") {
    churn_typed({});
}

DRIVER_TEST("churn: 16 x 500 typed subscriptions during deliveries") {
    const deliveries firing;
    churn_typed({.delivering = true});
}

DRIVER_TEST("churn: 16 x 5000 typed subscriptions during deliveries") {
    const deliveries firing;
    churn_typed({.pairs = 5000, .delivering = true});
}

DRIVER_TEST("churn: 16 x 500 objects that close inside the callbacks of other registries") {
    struct connection {
        bool alive = true;  // not atomic: the sanitizers watch it
        cudrive::subscription to_data;
        cudrive::subscription to_log;
    };
    const deliveries firing;
    cudrive::callback_registry<> data;
    const std::jthread feeding = test::repeating([&] { data.notify(); });
    std::atomic<int> late = 0;
    std::atomic<int> waited = 0;
    test::together(threads, [&](int) {
        std::array<cudrive::callback_registry<>, 2> nested;
        std::unique_ptr<connection> own;
        const auto outer = nested[0].subscribe([&] { nested[1].notify(); });
        const auto inner = nested[1].subscribe([&] {
            waited += own->to_data.reset() && own->to_log.reset() ? 1 : 0;
            own->alive = false;
            own.reset();
        });
        for (int pair = 0; pair < 500; ++pair) {
            own = std::make_unique<connection>();
            const auto use = [&late, mine = own.get()](const auto&...) {
                std::this_thread::yield();
                if (!mine->alive) ++late;
            };
            own->to_data = data.subscribe(use);
            own->to_log = cudrive::on_log(use);
            std::this_thread::yield();
            nested[0].notify();
        }
    });
    CHECK(waited == threads * 500);
    CHECK(late == 0);
}

#if CUDA_VERSION >= 12040

namespace api = cudrive::api;

/// A raw callback may still run after it is unregistered, so what it touches is never freed.
std::atomic<unsigned>& raw_calls() {
    static constinit std::atomic<unsigned> count = 0;
    return count;
}

/// `pair(meanwhile)` registers, calls `meanwhile`, unregisters, and says whether all went well.
template <class Pair>
void churn_raw(load size, Pair pair) {
    std::atomic<int> completed = 0;
    test::together(threads, [&](int) {
        for (int i = 0; i < size.pairs; ++i) {
            const auto meanwhile = [&] {
                const unsigned before = raw_calls();
                return !size.awaits_call(i) ||
                       test::eventually([&] { return raw_calls() != before; });
            };
            if (!pair(meanwhile)) return;
            ++completed;
        }
    });
    CHECK(completed == threads * size.pairs);
}

void churn_raw_notifications(load size) {
    const CUdevice gpu = cudrive::device{0}.native();
    size.delivering = size.delivering && test::simulated();
    churn_raw(size, [&](auto meanwhile) {
        const CUasyncCallback count = [](auto*, void*, auto) { ++raw_calls(); };
        CUasyncCallbackHandle handle = nullptr;
        if (api::cuDeviceRegisterAsyncNotification(gpu, count, nullptr, &handle) != CUDA_SUCCESS) {
            return false;
        }
        const bool called = meanwhile();
        return api::cuDeviceUnregisterAsyncNotification(gpu, handle) == CUDA_SUCCESS && called;
    });
}

DRIVER_TEST("churn: 16 x 500 raw registrations") {
    churn_raw_notifications({});
}

DRIVER_TEST("churn: 16 x 500 raw registrations during deliveries") {
    const deliveries firing;
    churn_raw_notifications({.delivering = true});
}

DRIVER_TEST("churn: 16 x 5000 raw registrations during deliveries") {
    const deliveries firing;
    churn_raw_notifications({.pairs = 5000, .delivering = true});
}

#endif
#if CUDA_VERSION >= 12090

DRIVER_TEST("churn: 16 x 500 raw log registrations during deliveries") {
    const deliveries firing;
    churn_raw({.delivering = true}, [](auto meanwhile) {
        const CUlogsCallback count = [](void*, CUlogLevel, char*, std::size_t) { ++raw_calls(); };
        CUlogsCallbackHandle handle = nullptr;
        if (api::cuLogsRegisterCallback(count, nullptr, &handle) != CUDA_SUCCESS) return false;
        const bool called = meanwhile();
        return api::cuLogsUnregisterCallback(handle) == CUDA_SUCCESS && called;
    });
}

#endif

}  // namespace churn_test
}  // namespace
