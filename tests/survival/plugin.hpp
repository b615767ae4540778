#pragma once

#include <cudrive/async.hpp>
#include <cudrive/callback/callback_registry.hpp>
#include <cudrive/gpu.hpp>

#include <functional>
#include <string_view>

namespace test {

using add_kernel = cudrive::kernel<void(const int*, int*, int, unsigned)>;

/// What plugin.cpp offers. Each function runs that module's own copy of cudrive.
class plugin {
public:
    /// Gives it the host's simulator, and has it let go of that again.
    virtual bool share_driver(cudrive::detail::lazy_library::replacement driver) = 0;
    virtual void retire() = 0;
    virtual void drain() = 0;

    [[nodiscard]] virtual const void* own_state() = 0;

    virtual cudrive::stream make_stream() = 0;
    virtual cudrive::device_buffer<int> make_ones(const cudrive::stream& on) = 0;
    virtual add_kernel bind(const cudrive::stream& on, std::string_view image,
                            std::string_view name) = 0;
    virtual cudrive::callback_registry<int>& registry() = 0;
    virtual cudrive::subscription subscribe(cudrive::callback_registry<int>& to,
                                            std::function<void(int)> callback) = 0;
    virtual void host_call(const cudrive::stream& on, std::function<void()> function) = 0;
    virtual void synchronize(const cudrive::stream& on) = 0;

    /// Adds `amount` to the values, awaits that, and gives the last.
    virtual cudrive::task<int> add(cudrive::stream on, add_kernel kernel,
                                   cudrive::device_buffer<int> values, int amount) = 0;
    virtual int run(cudrive::task<int> job) = 0;

    /// Has its background loop await the stream and then call `done`.
    virtual void await_detached(const cudrive::stream& on, std::function<void()> done) = 0;

    /// Whether `action` throws a `cudrive::error` with this code.
    virtual bool catches(const std::function<void()>& action, CUresult code) = 0;

protected:
    ~plugin() = default;
};

}  // namespace test
