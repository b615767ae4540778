#pragma once

#include <cudrive/sim.hpp>

#include <cstddef>
#include <cstdint>
#include <functional>

namespace test {

/// The simulator of this run.
cudrive::sim::simulator& sim();

/// Starts the current case on another machine.
void reset_sim(const cudrive::sim::options& machine = {});

/// How many streams have outlived a pool that they had used. Every case must end with none.
std::size_t streams_exposed_to_pool_race();

/// How often a green context has been made current.
std::size_t green_pushes();

/// Registers stand-ins for the kernels of kernels.hpp.
void add_stand_ins(cudrive::sim::simulator& to);

/// Runs `job` once for each driver call that it makes, with that call failing. Each run must throw
/// that failure or return true, and must leak nothing unless it reports an error. The first
/// `spared` calls never fail.
void fail_each_call(const std::function<bool()>& job, std::uint64_t spared = 0);

/// The same for each heap allocation, on any thread: that one fails, and then 1,000 from that one
/// on. Each run must throw or report `std::bad_alloc`, or return true, and must leak nothing at
/// all.
void fail_each_allocation(const std::function<bool()>& job, std::uint64_t spared = 0);

}  // namespace test
