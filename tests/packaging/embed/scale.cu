#include "factor.h"

#define SCALE(type)                                    \
    extern "C" __global__ void scale_##type(type* x) { \
        *x *= FACTOR;                                  \
    }

SCALE(float)
SCALE(int)
