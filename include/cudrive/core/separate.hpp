/// Lets a program compile the heavy parts once. A header defines those after its declarations,
/// inside `#if CUDRIVE_DEFINITIONS`, where it also includes what only they need. Their static
/// variables go in inline functions, so that plugins share the same ones in both modes.
#pragma once

#ifndef CUDRIVE_SEPARATE
#define CUDRIVE_DEFINITIONS 1
#define CUDRIVE_OUT_OF_LINE [[gnu::noinline]] inline
// For a virtual one, on its declaration too. Or else g++ would emit its class into every file.
#define CUDRIVE_INLINE inline
#else
#ifndef CUDRIVE_DEFINITIONS  // <cudrive/implementation.hpp> sets it
#define CUDRIVE_DEFINITIONS 0
#endif
#define CUDRIVE_OUT_OF_LINE
#define CUDRIVE_INLINE
#endif
