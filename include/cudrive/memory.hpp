/// Memory beyond plain buffers.
#pragma once

#include <cudrive/gpu.hpp>
#include <cudrive/ipc/buffer.hpp>
#include <cudrive/ipc/event.hpp>
#include <cudrive/ipc/pool.hpp>
#include <cudrive/memory/address_range.hpp>
#include <cudrive/memory/copy_batch.hpp>
#include <cudrive/memory/growing_buffer.hpp>
#include <cudrive/memory/l2_window.hpp>
#include <cudrive/memory/managed_buffer.hpp>
#include <cudrive/memory/mapped_buffer.hpp>
#include <cudrive/memory/migration.hpp>
#include <cudrive/memory/peer.hpp>
#include <cudrive/memory/physical_memory.hpp>
#include <cudrive/memory/pitched_buffer.hpp>
#include <cudrive/memory/pitched_copy.hpp>
#include <cudrive/memory/pitched_span.hpp>
#include <cudrive/memory/pointer_info.hpp>
#include <cudrive/memory/registered_memory.hpp>
