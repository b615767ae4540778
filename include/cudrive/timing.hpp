/// The GPU time of a stretch of a stream, to poll or to await.
#pragma once

#include <cudrive/async.hpp>
#include <cudrive/notify/gpu_timer.hpp>
