/// For a kernel that sends to a `device_channel`. It needs no other header of cudrive or of CUDA.
#pragma once

#include <cudrive/notify/device_sender.hpp>
