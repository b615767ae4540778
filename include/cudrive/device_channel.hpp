/// Messages from running kernels, for tasks and callbacks.
#pragma once

#include <cudrive/async.hpp>
#include <cudrive/notify/device_channel.hpp>
#include <cudrive/notify/device_sender.hpp>
