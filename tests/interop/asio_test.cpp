#include <cudrive/async.hpp>
#include <cudrive/batch.hpp>
#include <cudrive/gpu.hpp>
#include <cudrive/interop/asio.hpp>

#include "support/capture.hpp"
#include "support/kernels.hpp"
#include "support/process.hpp"
#include "support/test.hpp"

#include <boost/asio/any_completion_handler.hpp>
#include <boost/asio/bind_cancellation_slot.hpp>
#include <boost/asio/bind_executor.hpp>
#include <boost/asio/cancellation_signal.hpp>
#include <boost/asio/co_spawn.hpp>
#include <boost/asio/deferred.hpp>
#include <boost/asio/experimental/awaitable_operators.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/strand.hpp>
#include <boost/asio/thread_pool.hpp>
#include <boost/asio/use_awaitable.hpp>
#include <boost/asio/use_future.hpp>
#include <boost/version.hpp>
#if BOOST_VERSION >= 108600
#include <boost/asio/cancel_after.hpp>
#endif

#include <chrono>
#include <future>
#include <memory>
#include <stdexcept>
#include <system_error>
#include <thread>
#include <utility>
#include <vector>

namespace {
namespace asio_test {

namespace asio = boost::asio;
using namespace std::chrono_literals;
using boost::system::error_code;
using cudrive::async_wait;

constexpr auto patience = 20s;
constexpr error_code success;
const error_code aborted = asio::error::operation_aborted;

struct setup {
    /// A handler on `io` that adds to `outcomes`.
    auto record() {
        return asio::bind_executor(io, [this](error_code code) { outcomes.push_back(code); });
    }

    /// Runs `io` until it has no work, and takes the outcomes.
    std::vector<error_code> finish() {
        io.restart();
        io.run_for(patience);
        REQUIRE(io.stopped());
        return std::exchange(outcomes, {});
    }

    cudrive::device gpu{0};
    test::kernels kernels{gpu};
    cudrive::stream stream{gpu};
    std::vector<error_code> outcomes;
    asio::io_context io;
};

template <class T>
T get(std::future<T> result) {
    REQUIRE(result.wait_for(patience) == std::future_status::ready);
    return result.get();
}

// Returns when the background loop has dealt with all that was asked of it before.
void flush_background() {
    std::promise<void> reached;
    auto done = reached.get_future();
    cudrive::background_loop().post([mine = std::move(reached)]() mutable { mine.set_value(); });
    get(std::move(done));
}

DRIVER_TEST("asio: it takes a handler whose type is erased, and one with no executor") {
    setup s;
    using any_handler = asio::any_completion_handler<void(error_code)>;
    const test::gate gate{s.stream, s.kernels};
    async_wait(s.stream, any_handler{s.record()});
    const auto witness = std::make_shared<int>();
    {
        asio::io_context brief;
        async_wait(s.stream, any_handler{asio::bind_executor(brief, [witness](error_code) {})});
    }
    CHECK(witness.use_count() == 1);

    std::promise<error_code> plain;
    async_wait(s.stream, [&](error_code code) { plain.set_value(code); });
    gate.open();
    CHECK(s.finish() == std::vector{success});
    CHECK(get(plain.get_future()) == success);
}

DRIVER_TEST("asio: cancel_after ends a wait") {
#if BOOST_VERSION >= 108600
    setup s;
    const test::gate gate{s.stream, s.kernels};
    async_wait(s.stream, asio::cancel_after(5ms, s.record()));
    CHECK(s.finish() == std::vector{aborted});
    gate.open();
    async_wait(s.stream, asio::cancel_after(1h, s.record()));
    CHECK(s.finish() == std::vector{success});
#else
    test::skip("it needs Boost 1.86");
#endif
}

DRIVER_TEST("asio: a pending wait keeps run going, and its handler sees the results") {
    setup s;
    cudrive::pinned_buffer<int> value{s.stream, 1};
    value[0] = 40;
    const test::gate gate{s.stream, s.kernels};
    cudrive::launch(s.stream, s.kernels.add, {.grid = 1, .block = 1}, value, value, 2, 1U);

    int seen = 0;
    std::thread::id ran_on;
    auto move_only = [&, extra = std::make_unique<int>(100)](error_code code) {
        seen = code ? -1 : value[0] + *extra;
        ran_on = std::this_thread::get_id();
    };
    async_wait(s.stream, asio::bind_executor(s.io, std::move(move_only)));
    s.io.run_for(20ms);
    CHECK_FALSE(s.io.stopped());
    CHECK(seen == 0);

    gate.open();
    s.finish();
    CHECK(seen == 142);
    CHECK(ran_on == std::this_thread::get_id());
}

DRIVER_TEST("asio: a handler is not called from inside async_wait") {
    setup s;
    const cudrive::event done = s.stream.record();
    done.synchronize();
    asio::post(s.io, [&] {
        async_wait(done, s.record());
        flush_background();
        CHECK(s.outcomes.empty());
    });
    CHECK(s.finish() == std::vector{success});
}

DRIVER_TEST("asio: a wait does not cover work that is queued after it") {
    setup s;
    async_wait(s.stream, s.record());
    const test::gate later{s.stream, s.kernels};
    CHECK(s.finish() == std::vector{success});
    CHECK_FALSE(s.stream.query());
}

DRIVER_TEST("asio: a callback with no executor runs, and not on the background loop") {
    setup s;
    std::promise<bool> verdict;
    auto result = verdict.get_future();
    async_wait(s.stream, [mine = std::move(verdict)](error_code code) mutable {
        mine.set_value(!code && !cudrive::background_loop().running_in_this_thread());
    });
    CHECK(get(std::move(result)));
}

asio::awaitable<int> count_on_gpu(setup* s, int steps) {
    cudrive::pinned_buffer<int> value{s->stream, 1};
    value[0] = 0;
    for (int i = 1; i <= steps; ++i) {
        cudrive::launch(s->stream, s->kernels.add, {.grid = 1, .block = 1}, value, value, 1, 1U);
        co_await async_wait(s->stream, asio::use_awaitable);
        if (value[0] != i || !s->io.get_executor().running_in_this_thread()) co_return -i;
    }
    co_return value[0];
}

DRIVER_TEST("asio: use_awaitable resumes on the coroutine's executor") {
    setup s;
    auto counted = asio::co_spawn(s.io, count_on_gpu(&s, 100), asio::use_future);
    s.finish();
    CHECK(get(std::move(counted)) == 100);
}

asio::awaitable<std::size_t> wait_or_time_out(cudrive::stream stream) {
    using asio::experimental::awaitable_operators::operator||;
    asio::steady_timer timer{co_await asio::this_coro::executor, 5ms};
    auto race = async_wait(stream, asio::use_awaitable) || timer.async_wait(asio::use_awaitable);
    const auto winner = co_await std::move(race);
    co_return winner.index();
}

DRIVER_TEST("asio: a wait that loses to a timer is cancelled") {
    setup s;
    const test::gate gate{s.stream, s.kernels};
    auto winner = asio::co_spawn(s.io, wait_or_time_out(s.stream), asio::use_future);
    s.finish();
    CHECK(get(std::move(winner)) == 1);
}

DRIVER_TEST("asio: use_future needs no io_context") {
    setup s;
    const test::gate gate{s.stream, s.kernels};
    const cudrive::event point = s.stream.record();
    std::future<void> done = async_wait(point, asio::use_future);
    CHECK(done.wait_for(10ms) == std::future_status::timeout);
    gate.open();
    get(std::move(done));
    CHECK(point.query());
}

DRIVER_TEST("asio: a deferred wait begins when it is invoked") {
    setup s;
    auto operation = async_wait(s.stream, asio::deferred);
    const test::gate gate{s.stream, s.kernels};
    std::move(operation)(s.record());
    s.io.run_for(20ms);
    CHECK(s.outcomes.empty());
    gate.open();
    CHECK(s.finish() == std::vector{success});
}

DRIVER_TEST("asio: handlers bound to a strand run in it") {
    setup s;
    asio::thread_pool pool{3};
    const auto strand = asio::make_strand(pool);
    int in_strand = 0;
    for (int i = 0; i < 200; ++i) {
        async_wait(s.stream, asio::bind_executor(strand, [&](error_code code) {
                       if (!code && strand.running_in_this_thread()) ++in_strand;
                   }));
    }
    pool.join();
    CHECK(in_strand == 200);
}

DRIVER_TEST("asio: each kind of cancellation aborts a wait and leaves the work running") {
    setup s;
    const test::gate gate{s.stream, s.kernels};
    asio::cancellation_signal signal;
    using kind = asio::cancellation_type;
    for (const kind each : {kind::terminal, kind::partial, kind::total}) {
        async_wait(s.stream, asio::bind_cancellation_slot(signal.slot(), s.record()));
        signal.emit(each);
        CHECK(s.finish() == std::vector{aborted});
        CHECK_FALSE(signal.slot().has_handler());
    }
    CHECK_FALSE(s.stream.query());
}

DRIVER_TEST("asio: cancellation that races with completion gives one call") {
    setup s;
    asio::cancellation_signal signal;
    for (int i = 0; i < 300; ++i) {
        cudrive::launch(s.stream, s.kernels.nothing, {.grid = 1, .block = 1});
        async_wait(s.stream, asio::bind_cancellation_slot(signal.slot(), s.record()));
        for (int pause = 0; pause < i % 50; ++pause) std::this_thread::yield();
        signal.emit(asio::cancellation_type::terminal);
        const auto outcomes = s.finish();
        REQUIRE((outcomes == std::vector{success} || outcomes == std::vector{aborted}));
    }
}

cudrive::task<> hold_until_done(cudrive::stream stream, std::shared_ptr<int> held) {
    co_await stream;
    ++*held;
}

DRIVER_TEST("asio: a task gives way to terminal cancellation only") {
    setup s;
    const test::gate gate{s.stream, s.kernels};
    const auto ends = std::make_shared<int>(0);
    asio::cancellation_signal signal;
    async_wait(hold_until_done(s.stream, ends),
               asio::bind_cancellation_slot(signal.slot(), s.record()));
    signal.emit(asio::cancellation_type::partial | asio::cancellation_type::total);
    flush_background();
    CHECK(s.io.poll() == 0);
    signal.emit(asio::cancellation_type::terminal);
    CHECK(s.finish() == std::vector{aborted});
    CHECK(*ends == 0);
}

DRIVER_TEST("asio: a task is destroyed before its handler runs") {
    setup s;
    int ends = 0;
    bool destroyed = false;
    const auto slowly = [&](int*) {
        std::this_thread::sleep_for(20ms);
        destroyed = true;
    };
    async_wait(hold_until_done(s.stream, {&ends, slowly}),
               asio::bind_executor(s.io, [&](error_code) { CHECK(destroyed); }));
    s.finish();
    CHECK(ends == 1);
}

cudrive::task<> fail_with(std::exception_ptr failure) {
    std::rethrow_exception(std::move(failure));
    co_return;
}

DRIVER_TEST("asio: a task's exception becomes an error code") {
    setup s;
    const auto code_for = [&](auto exception) -> std::error_code {
        async_wait(fail_with(std::make_exception_ptr(exception)), s.record());
        return s.finish().at(0);
    };
    const std::error_code full = cudrive::driver_code(CUDA_ERROR_OUT_OF_MEMORY);
    CHECK(code_for(cudrive::error{full, "full"}) == full);
    CHECK(code_for(std::bad_alloc{}) == std::errc::not_enough_memory);
    CHECK(test::take_reported().empty());
    CHECK(code_for(std::logic_error{"has no code"}) == std::errc::io_error);
    CHECK(test::take_reported() == std::vector<std::string>{"has no code"});
}

DRIVER_TEST("asio: destroying an io_context drops its pending handlers uncalled") {
    setup s;
    const test::gate gate{s.stream, s.kernels};
    const auto calls = std::make_shared<int>(0);
    {
        asio::io_context doomed;
        auto count = asio::bind_executor(doomed, [calls](error_code) { ++*calls; });
        async_wait(s.stream, count);
        async_wait(hold_until_done(s.stream, calls), count);
    }
    flush_background();
    CHECK(calls.use_count() == 1);
    CHECK(*calls == 0);
}

DRIVER_TEST("asio: a wait that starts while its io_context is being destroyed is dropped") {
    setup s;
    const test::gate gate{s.stream, s.kernels};
    const auto calls = std::make_shared<int>(0);
    bool started = false;
    {
        asio::io_context doomed;
        const auto start_another = [&](void*) {
            async_wait(s.stream, asio::bind_executor(doomed, [calls](error_code) { ++*calls; }));
            started = true;
        };
        async_wait(s.stream,
                   asio::bind_executor(doomed, [last = std::shared_ptr<void>{
                                                    nullptr, start_another}](error_code) {}));
    }
    flush_background();
    CHECK(started);
    CHECK(calls.use_count() == 1);
    CHECK(*calls == 0);
}

DRIVER_TEST("asio: a GPU fault reaches every handler with the driver's code") {
    if (test::not_for_memcheck("it traps on purpose")) return;
    if (test::isolated()) return;
    setup s;
    const test::gate gate{s.stream, s.kernels};
    cudrive::launch(s.stream, s.kernels.crash, {.grid = 1, .block = 1});
    async_wait(s.stream, s.record());
    async_wait(s.stream.record(), s.record());
    // Shared, so that it outlives the catch: TSan cannot see libstdc++ count an exception's owners.
    const std::shared_future<void> future = async_wait(s.stream, asio::use_future).share();
    gate.open();

    const auto outcomes = s.finish();
    CHECK(outcomes.size() == 2);
    for (const std::error_code code : outcomes) {
        CHECK(&code.category() == &cudrive::driver_category());
        CHECK(code == std::errc::state_not_recoverable);
    }
    REQUIRE(future.wait_for(patience) == std::future_status::ready);
    CHECK_THROWS_AS(future.get(), boost::system::system_error);
}

DRIVER_TEST("asio: waiting for a capturing stream fails and leaves the capture valid") {
    setup s;
    test::capture capture{s.stream};
    cudrive::launch(s.stream, s.kernels.nothing, {.grid = 1, .block = 1});
    async_wait(s.stream, s.record());
    const std::error_code code = s.finish().at(0);
    CHECK(code == std::errc::operation_not_supported);
    CHECK(capture.end() == 1);
}

DRIVER_TEST("asio: a batch is awaited without the work that follows it") {
    setup s;
    for (int round = 0; round < 3; ++round) {
        const cudrive::queued_batch queued =
            cudrive::batch(s.stream, [&] { cudrive::launch(s.stream, s.kernels.nothing, {}); });
        const test::gate later{s.stream, s.kernels};
        async_wait(queued, s.record());
        CHECK(s.finish() == std::vector{success});
    }
}

}  // namespace asio_test
}  // namespace
