// Many waits on one loop, over streams that one gate kernel holds back.
#include <cudrive/async.hpp>

#include "measure.hpp"
#include "suite.hpp"

#include <chrono>
#include <coroutine>
#include <stdexcept>
#include <string>
#include <vector>

namespace bench {
namespace {

constexpr std::size_t gated_streams = 512;

template <class Target>
cudrive::task<> with_wait(const Target* target, std::size_t* finished) {
    co_await *target;
    ++*finished;
}

template <class Target>
cudrive::task<> without_wait(const Target* /*target*/, std::size_t* finished) {
    ++*finished;
    co_return;
}

class gated {
public:
    explicit gated(const rig& r) : rig_{&r}, streams_{r.make_streams(gated_streams)} {}

    void close(std::chrono::nanoseconds limit) const {
        word_[0].store(0);
        cudrive::launch(rig_->stream, rig_->gate, {.grid = 1, .block = 1}, word_.address(0),
                        static_cast<unsigned long long>(limit.count()));
        const cudrive::event opened = rig_->stream.record();
        for (const cudrive::stream& each : streams_) each.wait(opened);
    }

    void open_and_synchronize() const {
        word_[0].store(1);
        rig_->context.synchronize();
    }

    [[nodiscard]] const std::vector<cudrive::stream>& streams() const { return streams_; }

private:
    const rig* rig_;
    std::vector<cudrive::stream> streams_;
    host_words word_{1};
};

struct crowd_figures {
    samples heap_bytes;  // a wait, beyond a frame without one
    samples look_us;     // one poll while the gate holds
};

/// Starts `count` waits behind a closed gate, and gives the loop's time to complete each, in
/// nanoseconds. The GPU has finished before that is timed.
template <class Target>
samples complete_crowd(const gated& gate, const std::vector<Target>& targets, std::size_t count,
                       crowd_figures& figures) {
    const auto waits = static_cast<double>(count);
    std::size_t finished = 0;
    cudrive::run_loop loop;
    std::vector<cudrive::task<>> tasks;
    tasks.reserve(count);

    const std::size_t at_first = heap_bytes_requested();
    tasks.push_back(without_wait(targets.data(), &finished));
    const std::size_t plain_frame = heap_bytes_requested() - at_first;
    tasks.clear();

    const std::size_t before = heap_bytes_requested();
    for (std::size_t i = 0; i < count; ++i) {
        tasks.push_back(with_wait(&targets[i % targets.size()], &finished));
        tasks.back().start(loop);
    }
    loop.poll();
    figures.heap_bytes.push_back((static_cast<double>(heap_bytes_requested() - before) / waits) -
                                 static_cast<double>(plain_frame));

    for (int i = 0; i < 20; ++i) {
        const auto look = clock::now();
        loop.poll();
        figures.look_us.push_back(seconds_since(look) * 1e6);
    }
    if (finished > 0) throw std::runtime_error{"the gate opened too early"};

    gate.open_and_synchronize();
    const auto start = clock::now();
    while (finished < count) {
        loop.poll();
        if (seconds_since(start) > 10) throw std::runtime_error{"some waits never ended"};
    }
    const double seconds = seconds_since(start);
    for (cudrive::task<>& each : tasks) each.result();
    return {seconds * 1e9 / waits};
}

/// `hold` closes the gate, and gives what to wait for.
template <class Hold>
void compare_crowds(const gated& gate, Hold hold, const std::string& kind, report& out) {
    crowd_figures many;
    crowd_figures few;
    const auto taken = interleave(4, {[&] { return complete_crowd(gate, hold(), 100'000, many); },
                                      [&] { return complete_crowd(gate, hold(), 10'000, few); }});
    const std::string name = "100,000 " + kind + " waits, ";
    out.add({name + "a completion / 10,000", "ns", median(taken[0]), median(taken[1]),
             rule::ratio_within, 2});
    out.add({name + "memory a wait / 10,000", "B", median(many.heap_bytes), median(few.heap_bytes),
             rule::at_most, 512});
    out.add({name + "an idle look / 10,000", "us", median(many.look_us), median(few.look_us)});
}

}  // namespace

void pending_stream_waits(const rig& r, report& out) {
    const gated gate{r};
    const auto hold = [&] {
        gate.close(std::chrono::seconds{5});
        return gate.streams();
    };
    compare_crowds(gate, hold, "stream", out);
}

void pending_event_waits(const rig& r, report& out) {
    const gated gate{r};
    std::vector<cudrive::event> events;
    events.reserve(gated_streams);
    for (std::size_t i = 0; i < gated_streams; ++i) events.emplace_back(r.context);
    const auto hold = [&] {
        gate.close(std::chrono::seconds{2});
        for (std::size_t i = 0; i < gated_streams; ++i) gate.streams()[i].record(events[i]);
        return events;
    };
    compare_crowds(gate, hold, "event", out);
}

void events_of_one_stream(const rig& r, report& out) {
    const gated gate{r};
    const auto turns = [&](std::size_t count) -> contender {
        return [&gate, count] {
            gate.close(std::chrono::seconds{2});
            std::vector<cudrive::event> events;
            while (events.size() < count) events.push_back(gate.streams().front().record());
            crowd_figures figures;
            complete_crowd(gate, events, count, figures);
            return figures.look_us;
        };
    };
    const auto taken = interleave(10, {turns(900), turns(90)});
    out.add({"a turn with 900 events pending on one stream / 90", "us", median(taken[0]),
             median(taken[1]), rule::ratio_at_most, 2});
}

}  // namespace bench
