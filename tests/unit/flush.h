// Makes the processor flush subnormal results to zero, as loading a fast-math library does.
#pragma once

#ifdef __x86_64__
#include <xmmintrin.h>
#elif defined(__aarch64__)
#include <fpu_control.h>
#endif

static inline void flush_subnormals(void) {
#ifdef __x86_64__
    _MM_SET_FLUSH_ZERO_MODE(_MM_FLUSH_ZERO_ON);
#elif defined(__aarch64__)
    fpu_control_t control;
    _FPU_GETCW(control);
    _FPU_SETCW(control | 1U << 24);
#endif
}
