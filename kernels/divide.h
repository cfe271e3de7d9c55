// Division by a scale whose reciprocal is known, in three instructions.
#pragma once

#include "kernels/bits.h"

FP8_INLINE bool fp8_is_moderate_scale(float scale) {
    return (scale >= 0x1p-50F) & (scale <= 0x1p50F);
}

// Equals value / scale for a moderate scale, its rounded reciprocal and |value| <= 2^50
// (Brisebarre, Muller and Raina, "Accelerating correctly rounded floating-point division when the
// divisor is known in advance", 2004). Quotients below 2^-50, which every format with scales
// rounds to zero, may differ in the last place but keep their sign.
FP8_INLINE float fp8_divide(float value, float scale, float reciprocal) {
    const float estimate = value * reciprocal;
    const float excess = fmaf(estimate, scale, -value);
    return fmaf(-excess, reciprocal, estimate);
}
