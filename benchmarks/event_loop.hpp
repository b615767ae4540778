#pragma once

#include "rig.hpp"

#include <cstddef>
#include <vector>

namespace bench {

/// What one would write by hand: an event for each stream, polled in turn by one thread.
class event_loop {
public:
    explicit event_loop(const std::vector<cudrive::stream>& streams) {
        for (const cudrive::stream& each : streams)
            lanes_.push_back({handle_for_baseline(each), make_bare_event()});
    }

    /// Calls `launch(stream)` so many times on each, whenever the last is done.
    template <class Launch>
    void run(unsigned steps, Launch launch) {
        const auto step = [&](lane& each) {
            launch(each.stream);
            check(cuEventRecord(each.event.get(), each.stream));
        };
        for (lane& each : lanes_) {
            each.left = steps;
            step(each);
        }
        for (std::size_t unfinished = lanes_.size(); unfinished > 0;) {
            for (lane& each : lanes_) {
                if (each.left == 0) continue;
                const CUresult state = cuEventQuery(each.event.get());
                if (state == CUDA_ERROR_NOT_READY) continue;
                check(state);
                if (--each.left > 0) step(each);
                if (each.left == 0) --unfinished;
            }
        }
    }

private:
    struct lane {
        CUstream stream;
        bare_event event;
        unsigned left = 0;
    };

    std::vector<lane> lanes_;
};

}  // namespace bench
