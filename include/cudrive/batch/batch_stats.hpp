#pragma once

#include <cudrive/core/version.hpp>

#include <cstddef>

namespace cudrive::inline v2 {

/// Why batches ran as plain calls. These add up to `batch_stats::direct`.
struct direct_reasons {
    std::size_t new_shape = 0;       ///< the shape had not been seen lately
    std::size_t handle_escaped = 0;  ///< the stream is borrowed, or its `native()` was taken
    std::size_t captured = 0;        ///< the stream was being captured
    std::size_t shared_stream = 0;   ///< another thread had a batch open on the stream
    std::size_t no_room = 0;         ///< the cache was at its limit
    std::size_t refused = 0;         ///< the driver would not make, change or launch the graph
    /// No call could be listed, as with a default stream or a context that other code made.
    std::size_t nothing_listed = 0;
};

/// What one device's batches have done. A batch that is submitted in parts counts once for each.
struct batch_stats {
    std::size_t replayed = 0;     ///< ran as a graph that was in the cache
    std::size_t built = 0;        ///< ran as a graph that was made for them
    std::size_t direct = 0;       ///< ran as plain calls
    direct_reasons why_direct{};  ///< what `direct` is made of
    std::size_t graphs = 0;       ///< in the cache now
    std::size_t bytes = 0;        ///< an estimate of the memory that they take
    std::size_t limit = 0;        ///< of `bytes`
    bool prepared = false;        ///< whether cudrive's own kernels are loaded; see `prepare`
};

}  // namespace cudrive::inline v2
