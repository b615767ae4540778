/// A GPU's readings, and its hardware's events as callbacks and as a feed. They come from NVML,
/// which is installed with the driver. Nothing here needs `nvml.h`, or changes a setting.
#pragma once

#include <cudrive/core/health_types.hpp>
#include <cudrive/notify.hpp>
#include <cudrive/notify/health_events.hpp>
#include <cudrive/notify/nvml_category.hpp>
#include <cudrive/notify/read_health.hpp>
