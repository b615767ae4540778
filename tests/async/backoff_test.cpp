// When a loop spins and when it sleeps, on a clock of the test's own.
#include <cudrive/async/detail/backoff.hpp>

#include "support/test.hpp"

#include <chrono>
#include <initializer_list>

namespace {
namespace backoff_test {

using namespace std::chrono_literals;
using cudrive::wait_policy;
using clock = std::chrono::steady_clock;

struct wait_cost {
    clock::duration late{};
    clock::duration spun{};
    int sleeps = 0;
};

class model_loop {
public:
    explicit model_loop(wait_policy policy = {}) : policy_{policy} {}

    wait_cost wait(clock::duration length) {
        const clock::time_point end = now_ + length;
        wait_cost cost;
        for (pace_.wait_began(); now_ < end;) {
            const clock::duration pause = pace_.pause(now_, policy_);
            now_ += pause > 0us ? pause : 1us;
            cost.spun += pause > 0us ? 0us : 1us;
            cost.sleeps += pause > 0us ? 1 : 0;
        }
        pace_.wait_ended(now_, policy_);
        cost.late = now_ - end;
        return cost;
    }

    wait_cost repeat(clock::duration length) {
        wait(length);
        return wait(length);
    }

private:
    wait_policy policy_;
    cudrive::detail::backoff pace_;
    clock::time_point now_;
};

TEST_CASE("a loop spins through short steps, also after a long one") {
    model_loop loop;
    for (const clock::duration step : {100us, 300us, 1000us, 1900us}) {
        CHECK(loop.repeat(step).sleeps == 0);
    }
    loop.repeat(8ms);
    CHECK(loop.wait(300us).sleeps == 0);
    CHECK(loop.wait(300us).sleeps == 0);
    CHECK(loop.wait(8ms).spun <= 400us);  // the short ones have not made it forget
}

TEST_CASE("a loop sleeps through long waits, and is awake near their end") {
    model_loop loop;
    const wait_cost medium = loop.repeat(20ms);
    CHECK(medium.spun <= 400us);
    CHECK(medium.sleeps <= 60);
    CHECK(medium.late <= 100us);

    const wait_cost second = loop.repeat(1s);
    CHECK(second.sleeps <= 470);
    CHECK(second.late <= 3ms);
    CHECK(loop.wait(1h).late <= 3ms);
}

TEST_CASE("a wait that is shorter than expected is late by an eighth at most") {
    for (clock::duration length = 800us; length < 100ms; length += length / 7) {
        model_loop loop;
        loop.wait(1s);
        CHECK(loop.wait(length).late <= length / 8);
    }
}

TEST_CASE("what a loop has learnt lasts for the thread's next one") {
    model_loop{}.wait(20ms);
    CHECK(model_loop{}.wait(20ms).spun <= 400us);
    model_loop{}.wait(1ms);
    CHECK(model_loop{}.wait(1ms).sleeps == 0);
}

TEST_CASE("the extreme policies never sleep, and never spin") {
    CHECK(model_loop{wait_policy::always_spin()}.repeat(20ms).sleeps == 0);
    CHECK(model_loop{wait_policy::always_sleep()}.repeat(100us).spun == 0us);
}

}  // namespace backoff_test
}  // namespace
