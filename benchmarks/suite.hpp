#pragma once

#include "report.hpp"
#include "rig.hpp"

namespace bench {

void raw_call(const rig& r, report& out);
void launch_cost(const rig& r, report& out);
void launch_with_memory(const rig& r, report& out);
void buffer_cost(const rig& r, report& out);
void graph_replay(const rig& r, report& out);
void graph_update(const rig& r, report& out);
void batch_requests(const rig& r, report& out);
void batch_steps(const rig& r, report& out);
void batch_with_cublas(const rig& r, report& out);
void device_channel(const rig& r, report& out);
void round_trip(const rig& r, report& out);
void many_streams(const rig& r, report& out);
void busy_streams(const rig& r, report& out);
void cpu_per_completion(const rig& r, report& out);

void beside_long_kernels(const rig& r, report& out);
void watchdog(const rig& r, report& out);
void pinned_growth(const rig& r, report& out);
void pinned_limit(const rig& r, report& out);
void small_upload(const rig& r, report& out);
void release_backlog(const rig& r, report& out);
void short_steps(const rig& r, report& out);
void wait_20ms(const rig& r, report& out);
void wait_1s(const rig& r, report& out);
void idle_wakeups(const rig& r, report& out);
void upload(const rig& r, report& out);
void download(const rig& r, report& out);
void file_read(const rig& r, report& out);
void pending_stream_waits(const rig& r, report& out);
void pending_event_waits(const rig& r, report& out);
void events_of_one_stream(const rig& r, report& out);
void notification_churn(const rig& r, report& out);
void subscriber_scaling(const rig& r, report& out);
void jit_disk_hit(const rig& r, report& out);
void jit_miss(const rig& r, report& out);
void jit_variants(const rig& r, report& out);
void jit_threads(const rig& r, report& out);

}  // namespace bench
