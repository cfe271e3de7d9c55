// Rounding with error feedback, for CPU and GPU. A weight's correction is one chain of fused
// multiply-adds over the earlier turns of its block, in their order, so any tiling gives the same
// bytes.
#pragma once

#include "kernels/measure.h"

// What is rounded in place of the original.
FP8_INLINE float fp8_feedback_target(float original, float correction) {
    const float target = original + correction;
    return fp8_select_float((correction != 0) & fp8_is_finite(target), target, original);
}

// NaN becomes zero, and Inf saturates. The value has the scale in it.
FP8_INLINE Fp8Rounded fp8_feedback_round(const Fp8Codec *codec, Fp8Family family, float target,
                                         float scale) {
    const float quotient = target / scale;
    const bool is_nan = fp8_above(fp8_magnitude_bits(quotient), FP8_INFINITY_BITS);
    Fp8Rounded rounded = fp8_round(codec, family, fp8_select_float(is_nan, 0, quotient), false, 0);
    rounded.value *= scale;
    return rounded;
}

// What is passed on to later turns.
FP8_INLINE float fp8_feedback_error(float original, float stored) {
    const float error = original - stored;
    return fp8_select_float(fp8_is_finite(error), error, 0);
}

// With the second moments factored as A D A', a row's output error is the sum of D times the
// squared distance from each target to what was stored.
FP8_INLINE void fp8_measure_output(double *error_squares, double *signal_squares, float original,
                                   float target, float stored, float pivot, float mean_square) {
    const double error = fp8_feedback_error(target, stored);
    const double signal = fp8_feedback_error(original, 0);
    *error_squares += error * error * pivot;
    *signal_squares += signal * signal * mean_square;
}
