/// Batches: ordinary calls, run as cached graphs.
#pragma once

#include <cudrive/async.hpp>
#include <cudrive/batch/batch.hpp>
#include <cudrive/batch/batch_cache.hpp>
#include <cudrive/batch/batch_stats.hpp>
#include <cudrive/batch/queued_batch.hpp>
#include <cudrive/gpu.hpp>
