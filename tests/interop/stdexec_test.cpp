#include "support/test.hpp"

#if __has_include(<stdexec/execution.hpp>)
#include <cudrive/async.hpp>
#include <cudrive/interop/stdexec.hpp>

#include "support/rig.hpp"

#include <exec/task.hpp>
#include <exec/when_any.hpp>

#include <atomic>
#include <chrono>

namespace {
namespace stdexec_test {

using namespace std::chrono_literals;

cudrive::task<> nested(std::atomic<int>& stopped) {
    try {
        co_await cudrive::when_all(cudrive::sleep_for(1h), cudrive::sleep_for(1h));
    } catch (const cudrive::cancelled&) {
        ++stopped;
        throw;
    }
}

exec::task<void> theirs(cudrive::stream on) {
    co_await on;
}

DRIVER_TEST("stdexec: its stop requests end our waits and tasks") {
    const test::rig r;
    const test::gate gate{r.stream, r.run};
    std::atomic<int> stopped{0};
    const auto race = [](auto slow) {
        return stdexec::sync_wait(exec::when_any(std::move(slow), cudrive::sleep_for(10ms)));
    };
    CHECK(race(cudrive::sleep_for(1h)));
    CHECK(race(nested(stopped)));
    CHECK(race(theirs(r.stream)));
    CHECK(stopped == 1);
    CHECK(!r.stream.query());
    CHECK(stdexec::sync_wait(theirs(r.other)));
}

}  // namespace stdexec_test
}  // namespace

#else

TEST_CASE("stdexec: its stop requests end our waits and tasks") {
    test::skip("it needs stdexec's headers, in the option extra_includes");
}

#endif
