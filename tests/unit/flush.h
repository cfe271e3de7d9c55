// Makes the processor flush subnormal results to zero, as loading a fast-math library does.
#pragma once

#include <stdbool.h>
#ifdef __x86_64__
#include <xmmintrin.h>
#elif defined(__aarch64__)
#include <fpu_control.h>
#endif

// False on a kind of processor for which this does nothing.
static inline bool flush_subnormals(void) {
#ifdef __x86_64__
    _MM_SET_FLUSH_ZERO_MODE(_MM_FLUSH_ZERO_ON);
    return true;
#elif defined(__aarch64__)
    fpu_control_t control;
    _FPU_GETCW(control);
    _FPU_SETCW(control | 1U << 24);
    return true;
#else
    return false;
#endif
}
