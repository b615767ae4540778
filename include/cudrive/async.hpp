/// Tasks, loops, and awaiting the GPU.
#pragma once

#include <cudrive/async/awaitable.hpp>
#include <cudrive/async/background_loop.hpp>
#include <cudrive/async/channel.hpp>
#include <cudrive/async/deadline.hpp>
#include <cudrive/async/feed.hpp>
#include <cudrive/async/limits.hpp>
#include <cudrive/async/offload.hpp>
#include <cudrive/async/resume_on.hpp>
#include <cudrive/async/room.hpp>
#include <cudrive/async/run_loop.hpp>
#include <cudrive/async/scope.hpp>
#include <cudrive/async/sleep.hpp>
#include <cudrive/async/sync_wait.hpp>
#include <cudrive/async/task.hpp>
#include <cudrive/async/this_task.hpp>
#include <cudrive/async/via.hpp>
#include <cudrive/async/wait.hpp>
#include <cudrive/async/wait_policy.hpp>
#include <cudrive/async/wait_status.hpp>
#include <cudrive/async/when_all.hpp>
#include <cudrive/async/when_any.hpp>
#include <cudrive/gpu.hpp>
