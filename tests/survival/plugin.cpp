// A module with hidden visibility. Each copy of its file that is loaded has its own cudrive.
#include <cudrive/async.hpp>
#include <cudrive/gpu.hpp>
#include <cudrive/io.hpp>
#include <cudrive/memory.hpp>

#include "support/foreign.hpp"
#include "survival/plugin.hpp"

#include <cstdlib>
#include <utility>
#include <vector>

namespace {

using namespace cudrive;

/// If the host asks for it, this uses the helpers and the release queue while the module is loaded.
[[maybe_unused]] const bool initialised = []() noexcept {  // NOLINT(bugprone-exception-escape)
    const char* given = std::getenv("PLUGIN_INITIALISER_DRIVER");  // NOLINT(concurrency-mt-unsafe)
    if (given == nullptr) return false;
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    const auto driver =
        reinterpret_cast<detail::lazy_library::replacement>(std::strtoull(given, nullptr, 10));
    if (driver != nullptr) detail::driver_library.replace(driver, "the host's simulator");
    const stream on{device{0}};
    device_buffer<int> there{on, 4};
    sync_wait(io::upload(on, std::vector<int>(4), there));
    (void)managed_buffer<int>{on, 4};
    on.device().drain();
    return true;
}();

class module_plugin final : public test::plugin {
    bool share_driver(detail::lazy_library::replacement driver) override {
        return detail::driver_library.replace(driver, "the host's simulator");
    }

    void retire() override { detail::driver_library.restart_hooks().fire(); }

    void drain() override { device{0}.drain(); }

    const void* own_state() override { return &detail::process::self(); }

    stream make_stream() override { return stream{device{0}}; }

    device_buffer<int> make_ones(const stream& on) override {
        device_buffer<int> values{on, 4};
        fill(on, values, 1);
        on.synchronize();
        return values;
    }

    test::add_kernel bind(const stream& on, std::string_view image,
                          std::string_view name) override {
        return {library{on.context(), image}, name};
    }

    callback_registry<int>& registry() override {
        static callback_registry<int> own;
        return own;
    }

    subscription subscribe(callback_registry<int>& to, std::function<void(int)> callback) override {
        return to.subscribe(std::move(callback));
    }

    void host_call(const stream& on, std::function<void()> function) override {
        cudrive::host_call(on, std::move(function));
    }

    void synchronize(const stream& on) override { on.synchronize(); }

    task<int> add(stream on, test::add_kernel kernel, device_buffer<int> values,
                  int amount) override {
        pinned_buffer<int> result{on, 4};
        launch(on, kernel, {.block = 4}, values, result, amount, 4U);
        co_await on;
        co_return result[3];
    }

    int run(task<int> job) override { return sync_wait(std::move(job)); }

    void await_detached(const stream& on, std::function<void()> done) override {
        [](stream awaited, std::function<void()> then) -> test::foreign {
            co_await awaited;
            then();
        }(on, std::move(done));
    }

    bool catches(const std::function<void()>& action, CUresult code) override {
        try {
            action();
        } catch (const error& e) {
            return e.code() == driver_code(code);
        }
        return false;
    }
};

}  // namespace

extern "C" [[gnu::visibility("default")]] test::plugin* the_plugin() {
    static module_plugin instance;
    return &instance;
}
