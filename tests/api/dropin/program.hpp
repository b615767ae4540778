// A program and its library, written against cuda.h alone and built with the drop-in header.
#pragma once

#include <cuda.h>

/// These query the null stream, in a file that asks for the per-thread one: directly, and through
/// cuGetProcAddress.
CUresult query_per_thread();
CUresult query_per_thread_by_lookup();

/// cuInit, as that file sees it.
decltype(&cuInit) init_of_other_file();

/// Runs a kernel that stores `value`, and reads it back. This is in the shared library.
CUresult store_on_gpu(unsigned value, unsigned* stored);

void use_other_headers();
