// Error statistics in f32, for use inside a vector loop. These are macros because a loop's
// reductions must be plain local variables.
#ifndef FP8_KERNELS_CPU_SUMS_H
#define FP8_KERNELS_CPU_SUMS_H

#include "kernels/measure.h"

// A loop covers at most a run, in which no vector lane sums enough terms to lose a millionth.
enum { RUN = 32 * FP8_CPU_LANES };

#define DECLARE_SUMS          \
    float error_squares = 0;  \
    float signal_squares = 0; \
    int32_t max_error = 0;    \
    uint32_t underflowed = 0

#define PRAGMA(text) _Pragma(#text)
#define VECTORISE_SUMS(more) \
    PRAGMA(omp simd reduction(+ : error_squares, signal_squares, underflowed) \
               reduction(max : max_error) more)

#define ADD_TO_SUMS(original, stored_value)                            \
    do {                                                               \
        const float stored = (stored_value);                           \
        const float error = (original)-stored;                         \
        const int32_t error_bits = (int32_t)fp8_magnitude_bits(error); \
        error_squares += error * error;                                \
        signal_squares += (original) * (original);                     \
        max_error = error_bits > max_error ? error_bits : max_error;   \
        underflowed += ((original) != 0) & (stored == 0);              \
    } while (0)

#define MERGE_SUMS(stats)                                             \
    fp8_stats_merge(stats, &(Fp8Stats){error_squares, signal_squares, \
                                       fp8_float((uint32_t)max_error), 0, underflowed, 0})

#endif
