// The suite runs twice. With CUDRIVE_TEST_DRIVER=sim it runs TEST_CASE, SIM_TEST and DRIVER_TEST
// cases; with CUDRIVE_TEST_DRIVER=gpu, DRIVER_TEST and GPU_TEST cases, or reports them as skipped.
#pragma once

#include <cudrive/core/error.hpp>
#include <cudrive/core/os/types.hpp>

#include <doctest/doctest.h>

#include <chrono>
#include <cstddef>
#include <exception>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#define DRIVER_TEST(name) TEST_CASE_FIXTURE(test::fixture, (name) * doctest::test_suite("driver"))
#define SIM_TEST(name) TEST_CASE_FIXTURE(test::fixture, (name) * doctest::test_suite("sim"))
#define GPU_TEST(name) TEST_CASE_FIXTURE(test::fixture, (name) * doctest::test_suite("gpu"))

namespace test {

using cudrive::detail::os::windows;

/// Afterwards, checks that nothing went to the error handler unseen and that the simulator has no
/// leaks. A test that uses the driver only through `isolated` leaves it alone in this process.
struct fixture {
    fixture();
    fixture(const fixture&) = delete;
    fixture& operator=(const fixture&) = delete;
    ~fixture();
};

/// Whether this is the run on the simulator.
bool simulated();

/// Reports the current case as skipped. Return right after it.
void skip(std::string_view why);

/// Whether tools/memcheck is running the suite.
bool under_memcheck();

/// `if (test::not_for_memcheck(why)) return;` skips the case then.
bool not_for_memcheck(std::string_view why);

/// Waits until the driver has handed back what its graphs kept, which it does in its own time.
void wait_for_user_objects();

/// Takes the messages of all that has gone to the error handler so far.
std::vector<std::string> take_reported();

/// How often this thread has called `operator new`, outside the simulator.
std::size_t allocations() noexcept;

/// Polls `condition` for up to 20 seconds, and says whether it came true.
bool eventually(const std::function<bool()>& condition);

/// The `cudrive::error` that `action` throws. The case fails if it throws none.
cudrive::error error_from(const std::function<void()>& action);

inline bool mentions(std::string_view text, std::string_view part) {
    const bool found = text.find(part) != std::string_view::npos;
    if (!found) MESSAGE("'", std::string{part}, "' is not in: ", std::string{text});
    return found;
}

inline bool mentions(const std::exception& failure, std::string_view part) {
    return mentions(failure.what(), part);
}

}  // namespace test
