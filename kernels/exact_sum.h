// A sum of doubles that is the same in any order. Each term is cut into digits at fixed binary
// places, and the three highest places that any term reaches are added up without carries.
#pragma once

#include "kernels/bits.h"

enum { FP8_DIGIT_BITS = 24, FP8_SUM_DIGITS = 3 }; // room for 2^40 terms

typedef struct {
    int32_t top; // the place of digits[0]
    uint64_t digits[FP8_SUM_DIGITS];
} Fp8ExactSum;

FP8_INLINE void fp8_exact_sum_merge(Fp8ExactSum *sum, Fp8ExactSum part) {
    if (part.top > sum->top) {
        const Fp8ExactSum lower = *sum;
        *sum = part;
        part = lower;
    }
    for (int32_t i = 0, to = sum->top - part.top; to < FP8_SUM_DIGITS; i++, to++)
        sum->digits[to] += part.digits[i];
}

// `term` is not negative.
FP8_INLINE void fp8_exact_sum_add(Fp8ExactSum *sum, double term) {
    uint64_t bits;
    memcpy(&bits, &term, sizeof bits);
    const int32_t exponent = (int32_t)fp8_max31((uint32_t)(bits >> 52), 1);
    const uint64_t mantissa = bits - ((uint64_t)(exponent - 1) << 52);
    Fp8ExactSum part;
    part.top = (exponent + 52) / FP8_DIGIT_BITS;
    for (int32_t i = 0; i < FP8_SUM_DIGITS; i++) {
        const int32_t shift = (part.top - i) * FP8_DIGIT_BITS - exponent;
        part.digits[i] =
            (shift >= 0 ? mantissa >> shift : mantissa << -shift) & ((1U << FP8_DIGIT_BITS) - 1);
    }
    fp8_exact_sum_merge(sum, part);
}

FP8_INLINE double fp8_exact_sum_value(const Fp8ExactSum *sum) {
    double value = 0;
    for (int32_t i = 0; i < FP8_SUM_DIGITS; i++)
        value += ldexp((double)sum->digits[i], (sum->top - i) * FP8_DIGIT_BITS - 1075);
    return value;
}
