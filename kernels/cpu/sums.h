// Error statistics in f32, for use inside a vector loop. These are macros because a loop's
// reductions must be plain local variables.
#pragma once

#include "kernels/measure.h"

// Two vectors at a time hide the latency of rounding. A loop covers at most a run, in which no lane
// sums enough terms to lose a millionth.
#define SUMMING_LANES (FP8_CPU_LANES > 1 ? 2 * FP8_CPU_LANES : 1)
enum { RUN = 32 * SUMMING_LANES };

// No output byte depends on these sums, so they may round as is fastest. Clang does not vectorise
// a sum that is written as fmaf.
FP8_INLINE float multiply_add(float sum, float a, float b) {
#if defined(__FMA__) && !defined(__clang__)
    return fmaf(a, b, sum);
#else
    return sum + a * b;
#endif
}

// 1 > 0 only when the original is not zero and the stored value is.
FP8_INLINE bool underflows(float original_magnitude, float stored_magnitude) {
    return fp8_above(fp8_min31(fp8_bits(original_magnitude), 1), fp8_bits(stored_magnitude));
}

#define DECLARE_SUMS          \
    float error_squares = 0;  \
    float signal_squares = 0; \
    int32_t max_error = 0;    \
    uint32_t saturated = 0;   \
    uint32_t underflowed = 0

#define QUOTED_PRAGMA(...) _Pragma(#__VA_ARGS__)
#define PRAGMA(...) QUOTED_PRAGMA(__VA_ARGS__)
// clang-format off
#define VECTORISE_SUMS                                                           \
    PRAGMA(omp simd simdlen(SUMMING_LANES) reduction(max : max_error)            \
           reduction(+ : error_squares, signal_squares, saturated, underflowed))
// clang-format on

#define ADD_TO_SUMS(original, error, has_underflowed)                      \
    do {                                                                   \
        const int32_t error_bits = (int32_t)fp8_magnitude_bits(error);     \
        error_squares = multiply_add(error_squares, error, error);         \
        signal_squares = multiply_add(signal_squares, original, original); \
        max_error = error_bits > max_error ? error_bits : max_error;       \
        underflowed += (has_underflowed);                                  \
    } while (0)

// Clang does not vectorise a loop that raises a maximum twice.
#define ADD_PAIR_TO_SUMS(even, even_error, odd, odd_error)                                     \
    do {                                                                                       \
        const int32_t error_bits =                                                             \
            (int32_t)fp8_max31(fp8_magnitude_bits(even_error), fp8_magnitude_bits(odd_error)); \
        error_squares = multiply_add(error_squares, even_error, even_error);                   \
        error_squares = multiply_add(error_squares, odd_error, odd_error);                     \
        signal_squares = multiply_add(signal_squares, even, even);                             \
        signal_squares = multiply_add(signal_squares, odd, odd);                               \
        max_error = error_bits > max_error ? error_bits : max_error;                           \
    } while (0)

#define MERGE_SUMS(stats)                                                                      \
    fp8_stats_merge(stats,                                                                     \
                    &(Fp8Stats){error_squares, signal_squares, fp8_float((uint32_t)max_error), \
                                saturated, underflowed, 0, 0, 0})
